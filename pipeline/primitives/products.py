"""Matrix products, and separable linear maps built from them."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numba import prange

from ..backend import Array, kernel, with_cpu_form
from .tile import multiply, parts

_BAND = 64


@kernel
def _products(left: Array, right: Array, out: Array) -> None:
    count, rows, columns = out.shape
    depth, bands = left.shape[1], parts(rows, _BAND)
    flat_out, flat_left, flat_right = out.ravel(), left.ravel(), right.ravel()
    for task in prange(count * bands):
        item, row = np.int64(task) // bands, np.int64(task) % bands * _BAND
        starts = ((item * rows + row) * columns, row * depth, item * depth * columns)
        sizes = (min(_BAND, rows - row), columns, 1, depth)
        multiply(flat_out, flat_left, flat_right, starts, (0, 1, depth), (0, columns), sizes, False)


def _matmul(left: Array, right: Array) -> Array:
    out = np.empty((*right.shape[:-2], len(left), right.shape[-1]), np.float32)
    if out.size:
        _products(left, right.reshape(-1, *right.shape[-2:]), out.reshape(-1, *out.shape[-2:]))
    return out


@with_cpu_form(_matmul)
def matmul(left: Array, right: Array) -> Array:
    """One matrix times a matrix, or times each of a stack. Both have the same type."""
    return left @ right


def along_axes(field: Array, matrices: Sequence[Array | None]) -> Array:
    """Apply one matrix along each of the last axes of ``field``; ``None`` leaves an axis alone."""
    for axis, matrix in enumerate(matrices, field.ndim - len(matrices)):
        if matrix is None:
            continue
        before, size, after = field.shape[:axis], field.shape[axis], field.shape[axis + 1 :]
        if prod(after) == 1:
            field = matmul(field.reshape(-1, size), matrix.T)
        else:
            field = matmul(matrix, field.reshape(-1, size, prod(after)))
        field = field.reshape(*before, len(matrix), *after)
    return field


def transposed(matrices: Sequence[Array | None]) -> list[Array | None]:
    """The adjoint of a separable map."""
    return [None if matrix is None else matrix.T for matrix in matrices]
