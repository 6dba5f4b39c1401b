"""Recognising where a field of view has cut a brain short."""

from typing import NamedTuple

import numpy as np

# A brain that ends by itself tapers, so its last slice is small, and much smaller than one 3 mm further in.
_TAPER_MM, _TAPER, _SMALLEST_FACE = 3.0, 0.6, 0.03


class Cut(NamedTuple):
    """Indices into an array: the brain's last slice across ``axis``, and all that lies beyond it."""

    axis: int
    face: tuple[slice | int, ...]
    beyond: tuple[slice, ...]


def find_cuts(mask: np.ndarray, spacing: np.ndarray) -> list[Cut]:
    """The sides at which a brain mask ends flat."""
    power = 0.5 if mask.shape[2] == 1 else 1  # On a single slice, faces are lengths.
    cuts = []
    for axis in np.flatnonzero(np.array(mask.shape) > 1).tolist():
        areas = mask.sum(tuple({0, 1, 2} - {axis}))
        first, last = np.flatnonzero(areas)[[0, -1]].tolist()
        depth = min(max(round(_TAPER_MM / spacing[axis]), 1), last - first)
        before = [slice(None)] * axis
        for end, inner, side in ((first, first + depth, slice(first)), (last, last - depth, slice(last + 1, None))):
            if areas[end] > max(_TAPER**power * areas[inner], _SMALLEST_FACE**power * areas.max()):
                cuts.append(Cut(axis, (*before, end), (*before, side)))
    return cuts
