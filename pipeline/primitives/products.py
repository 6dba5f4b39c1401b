"""Matrix products, and separable linear maps built from them."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np
from numba import njit, prange

from ..backend import Array, array_module, kernel, with_cpu_form, with_cuda_form
from ..cuda import CudaKernel
from .tile import COLUMNS, ROWS, aligned_empty, multiply, parts

_BAND, _STRIP = 64, 1024  # The rows and columns of one thread's task.
_LONGEST_FILTER = 1024
_BUSY_THREADS, _SHORTEST_SHARE = 2**17, 160


@njit(cache=True)
def _spans(stack: Array, block: int) -> Array:
    """For each ``block`` of a matrix's rows, the range of its columns outside which they are zero.

    A filter's matrix is mostly zeros. Images, which have more rows or come as stacks, are not searched.
    """
    count, rows, depth = stack.shape
    spans = np.empty((parts(rows, block), 2), np.int64)
    for index in range(len(spans)):
        first, last = 0, depth
        if count == 1 and rows <= _LONGEST_FILTER:
            first, last = depth, 0
            for row in range(index * block, min((index + 1) * block, rows)):
                start, stop = 0, depth
                while start < first and stack[0, row, start] == 0:
                    start += 1
                while stop > last and stack[0, row, stop - 1] == 0:
                    stop -= 1
                first, last = start, stop
        spans[index, 0], spans[index, 1] = first, last
    return spans


@kernel
def _products(left: Array, right: Array, out: Array) -> None:
    count, rows, columns = out.shape
    depth = left.shape[1]
    bands = parts(rows, _BAND)
    strips = parts(columns, _STRIP)
    by_rows = _spans(left.reshape(1, rows, depth), ROWS)
    by_columns = _spans(right.transpose(0, 2, 1), COLUMNS)
    flat_out = out.ravel()
    flat_left = left.ravel()
    flat_right = right.ravel()
    for task in prange(count * strips * bands):
        part = np.int64(task) // bands
        row = np.int64(task) % bands * _BAND
        item, column = part // strips, part % strips * _STRIP
        starts = ((item * rows + row) * columns + column, row * depth, item * depth * columns + column)
        sizes = (min(_BAND, rows - row), min(_STRIP, columns - column), 1, depth, columns)
        spans = (by_rows[row // ROWS :], by_columns[column // COLUMNS :])
        multiply(flat_out, flat_left, flat_right, starts, (0, 1, depth), (0, columns), sizes, False, spans)


def _matmul(left: Array, right: Array) -> Array:
    shape = (*right.shape[:-2], len(left), right.shape[-1])
    out = aligned_empty(prod(shape)).reshape(shape)
    if out.size:
        _products(left, right.reshape(-1, *right.shape[-2:]), out.reshape(-1, *out.shape[-2:]))
    return out


_product_kernel = CudaKernel(
    "product",
    "float* out, const float* left, const float* right, Index rows, Index depth, Index columns, Index row_step, "
    "Index term_step, Index count, Index shares",
    """
    // A thread makes four rows by four columns. Its columns lie apart, so that neighbouring threads read neighbours.
    const Index across = (columns + 3) / 4, down = (rows + 3) / 4, part = thread / (across * down);
    const Index column = thread % across, row = thread / across % down * 4, share = part / count;
    const float *first[4], *second[4];
    for (int i = 0; i < 4; i++) {
        first[i] = left + (row + i < rows ? row + i : row) * row_step;
        second[i] = right + part % count * depth * columns + column + (column + i * across < columns ? i * across : 0);
    }
    float sums[4][4] = {};
    const Index end = (share + 1) * depth / shares;
    for (Index term = share * depth / shares; term < end; term++)
        EACH_ENTRY sums[i][j] += first[i][term * term_step] * second[j][term * columns];
    EACH_ENTRY if (row + i < rows && column + j * across < columns)
        out[(part * rows + row + i) * columns + column + j * across] = sums[i][j];
    """,
    "#define EACH_ENTRY for (int i = 0; i < 4; i++) for (int j = 0; j < 4; j++)",
)


def _matmul_cuda(left: Array, right: Array) -> Array:
    """CuPy lets no call of cuBLAS into a CUDA graph. Long sums with few results are split, to fill the card."""
    (rows, depth), (*stack, _, columns) = left.shape, right.shape
    tiles = prod(stack) * ceil(rows / 4) * ceil(columns / 4)
    shares = max(min(depth // _SHORTEST_SHARE, _BUSY_THREADS // max(tiles, 1)), 1)
    left, steps = (left.T, (1, rows)) if left.flags.f_contiguous else (left, (depth, 1))
    out = array_module(left).empty((shares, *stack, rows, columns), np.float32)
    _product_kernel(shares * tiles, out, left, right, rows, depth, columns, *steps, prod(stack), shares)
    return out.sum(0) if shares > 1 else out[0]


@with_cpu_form(_matmul)
@with_cuda_form(_matmul_cuda)
def matmul(left: Array, right: Array) -> Array:
    """One matrix times a matrix, or times each of a stack. Both have the same type."""
    return left @ right


def along_axes(field: Array, matrices: Sequence[Array | None]) -> Array:
    """Apply one matrix along each of the last axes of ``field``; ``None`` leaves an axis alone."""
    for axis, matrix in enumerate(matrices, field.ndim - len(matrices)):
        if matrix is None:
            continue
        before = field.shape[:axis]
        size = field.shape[axis]
        after = field.shape[axis + 1 :]
        if prod(after) == 1:
            field = matmul(field.reshape(-1, size), matrix.T)
        else:
            field = matmul(matrix, field.reshape(-1, size, prod(after)))
        field = field.reshape(*before, len(matrix), *after)
    return field


def transposed(matrices: Sequence[Array | None]) -> list[Array | None]:
    """The adjoint of a separable map."""
    return [None if matrix is None else matrix.T for matrix in matrices]
