"""The bias field, as the smooth part of a scan's log intensity that its structures do not explain."""

from functools import reduce

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import entr

from .. import separable
from ..errors import require
from ..volume import Volume
from .outline import Outline
from .structures import INDEX, MEMBERS

_LENGTH_MM = 55.0  # Over which the field is correlated.
_MODES = 5  # Along each axis.
_PRIOR_SPREAD = 0.15
_POINTS, _INDEPENDENT_POINTS = 20_000, 600
_MOST_FLUID = 0.1
_OUTLYING = 2.0  # Deviations past which a voxel, as of a lesion, loses its weight.
_LEAST_SHARPENING = 0.035  # In nats. Scans that another tool has corrected gain up to 0.02.


def _modes(size: int, spacing: float) -> np.ndarray:
    """A Gaussian process's leading eigenfunctions along one axis, each scaled by its deviation."""
    distances = (np.arange(size) - np.arange(size)[:, None]) * spacing
    powers, shapes = np.linalg.eigh(np.exp(-0.5 * (distances / _LENGTH_MM) ** 2))
    return (shapes * powers.clip(0) ** 0.5)[:, -_MODES:]


def bias_field(image: Volume, found: Outline) -> np.ndarray:
    """Estimate a scan's bias field from its grey and white matter.

    Parameters
    ----------
    image : Volume
        The scan that was given to `outline`.
    found : Outline
        Its structures.

    Returns
    -------
    numpy.ndarray
        The field's logarithm on the scan's grid, with a mean of 0 in the brain. Far from the brain it stays level.
    """
    grid = found.structures
    values, measured = image.holding(np.stack([image.data, image.data > 0])).averaged_onto(grid).data
    used = (np.tensordot(1 - MEMBERS[2], grid.data, 1) > 1 - _MOST_FLUID) & (measured > 0.99)
    require(used.sum() >= 1000, "the brain is too small to estimate a bias field")
    voxels = np.argwhere(used)
    voxels = voxels[np.random.default_rng(0).permutation(len(voxels))[:_POINTS]].T
    logs, shares = np.log(values[*voxels].astype(float)), grid.data[:, *voxels].T

    modes = [_modes(size, spacing / found.size) for size, spacing in zip(grid.shape, grid.spacing, strict=True)]
    rows = [mode[along] for mode, along in zip(modes, voxels, strict=True)]
    smooth = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), rows)
    design = np.hstack([smooth, shares])
    penalty = np.diag([_PRIOR_SPREAD**-2] * smooth.shape[1] + [1e-3] * shares.shape[1])
    white = shares[:, INDEX["cerebral_white_matter"]] > 0.9

    logs -= np.median(logs)
    weights = np.full(len(logs), 0.1**-2)
    for _ in range(6):
        weighted = design.T * (weights * _INDEPENDENT_POINTS / len(logs))
        solution = np.linalg.solve(weighted @ design + penalty, weighted @ logs)
        residuals = logs - design @ solution
        for group in (white, ~white):  # Deep white matter is far more even than the rest.
            spread = 1.48 * np.median(abs(residuals[group])) + 0.005 if group.any() else 1
            weights[group] = 1 / (spread * (1 + (residuals[group] / spread / _OUTLYING) ** 2)) ** 2

    amounts = solution[: smooth.shape[1]].reshape([mode.shape[1] for mode in modes])
    field = separable.apply(amounts, modes).astype(np.float32)
    return grid.holding((field - field[used].mean()).clip(-1.5, 1.5)).onto(image, extend=True).data


def _entropy(logs: np.ndarray) -> float:
    counts, _ = np.histogram(logs - np.median(logs), 400, (-2, 2))
    return float(entr(gaussian_filter1d(counts / len(logs), 2)).sum())


def is_real(field: np.ndarray, image: Volume, found: Outline) -> bool:
    """Whether removing a field sharpens the histogram of grey and white matter.

    Tissues themselves vary smoothly by a few percent, which `bias_field` finds in any scan. That does not sharpen it.
    """
    tissues = found.tissues()
    solid = (tissues.holding(1 - tissues.data[2]).averaged_onto(image).data > 0.8) & (image.data > 0)
    logs = np.log(image.data[solid])
    return _entropy(logs) - _entropy(logs - field[solid]) > _LEAST_SHARPENING
