"""How unlike the template a warped image is: a mean over voxels, with its gradient on demand.

``weight``, on the template's grid, is 0 where the subject has no data and 1 elsewhere. ``None`` is 1 everywhere.
"""

from collections.abc import Callable

import numpy as np

from .. import separable
from ..backend import Array, Scalar, elementwise, resident
from ..primitives.products import along_axes, transposed
from ..primitives.vectors import dot
from ..volume import Volume

type Mismatch = tuple[Scalar, Callable[[], Array]]
type Similarity = Callable[[Array], Mismatch]

_NARROWEST_VOXELS = 3
_STEPS_IN_A_WINDOW = 2  # Windows that overlap by more than half repeat each other.


class SquaredDifference:
    """The paper's similarity (SCDL Eq. 5)."""

    def __init__(self, template: Volume, weight: Array | None = None) -> None:
        self.template = template.data
        self.weight = 1 if weight is None else weight

    def __call__(self, warped: Array) -> Mismatch:
        difference = warped - self.template
        weighted = difference * self.weight
        return dot(weighted, difference) / warped.size, lambda: weighted * (2 / warped.size)


@elementwise
def _products(weighted: Array, warped: Array, template: Array) -> tuple[Array, Array]:
    return weighted * warped, weighted * template


@elementwise
def _correlation(
    mean: Array, square: Array, cross: Array, fixed_mean: Array, fixed_variance: Array, noise: Array
) -> tuple[Array, Array, Array, Array]:
    """From local means: the correlation, and its slopes for ``mean``, −2 · ``square`` and ``cross``."""
    variance = np.abs(square - mean * mean) + noise
    covariance = cross - mean * fixed_mean + noise  # So that equal images correlate fully, however flat.
    scale = np.reciprocal(np.sqrt(variance * fixed_variance))
    value = covariance * scale
    return value, value / variance * mean - scale * fixed_mean, value / variance, scale


@elementwise
def _force(by_mean: Array, by_square: Array, by_cross: Array, warped: Array, template: Array) -> Array:
    return by_square * warped - by_cross * template - by_mean


class LocalCorrelation:
    """One minus the correlation in small windows, which ignores local gain and offset.

    Within a window each voxel counts by its weight, and the window by the share of it that has data.
    A window whose variance is under ``noise`` pulls little.
    """

    def __init__(self, template: Volume, window_mm: float, noise: float, weight: Array | None = None) -> None:
        widths = (window_mm / template.spacing).clip(_NARROWEST_VOXELS)
        boxes = []
        for size, width in zip(template.shape, widths, strict=True):
            box = separable.box(size, width)
            boxes.append(None if box is None else box[:: int(width / _STEPS_IN_A_WINDOW)])
        self.windows = separable.placed(boxes, template.data)
        self.shape, self.template = template.shape, template.data.ravel()
        self.noise = noise
        self.weight = None if weight is None else weight.ravel()
        self.share = 1 if self.weight is None else (1 - self._sums(1 - self.weight)).clip(1e-3, None)
        weighted = self._weighted(self.template)
        self.mean = self._means(weighted)
        self.variance = abs(self._means(weighted * self.template) - self.mean**2) + noise

    def _weighted(self, image: Array) -> Array:
        return image if self.weight is None else image * self.weight

    def _sums(self, image: Array) -> Array:
        return along_axes(image.reshape(self.shape), self.windows).ravel()

    def _means(self, image: Array) -> Array:
        return self._sums(image) if self.weight is None else self._sums(image) / self.share

    def _spread(self, values: Array) -> Array:
        """The adjoint of `_sums`."""
        counts = [1 if window is None else len(window) for window in self.windows]
        return along_axes(values.reshape(counts), transposed(self.windows)).ravel()

    def __call__(self, warped: Array) -> Mismatch:
        warped = warped.ravel()
        weighted = self._weighted(warped)
        means = (self._means(image) for image in (weighted, *_products(weighted, warped, self.template)))
        value, *slopes = _correlation(*means, self.mean, self.variance, self.noise)

        def gradient() -> Array:
            force = _force(*(self._spread(slope / value.size) for slope in slopes), warped, self.template)
            return self._weighted(force).reshape(self.shape)

        return resident((self.share * (1 - value)).mean()), gradient
