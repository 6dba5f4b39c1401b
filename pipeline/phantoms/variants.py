"""A real session as it might also have been: with a tumour, stripped, and through another scanner's blur and noise.

A network can tell simulated scans from real ones, and would expect tumours only in the former.
"""

from collections.abc import Sequence

import numpy as np

from .. import separable
from ..anatomy.regions import BRAIN
from ..volume import Volume
from .people import smooth_noise

# At the standard levels: the mildest and the worst oedema, and a solid and a liquefied core.
_OEDEMA = {"T1w": (1.05, 0.8), "T2w": (1.15, 1.9), "PDw": (1.1, 1.3), "FLAIR": (1.4, 2.0)}
_CORE = {"T1w": (0.92, 0.55), "T2w": (1.2, 2.1), "PDw": (1.15, 1.3), "FLAIR": (1.6, 1.2)}
_TUMOUR_CHANCE, _THICK_CHANCE = 0.75, 0.7


def _add_tumour(stack: Volume, contrasts: Sequence[str], rng: np.random.Generator) -> None:
    """Oedema that follows the T1w's white matter, around a mottled core."""
    t1w, brain = stack.data[contrasts.index("T1w")], stack.data[-1] == BRAIN
    solid = ((t1w - 0.55) / 0.35).clip(0, 1) * brain
    white = separable.smooth(((t1w - 1.0) / 0.15).clip(0, 1) * brain, 1 / stack.spacing)
    centre = stack.positions().reshape(3, -1)[:, rng.choice(np.flatnonzero(white > 0.9))]
    radius = rng.uniform(15, 42)

    def noise(mm: float) -> np.ndarray:
        return separable.resize(smooth_noise(stack.resized(2.0).shape, mm / 2, rng), stack.shape)

    distance = np.linalg.norm(stack.positions() - centre.reshape(3, 1, 1, 1), axis=0) + 0.15 * radius * noise(14)
    oedema = ((radius - distance) / 7).clip(0, 1) * solid * (0.25 + 0.75 * white)
    core = ((radius * rng.uniform(0.2, 0.7) - distance) / 2).clip(0, 1) * solid
    severity, fluidity = (rng.uniform(0.2, 0.9) + spread * noise(8) for spread in (0.15, 0.35))
    for image, contrast in zip(stack.data, contrasts, strict=False):
        texture = (image - separable.smooth(image, 1 / stack.spacing)) / 2
        for share, levels, state in ((oedema, _OEDEMA, severity), (core, _CORE, fluidity)):
            image += share * (np.interp(state, [0, 1], levels[contrast]) + texture - image)


def variant(stack: Volume, contrasts: Sequence[str], rng: np.random.Generator) -> Volume:
    """Of a session's images at the standard levels, followed by its region map."""
    stack = stack.holding(stack.data.copy())
    if "T1w" in contrasts and rng.random() < _TUMOUR_CHANCE:
        _add_tumour(stack, contrasts, rng)
    stack.data[-1] = stack.data[-1] == BRAIN
    if rng.random() < _THICK_CHANCE:
        stack = stack.resized(np.maximum(stack.spacing, [0, 0, 3]))
    *images, inside = stack.data
    brain = separable.smooth(inside, 2.5 / stack.spacing) > rng.uniform(0.5, 0.85)
    blur, channels = rng.uniform(0, 0.9), []
    for image in images:
        noisy = image + rng.uniform(0, 0.06) * rng.standard_normal(image.shape, np.float32)
        channels.append(separable.smooth(noisy, blur * rng.uniform(0.7, 1.3) / stack.spacing).clip(0))
    return stack.holding(np.stack([*channels, np.full(brain.shape, BRAIN)], dtype=np.float32) * brain)
