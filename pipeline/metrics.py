"""Scores of an image or a label map against its truth. A score that is undefined is NaN."""

import numpy as np

from . import separable
from .volume import bounding_box

SSIM_WINDOW = 7


def image_scores(truth: np.ndarray, prediction: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """PSNR and SSIM inside a mask.

    MRI has no unit, so each volume is divided by its own mean in the mask. The peak is the truth's
    99.9th percentile there, and SSIM takes uniform 7×7 windows in axial planes.

    Parameters
    ----------
    truth, prediction : numpy.ndarray
        Volumes on one grid, whose last axis runs from foot to head.
    mask : numpy.ndarray
        Boolean: the voxels that count.

    Returns
    -------
    dict
        ``psnr`` in dB, and ``ssim``; NaN where undefined.
    """
    prediction = prediction.clip(0)
    if not (truth[mask].sum() > 0 and prediction[mask].sum() > 0):
        return {"psnr": np.nan, "ssim": np.nan}
    box = bounding_box(mask, 1)
    inside = mask[box]
    real, made = (image[box] * inside / np.float32(image[mask].mean(dtype=float)) for image in (truth, prediction))
    peak = float(np.percentile(real[inside], 99.9))
    error = float(np.square(real - made)[inside].mean(dtype=float))

    window = [*(separable.box(size, SSIM_WINDOW) for size in inside.shape[:2]), None]
    products = (real, made, real * made, real**2 + made**2)
    real_mean, made_mean, cross, power = (separable.apply(image, window)[inside] for image in products)
    joint, apart = real_mean * made_mean, real_mean**2 + made_mean**2
    luminance = (2 * joint + (0.01 * peak) ** 2) / (apart + (0.01 * peak) ** 2)
    structure = (2 * (cross - joint) + (0.03 * peak) ** 2) / (power - apart + (0.03 * peak) ** 2)
    psnr = float(10 * np.log10(peak**2 / error)) if error else np.nan
    return {"psnr": psnr, "ssim": float((luminance * structure).mean(dtype=float))}


def interval_ratios(truth: np.ndarray, prediction: np.ndarray, half_width: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each error in the mask as a share of its interval's half-width, once the truth has the prediction's mean."""
    real, made = truth[mask], prediction[mask]
    scale = np.float32(made.mean(dtype=float) / max(real.mean(dtype=float), 1e-30))
    return abs(real * scale - made) / half_width[mask].clip(1e-30)


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """The overlap of two masks.

    Parameters
    ----------
    first, second : numpy.ndarray
        Boolean, of one shape.

    Returns
    -------
    float
        From 0 to 1; NaN if both are empty.

    Examples
    --------
    >>> dice(np.array([True, True, True]), np.array([True, False, False]))
    0.5
    """
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else np.nan


def volume_difference(truth: np.ndarray, prediction: np.ndarray) -> float:
    """How much larger the predicted mask is than the true one, in percent."""
    size = np.count_nonzero(truth)
    return float(100 * (np.count_nonzero(prediction) - size) / size) if size else np.nan


def correlation(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """Pearson's correlation inside ``mask``."""
    values = np.stack([first[mask], second[mask]])
    return float(np.corrcoef(values)[0, 1]) if values.size and np.ptp(values, axis=1).all() else np.nan
