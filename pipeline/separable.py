"""Smoothing, resizing and differentiating, as one small matrix for each axis of an image."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.interpolate import CubicSpline

from .backend import Array, like
from .primitives.products import along_axes

type Matrix = np.ndarray | None
"""``None`` stands for the identity."""


def placed(matrices: Sequence[Matrix], model: Array) -> list[Array | None]:
    """The matrices on the device and in the precision of ``model``, without entries too small to count."""
    return [None if m is None else like(np.where(abs(m) < 1e-9, 0, m), model) for m in matrices]


def apply(field: Array, matrices: Sequence[Matrix]) -> Array:
    """Apply the matrices along the last axes of ``field``."""
    return along_axes(field, placed(matrices, field))


def gaussian(size: int, sigma: float) -> Matrix:
    """Gaussian smoothing, ``sigma`` in voxels."""
    if size == 1 or sigma < 0.2:
        return None
    return ndimage.gaussian_filter1d(np.eye(size), sigma, axis=0, mode="nearest")


def box(size: int, width: float) -> Matrix:
    """The mean over ``width`` voxels, with zeros past the edge. It is symmetric; the width may be fractional."""
    distances = abs(np.arange(size) - np.arange(size)[:, None])
    return None if size == 1 else (width / 2 + 0.5 - distances).clip(0, 1) / width


def derivative(size: int) -> np.ndarray:
    """Central differences, one-sided at the ends, and zero along an axis of one voxel."""
    return np.asarray(np.gradient(np.eye(size), axis=0)) if size > 1 else np.zeros((1, 1))


def forward_difference(size: int) -> np.ndarray:
    """The step to the next voxel, which unlike `derivative` sees a zigzag. The last voxel repeats its step."""
    steps = np.diff(np.eye(size), axis=0)
    return np.vstack([steps, steps[-1]]) if size > 1 else np.zeros((1, 1))


def spline(size: int, new_size: int) -> Matrix:
    """Cubic spline interpolation onto ``new_size`` voxels, with the first and the last in place."""
    if size == new_size:
        return None
    return CubicSpline(np.arange(size), np.eye(size), bc_type="natural")(np.linspace(0, size - 1, new_size))


def averaging(size: int, centres: np.ndarray, width: float) -> np.ndarray:
    """The mean over ``width`` voxels around each of ``centres``, and zero past the edge.

    Up to a width of one voxel this is linear interpolation.
    """
    weights = (max(width, 1) / 2 + 0.5 - abs(centres[:, None] - np.arange(size))).clip(0, 1)
    return weights / weights.sum(1, keepdims=True).clip(1e-6)


def antialiasing(ratio: float) -> float:
    """The Gaussian's sigma, in old voxels, that readies an image for voxels ``ratio`` times as large."""
    return 0.4 * max(ratio**2 - 1, 0) ** 0.5


def resize(field: Array, shape: Sequence[int]) -> Array:
    """Resample the last axes to ``shape``, smoothing those that shrink."""
    matrices = []
    for size, new_size in zip(field.shape[-len(shape) :], shape, strict=True):
        matrix = spline(size, new_size)
        blur = gaussian(size, antialiasing(size / new_size))
        matrices.append(matrix if blur is None or matrix is None else matrix @ blur)
    return apply(field, matrices)


def smooth(field: Array, sigmas: Sequence[float] | np.ndarray) -> Array:
    """Gaussian smoothing of the last axes, ``sigmas`` in voxels."""
    return apply(field, [gaussian(*axis) for axis in zip(field.shape[-len(sigmas) :], sigmas, strict=True)])


def gradient(field: Array) -> list[Array]:
    """The derivatives along the last three axes, for each voxel."""
    return [apply(field, [derivative(field.shape[axis]), *[None] * (-axis - 1)]) for axis in (-3, -2, -1)]
