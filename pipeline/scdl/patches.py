"""Patches of 2D and 3D fields, inside a mask only, and their overlap average."""

from collections.abc import Callable
from functools import reduce
from math import prod

import numpy as np

from ..backend import Array, array_module, like
from ..primitives.scatter import scatter

_PATCHES_AT_ONCE = 4096


class Patches:
    """Cubes of a field, or on a single slice squares.

    Fields are (channels, x, y, z), and zero past their edge. A patch is one row, channel after channel.

    Parameters
    ----------
    mask : numpy.ndarray
        (x, y, z): where patches may be centred.
    size, stride : int
        A patch's edge, and the step between centres, in voxels.
    """

    def __init__(self, mask: np.ndarray, size: int, stride: int) -> None:
        sizes = [size if extent > 1 else 1 for extent in mask.shape]
        self.margins = [((edge - 1) // 2, edge // 2) for edge in sizes]
        self.interior = tuple(slice(low, low + n) for (low, _), n in zip(self.margins, mask.shape, strict=True))
        self.padded = tuple(n + edge - 1 for n, edge in zip(mask.shape, sizes, strict=True))
        self.corners: Array = np.ravel_multi_index(
            tuple(stride * np.argwhere(mask[::stride, ::stride, ::stride]).T), self.padded
        )
        self.offsets = np.ravel(np.ravel_multi_index(tuple(np.indices(sizes)), self.padded))
        # A patch knows least about its rim, so the rim counts least in the average.
        self.window = reduce(np.multiply.outer, [np.hanning(edge + 2)[1:-1] for edge in sizes]).ravel()
        self.coverage = np.zeros(prod(self.padded))
        for offset, weight in zip(self.offsets, self.window, strict=True):
            self.coverage[self.corners + offset] += weight

    def __len__(self) -> int:
        return len(self.corners)

    def _indices(self, chosen: slice | np.ndarray, field: Array) -> Array:
        xp = array_module(field)
        return xp.asarray(self.corners[chosen])[:, None] + xp.asarray(self.offsets)

    def read(self, field: Array, chosen: slice | np.ndarray = slice(None)) -> Array:
        """The ``chosen`` patches of a field."""
        xp, indices = array_module(field), self._indices(chosen, field)
        return xp.concatenate([xp.pad(channel, self.margins).take(indices) for channel in field], axis=1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Choose up to ``count`` patches at random."""
        return np.sort(rng.permutation(len(self))[:count])

    def map(self, function: Callable[[Array], Array], field: Array) -> Array:
        """Pass every patch through ``function``, a bounded number at a time, and average the overlaps."""
        xp, total = array_module(field), 0
        for first in range(0, len(self), _PATCHES_AT_ONCE):
            chosen = slice(first, first + _PATCHES_AT_ONCE)
            indices = self._indices(chosen, field)
            made = function(self.read(field, chosen)).reshape(len(indices), -1, len(self.offsets))
            parts = (made * like(self.window, made)).swapaxes(0, 1)
            total += scatter(parts.reshape(len(parts), -1), len(self.coverage), indices.ravel())
        average = like(total, field) / like(self.coverage.clip(0.1 * self.coverage.max()), field)
        return xp.ascontiguousarray(average.reshape(-1, *self.padded)[:, *self.interior])
