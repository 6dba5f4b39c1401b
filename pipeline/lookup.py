"""The baseline for synthesis: a look-up table from one contrast's intensity to another's."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

_LEVELS = np.linspace(0, 4, 129)


def lookup_table(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The mean target at each source intensity, for samples of mean about 1."""
    bins = np.rint(source / _LEVELS[1]).clip(0, len(_LEVELS) - 1).astype(int)
    counts, sums = (gaussian_filter1d(np.bincount(bins, w, len(_LEVELS)).astype(float), 1) for w in (None, target))
    known = counts > 1e-4 * counts.sum()
    return np.interp(_LEVELS, _LEVELS[known], sums[known] / counts[known]).astype(np.float32)


def look_up(table: np.ndarray, source: np.ndarray) -> np.ndarray:
    return np.interp(source, _LEVELS, table).astype(np.float32)
