"""Dropping digits that carry nothing, so that float32 images compress."""

import numpy as np
from scipy.ndimage import maximum_filter

from .lddmm.folds import in_voxels, least_determinants
from .volume import Volume

_KEPT_BITS = 9
_STEPS_IN_A_VOXEL = 32
_SAFE_JACOBIAN = 0.25


def to_three_digits(values: np.ndarray) -> np.ndarray:
    """Float32 values to within one part in 1,000."""
    dropped = 23 - _KEPT_BITS
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(1 << (dropped - 1))) >> dropped << dropped).view(np.float32)


def rounded_field(field: Volume) -> Volume:
    """Displacements to 1/32 mm or finer, but for those where the map is so flat that rounding could fold it."""
    steps = np.float32(_STEPS_IN_A_VOXEL * 2 ** max(0, np.ceil(-np.log2(field.spacing.min()) - 0.1)))
    rounded = np.rint(field.data * steps) / steps
    is_flat = least_determinants(in_voxels(field)) < _SAFE_JACOBIAN
    if is_flat.any():
        np.copyto(rounded, field.data, where=maximum_filter(is_flat, 3))
    return field.holding(rounded)
