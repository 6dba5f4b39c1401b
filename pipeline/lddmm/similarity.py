"""How unlike the template a warped image is: a mean over voxels, with its gradient on demand."""

from collections.abc import Callable

import numpy as np

from .. import separable
from ..backend import Array, elementwise, inner
from ..primitives.products import along_axes
from ..volume import Volume

type Mismatch = tuple[float, Callable[[], Array]]

_NOISE_VARIANCE = 1e-3  # Of images with mean 1 in the brain. Flatter windows carry little weight.


class SquaredDifference:
    """The paper's similarity (SCDL Eq. 5)."""

    def __init__(self, template: Volume) -> None:
        self.template = template.data

    def __call__(self, warped: Array) -> Mismatch:
        difference = warped - self.template
        return inner(difference, difference) / warped.size, lambda: difference * (2 / warped.size)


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


class LocalCorrelation:
    """One minus the correlation in a window around each voxel, which ignores local gain and offset."""

    def __init__(self, template: Volume, window_mm: float) -> None:
        widths = (window_mm / template.spacing).clip(3)
        boxes = [separable.box(size, width) for size, width in zip(template.shape, widths, strict=True)]
        self.template = template.data
        self.window = separable.placed(boxes, template.data)
        self.mean = self._local(self.template)
        self.variance = abs(self._local(self.template**2) - self.mean**2) + _NOISE_VARIANCE

    def _local(self, image: Array) -> Array:
        return along_axes(image.reshape(self.template.shape), self.window).ravel()

    def __call__(self, warped: Array) -> Mismatch:
        means = (self._local(image) for image in (warped, warped * warped, warped * self.template))
        value, *slopes = _correlation(*means, self.mean, self.variance, warped.dtype.type(_NOISE_VARIANCE))

        def gradient() -> Array:
            by_mean, by_square, by_cross = (self._local(slope).reshape(warped.shape) for slope in slopes)
            return (by_square * warped - by_cross * self.template - by_mean) / warped.size

        return 1 - float(value.mean()), gradient
