"""Tissue segmentation by a hidden Markov random field with EM (Zhang, Brady and Smith 2001)."""

from dataclasses import dataclass

import numpy as np

from .. import separable
from ..backend import Array, elementwise
from ..errors import require
from ..volume import Volume, bounding_box

TISSUES = ("GM", "WM", "CSF")
"""In the order of their labels, from 1."""

DARK_TO_BRIGHT = {
    "T1w": ("CSF", "GM", "WM"),
    "T2w": ("WM", "GM", "CSF"),
    "PDw": ("WM", "GM", "CSF"),
    "FLAIR": ("CSF", "WM", "GM"),
}


@dataclass(frozen=True)
class SegmentationSettings:
    """``docs/settings.md`` explains each field."""

    smoothness: float = 0.3
    bias_fwhm_mm: float = 40.0
    iterations: int = 8
    priors: bool = False

    def __post_init__(self) -> None:
        require(self.iterations > 0 and self.bias_fwhm_mm > 0, "iterations and bias_fwhm_mm must be above 0")


def name_classes(probabilities: np.ndarray, image: np.ndarray, contrast: str) -> np.ndarray:
    """Put three classes, given in any order, into the order of `TISSUES`, by how bright each really is."""
    sizes = probabilities.reshape(3, -1).sum(1)
    require(sizes.all(), "the segmentation found fewer than three tissues")
    by_brightness = np.argsort(probabilities.reshape(3, -1) @ image.ravel() / sizes)
    return probabilities[by_brightness[[DARK_TO_BRIGHT[contrast].index(tissue) for tissue in TISSUES]]]


def hard_labels(probabilities: np.ndarray) -> np.ndarray:
    """1 GM, 2 WM, 3 CSF, and 0 outside the brain."""
    grey, white, fluid = probabilities
    labels = np.where(fluid > np.maximum(grey, white), np.uint8(3), np.uint8(1) + (white > grey))
    return labels * (grey + white + fluid > 0)


@elementwise
def _softmax(first: Array, second: Array, third: Array) -> tuple[Array, Array, Array]:
    top = np.maximum(np.maximum(first, second), third)
    a, b, c = np.exp(first - top), np.exp(second - top), np.exp(third - top)
    return a / (a + b + c), b / (a + b + c), c / (a + b + c)


def _starting_classes(values: np.ndarray) -> np.ndarray:
    """Three-means clustering of the intensities, from their quartiles."""
    quantiles = np.percentile(values[:: max(1, len(values) // 50_000)], np.linspace(0.5, 99.5, 500))
    means = quantiles[[100, 250, 400]]
    for _ in range(50):
        cuts = np.searchsorted(quantiles, (means[1:] + means[:-1]) / 2)
        require(0 < cuts[0] < cuts[1] < len(quantiles), "the brain has too few intensities to tell tissues apart")
        means = np.array([part.mean() for part in np.split(quantiles, cuts)])
    classes = np.searchsorted((means[1:] + means[:-1]) / 2, values)
    return (classes == np.arange(3)[:, None]).astype(np.float32)


def segment(
    image: Volume,
    mask: np.ndarray,
    contrast: str,
    settings: SegmentationSettings | None = None,
    priors: np.ndarray | None = None,
) -> np.ndarray:
    """The probabilities (3, x, y, z) of `TISSUES` inside ``mask``. ``priors`` has the same layout.

    Each class is Gaussian in log intensity, under a smooth bias field. The E-step takes the field's
    prior from the neighbours' current probabilities (mean field).
    """
    settings = settings or SegmentationSettings()
    require((image.data[mask] > 0).sum() >= 100, "the brain mask is empty")
    box = bounding_box(mask)
    inside = mask[box]
    voxels, intensities = np.flatnonzero(inside), image.data[box][inside].clip(0)
    logs = np.log(intensities / intensities.mean() + np.float32(OFFSET))
    # A neighbour counts less the farther it is, and a voxel's own share is taken out again.
    near = 0.5 * image.spacing.min() / image.spacing
    window = [np.eye(n) + w * (np.eye(n, k=1) + np.eye(n, k=-1)) for n, w in zip(inside.shape, near, strict=True)]
    wide = [separable.gaussian(n, settings.bias_fwhm_mm / 2.355 / s) for n, s in zip(inside.shape, image.spacing, strict=True)]
    canvas = np.zeros(inside.shape, np.float32)

    def filtered(values: np.ndarray, matrices: list) -> np.ndarray:
        canvas.ravel()[voxels] = values
        return separable.apply(canvas, matrices).ravel()[voxels]

    evidence = np.zeros((3, 1), np.float32)
    if priors is not None:
        order = [TISSUES.index(tissue) for tissue in DARK_TO_BRIGHT[contrast]]
        evidence = np.log(priors[:, *box][:, inside][order].clip(0) + np.float32(0.1))
    classes, corrected = _starting_classes(intensities), logs
    for _ in range(settings.iterations):
        sizes = classes.sum(1, keepdims=True) + np.float32(1e-6)
        residuals = corrected - (classes @ corrected)[:, None] / sizes
        precisions = sizes / ((classes * residuals**2).sum(1, keepdims=True) + 1e-5 * sizes)
        agreement = np.stack([filtered(row, window) for row in classes]) - classes
        scores = settings.smoothness * agreement + (np.log(precisions) - precisions * residuals**2) / 2 + evidence
        classes = np.stack(_softmax(*scores))
        weights = classes * precisions
        corrected = logs - filtered((weights * residuals).sum(0) + weights.sum(0) * (logs - corrected), wide) / filtered(weights.sum(0), wide)

    probabilities = np.zeros((3, *mask.shape), np.float32)
    probabilities[:, *box][:, inside] = name_classes(classes, intensities, contrast)
    return probabilities
OFFSET=0.01
