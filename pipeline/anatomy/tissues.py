"""Tissue segmentation by a hidden Markov random field with EM (Zhang, Brady and Smith 2001)."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from .. import separable
from ..backend import Array, elementwise
from ..contrasts import DARK_TO_BRIGHT, SHARES, TISSUES
from ..errors import require
from ..primitives.products import along_axes
from ..volume import Volume, bounding_box

_RIM_MM = 3.0
_REACH = 2.0  # Deviations beyond the outer classes, past which an intensity is no further evidence.


@dataclass(frozen=True)
class SegmentationSettings:
    """``docs/settings.md`` explains each field."""

    smoothness: float = 0.15
    bias_fwhm_mm: float = 25.0
    iterations: int = 10
    priors: bool = False

    def __post_init__(self) -> None:
        require(self.iterations > 0 and self.bias_fwhm_mm > 0, "iterations and bias_fwhm_mm must be above 0")


def _named_by_brightness(probabilities: np.ndarray, image: np.ndarray, contrast: str) -> np.ndarray:
    """Put three classes, given in any order, into the order of `TISSUES`."""
    sizes = probabilities.reshape(3, -1).sum(1)
    require(sizes.all(), "the segmentation found fewer than three tissues")
    by_brightness = np.argsort(probabilities.reshape(3, -1) @ image.ravel() / sizes)
    return probabilities[by_brightness[[DARK_TO_BRIGHT[contrast].index(tissue) for tissue in TISSUES]]]


def matching_order(classes: np.ndarray, anatomy: np.ndarray) -> np.ndarray:
    """The order that lays three unnamed classes (3, ...) best on the ``anatomy``'s GM, WM and CSF."""
    overlaps = anatomy.reshape(3, -1) @ classes.reshape(3, -1).T
    return np.array(max(permutations(range(3)), key=lambda order: overlaps[range(3), order].sum()))


def dark_rim(image: Volume, mask: np.ndarray, contrast: str, anatomy: np.ndarray) -> np.ndarray:
    """The bone and dura at a mask's edge, which the ``anatomy`` counts as fluid. In T1w they look like it too."""
    if contrast == "T1w":
        return np.zeros_like(mask)
    window = [
        separable.box(size, max(2 * _RIM_MM / mm + 1, 3)) for size, mm in zip(mask.shape, image.spacing, strict=True)
    ]
    at_edge = mask & (separable.apply(mask.astype(np.float32), window) < 0.99)
    white = np.average(image.data[mask], weights=anatomy[1, mask] ** 4 + 1e-9)
    return at_edge & ((anatomy[2] > 0.5) | (image.data < 0.8 * white))


def hard_labels(probabilities: np.ndarray) -> np.ndarray:
    """Each voxel's likeliest tissue.

    Parameters
    ----------
    probabilities : numpy.ndarray
        (3, ...), as from `segment`.

    Returns
    -------
    numpy.ndarray
        1 GM, 2 WM, 3 CSF, and 0 outside the brain.
    """
    grey, white, fluid = probabilities
    labels = np.where(fluid > np.maximum(grey, white), np.uint8(3), np.uint8(1) + (white > grey))
    return labels * (grey + white + fluid > 0)


def one_hot(labels: np.ndarray) -> np.ndarray:
    """Labels 1 to 3 as three maps of probability: the inverse of `hard_labels`."""
    return (labels == np.arange(1, 4).reshape(3, 1, 1, 1)).astype(np.float32)


@elementwise
def _softmax(first: Array, second: Array, third: Array) -> tuple[Array, Array, Array]:
    top = np.maximum(np.maximum(first, second), third)
    a, b, c = np.exp(first - top), np.exp(second - top), np.exp(third - top)
    return a / (a + b + c), b / (a + b + c), c / (a + b + c)


def _starting_classes(values: np.ndarray, trusted: np.ndarray, order: tuple[str, ...]) -> np.ndarray:
    """Split the intensities at the quantiles where the tissues usually meet."""
    cuts = np.quantile(values[trusted][:: max(1, len(values) // 50_000)], np.cumsum([SHARES[t] for t in order[:2]]))
    require(values.min() < cuts[0] < cuts[1] < values.max(), "the brain has too few intensities to tell tissues apart")
    return (np.searchsorted(cuts, values) == np.arange(3)[:, None]).astype(np.float32)


class _Brain:
    """Filters on values that are held for the mask's voxels only."""

    def __init__(self, inside: np.ndarray, spacing: np.ndarray, bias_fwhm_mm: float) -> None:
        self.voxels = np.flatnonzero(inside)
        self.canvas = np.zeros(inside.shape, np.float32)
        axes = list(zip(inside.shape, spacing, strict=True))
        near = [np.eye(n) + 0.5 * spacing.min() / s * (np.eye(n, k=1) + np.eye(n, k=-1)) for n, s in axes]
        wide = [separable.gaussian(n, bias_fwhm_mm / 2.355 / s) for n, s in axes]
        self._near, self._wide = (separable.placed(matrices, self.canvas) for matrices in (near, wide))
        self._rim = separable.placed([separable.box(n, max(2 * _RIM_MM / s + 1, 3)) for n, s in axes], self.canvas)

    def _filtered(self, values: np.ndarray | float, matrices: list[Array]) -> np.ndarray:
        self.canvas.ravel()[self.voxels] = values
        return along_axes(self.canvas, matrices).ravel()[self.voxels]

    def neighbours(self, values: np.ndarray) -> np.ndarray:
        """The sum over the 26 neighbours, each counting less the farther it is."""
        return self._filtered(values, self._near) - values

    def smooth_mean(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._filtered(sums, self._wide) / (self._filtered(weights, self._wide) + 1e-6)

    def interior(self) -> np.ndarray:
        return self._filtered(1, self._rim) > 0.99


def segment(
    image: Volume,
    mask: np.ndarray,
    contrast: str,
    settings: SegmentationSettings | None = None,
    priors: np.ndarray | None = None,
) -> np.ndarray:
    """Segment a brain into GM, WM and CSF.

    Each class is Gaussian in log intensity, under a smooth bias field. The E-step takes the field's
    prior from the neighbours' current probabilities (mean field).

    Parameters
    ----------
    image : Volume
        A scan in any units.
    mask : numpy.ndarray
        Boolean: the brain.
    contrast : {"T1w", "T2w", "PDw", "FLAIR"}
        Gives the tissues' order from dark to bright.
    settings : SegmentationSettings, optional
        The smoothness, the bias field and the iterations.
    priors : numpy.ndarray, optional
        In the layout of the result.

    Returns
    -------
    numpy.ndarray
        (3, x, y, z): the probabilities of GM, WM and CSF, and zero outside the mask.
    """
    settings = settings or SegmentationSettings()
    order = DARK_TO_BRIGHT[contrast]
    require((image.data[mask] > 0).sum() >= 100, "the brain mask is empty")
    box = bounding_box(mask)
    inside = mask[box]
    brain = _Brain(inside, image.spacing, settings.bias_fwhm_mm)
    intensities = image.data[box][inside].clip(0)
    logs = np.log(intensities / intensities.mean() + np.float32(1e-3))
    # Where fluid is bright, the dark bone at a mask's rim would pass for a tissue, so the rim teaches nothing.
    trusted = brain.interior() if order[-1] == "CSF" else np.ones(len(logs), bool)
    require(trusted.sum() >= 100, "the brain mask is too thin")
    evidence: Array = np.float32(0)
    if priors is not None:
        evidence = np.log(priors[:, *box][:, inside][[TISSUES.index(t) for t in order]].clip(0) + np.float32(0.1))

    classes = _starting_classes(intensities, trusted, order)
    corrected = logs
    for _ in range(settings.iterations):
        members = classes * trusted
        sizes = members.sum(1, keepdims=True) + np.float32(1e-6)
        means = (members @ corrected)[:, None] / sizes
        distances = (corrected - means) ** 2
        precisions = 1 / (np.einsum("kn,kn->k", members, distances)[:, None] / sizes + 1e-5)
        # A broad class would claim the far tail too, and call a bright FLAIR lesion fluid.
        reach = _REACH * precisions**-0.5
        distances = (corrected.clip(means[0] - reach[0], means[2] + reach[2]) - means) ** 2
        agreement = np.stack([brain.neighbours(row) for row in classes])
        log_likelihoods = (np.log(precisions) - precisions * distances) / 2
        classes = np.stack(_softmax(*(settings.smoothness * agreement + log_likelihoods + evidence)))
        weights = classes * trusted * precisions
        total = weights.sum(0)
        corrected = logs - brain.smooth_mean(total * logs - means[:, 0] @ weights, total)

    if priors is None:
        classes = _named_by_brightness(classes, intensities, contrast)
    else:  # Oedema can make the white matter of a FLAIR scan brighter than its grey matter.
        classes = classes[matching_order(classes, priors[:, *box][:, inside])]
    bone = ~trusted & (corrected < means.min() - 2 * precisions[means.argmin(), 0] ** -0.5)
    classes[:, bone] = np.eye(3)[:, [TISSUES.index("CSF")]]
    probabilities = np.zeros((3, *mask.shape), np.float32)
    probabilities[:, *box][:, inside] = classes
    return probabilities
