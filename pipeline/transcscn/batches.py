"""Random crops of examples, as other scanners might have shown them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..anatomy.regions import BRAIN, OUTSIDE
from ..backend import Array
from .settings import SynthesisSettings
from .slicing import Example, as_channels, neighbours, network_input

_HEAD_WEIGHT = 0.15
_STRIPPED_SHARE = 0.2


@dataclass(frozen=True)
class Batch:
    """Crops (count, x, y, channels). ``weights`` says how much each target pixel counts."""

    sources: Array
    targets: Array
    weights: Array


def _crop(example: Example, settings: SynthesisSettings, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A slab (depth, crop, crop, channels) around one of the example's places, and its corner."""
    stack, crop = example.load(), settings.crop
    z, *centre = example.places[rng.integers(len(example.places))].tolist()
    x, y = (max(min(at - crop // 2, size - crop), 0) for at, size in zip(centre, stack.shape[1:3], strict=True))
    slices = neighbours(np.array(z), len(stack), example.spacing[2], settings)
    part = example.shown(np.asarray(stack)[slices, x : x + crop, y : y + crop])
    slab = np.zeros((settings.depth, crop, crop, part.shape[3]), np.float32)
    slab[:, : part.shape[1], : part.shape[2]] = part
    return slab, np.array([x, y, z]) - example.centre


def _vary_scanner(sources: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Give each crop and contrast another contrast curve, gain and residual bias field."""
    count, _, size, _, contrasts = sources.shape
    gamma, gain, tilt_x, tilt_y = strength * rng.standard_normal((4, count, 1, 1, 1, contrasts), np.float32)
    ramp = np.linspace(-1, 1, size, dtype=np.float32)[:, None]
    field = np.exp(0.03 * gain + 0.02 * tilt_x * ramp[:, None] + 0.02 * tilt_y * ramp)
    return np.exp(np.log(sources.clip(0) + 1e-6) * np.exp(0.1 * gamma)) * field


def _uploaded(arrays: Sequence[np.ndarray], xp: Any) -> list[Array]:
    """In one transfer."""
    if xp is np:
        return list(arrays)
    packed, ends = xp.asarray(np.concatenate([array.ravel() for array in arrays])), np.cumsum([a.size for a in arrays])
    return [packed[end - a.size : end].reshape(a.shape) for a, end in zip(arrays, ends.tolist(), strict=True)]


def draw_batch(
    examples: Sequence[Example],
    sources: int,
    settings: SynthesisSettings,
    rng: np.random.Generator,
    augment: bool = True,
    xp: Any = np,
) -> Batch:
    """Random crops of examples whose first ``sources`` channels are the network's input, on the device of ``xp``."""
    chosen = [examples[index] for index in rng.integers(len(examples), size=settings.batch_size)]
    slabs, corners = (np.stack(part) for part in zip(*(_crop(e, settings, rng) for e in chosen), strict=True))
    if augment:
        stripped = rng.random(len(slabs)) < _STRIPPED_SHARE  # A model of whole heads also learns stripped ones.
        slabs[stripped] *= slabs[stripped, ..., -1:] == BRAIN
        slabs[..., :sources] = _vary_scanner(slabs[..., :sources], settings.augmentation, rng)
    targets, region = slabs[..., sources:-1], slabs[..., -1:]
    inputs = network_input(slabs[..., [*range(sources), -1]], corners, np.stack([e.spacing for e in chosen]))
    weights = (region > OUTSIDE) * np.float32(_HEAD_WEIGHT) + (region == BRAIN) * np.float32(1 - _HEAD_WEIGHT)
    everything = range(slabs.shape[4] - 1)
    known = np.array([[image is not None for image in (e.images or everything)[sources:]] for e in chosen])
    crops = inputs, as_channels(targets), as_channels(weights * known[:, None, None, None])
    if augment:  # Only left and right are exchanged: contrasts are offset in ways that other turns would hide.
        for part in crops:
            part[::2] = part[::2, ::-1]
    return Batch(*_uploaded(crops, xp))
