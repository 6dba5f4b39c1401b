"""How unlike the training scans an image is, with no ground truth: its sparse-coding residual."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np

from . import separable
from .errors import require
from .scdl.dictionary import LEARNING_TOLERANCE, lasso, learn_dictionary
from .scdl.patches import Patches
from .volume import Volume, bounding_box

type Brain = tuple[Volume, np.ndarray]
"""An image with mean 1 in its brain mask, and that mask."""

UNUSUAL = 4.0
"""The score above which a scan is flagged."""

_SPACING_MM = 3.0
_PATCH, _ATOMS, _SPARSITY, _SAMPLES = 4, 32, 0.2, 8000
_MOST_SCANS = 40
_LEAST_SPREAD = 0.22  # Of the log residual. A few validation scans can agree more closely by chance.


def _prepared(image: Volume, mask: np.ndarray) -> tuple[Volume, np.ndarray]:
    """Deviations from the brain's mean on a common grid, and the mask there, less its uncertain rim.

    Brighter and darker are two channels, since a signed dictionary would fit a contrast's negative as well.
    """
    both = image.holding(np.stack([(image.data - 1) * mask, mask], dtype=np.float32))
    both = both.cropped(bounding_box(mask)).resized(_SPACING_MM).padded()
    inside = separable.smooth(both.data[1], [1, 1, 1]) > 0.9
    require(inside.any(), "the brain mask is too thin")
    return both.holding(np.stack([both.data[0].clip(0), (-both.data[0]).clip(0)]) * inside), inside


def _residual(atoms: np.ndarray, image: Volume, mask: np.ndarray) -> tuple[Volume, float]:
    """The map of the squared residual, and the log of its mean in the brain."""
    deviations, inside = _prepared(image, mask)

    def squared_error(patches: np.ndarray) -> np.ndarray:
        return (patches - lasso(patches, atoms, _SPARSITY, LEARNING_TOLERANCE) @ atoms) ** 2

    errors = Patches(inside, _PATCH, 2).map(squared_error, deviations.data).sum(0)
    return deviations.holding(errors), float(np.log(errors[inside].mean() + 1e-9))


@dataclass(frozen=True)
class Reference:
    """A dictionary of one contrast's training patches, and the log residual that is usual for it."""

    atoms: np.ndarray
    usual: float
    spread: float

    @classmethod
    def learn(
        cls,
        training: Sequence[Callable[[], Brain]],
        validation: Sequence[Callable[[], Brain]],
        rng: np.random.Generator,
    ) -> Self:
        """The usual residual comes from ``validation`` if there is any; its spread from all the scans."""
        training = training[:_MOST_SCANS]
        validation = validation[:_MOST_SCANS]
        samples = []
        for load in training:
            deviations, inside = _prepared(*load())
            patches = Patches(inside, _PATCH, 1)
            samples.append(patches.read(deviations.data, patches.draw(ceil(_SAMPLES / len(training)), rng)))
        atoms = learn_dictionary(np.concatenate(samples), _ATOMS, _SPARSITY, 8, rng)
        residuals = np.array([_residual(atoms, *load())[1] for load in (*validation, *training)])
        usual = np.median(residuals[: len(validation) or None])
        return cls(atoms, float(usual), max(1.4826 * float(np.median(abs(residuals - usual))), _LEAST_SPREAD))

    def compare(self, image: Volume, mask: np.ndarray) -> tuple[float, Volume]:
        """The score, in spreads from the usual either way; and the local residual over the usual one."""
        errors, level = _residual(self.atoms, image, mask)
        ratio = errors.onto(image, extend=True).data * mask * np.float32(np.exp(-self.usual))
        return abs(level - self.usual) / self.spread, image.holding(ratio)
