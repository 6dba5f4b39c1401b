"""Many small arrays packed into one flat array, so that one call serves them all.

Each array has a square matrix for each of its axes, and those are packed too. A ``table`` from `Packing` has a row for
each axis and array: where the array starts, the axis's length, the array's size over that, and where the matrix starts.
"""

import functools
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numba
import numpy as np
from numba import prange

from ..backend import Array, array_module, kernel, with_cpu_form, with_cuda_form
from ..cuda import CudaKernel
from .tile import multiply

_ARRAYS_IN_A_LAUNCH = 64
_GRAM_SHARES = 16

_FIND = """
struct Row { Index start, length, rest, matrix; };

__device__ Row holding_entry(const Index* table, Index at) {
    const Row* row = (const Row*) table;
    while (at >= row->start + row->length * row->rest) row++;
    return *row;
}
"""


class Packing:
    """Where arrays of these shapes lie, on the device of ``xp``.

    Axes of length 1 make up for fewer dimensions. A vector has only such axes, so a turn leaves it as it is.
    """

    def __init__(self, shapes: Sequence[tuple[int, ...]], xp: Any) -> None:
        axes = max(map(len, shapes))
        sizes = np.array([prod(shape) for shape in shapes])
        starts = np.cumsum(sizes) - sizes
        lengths = np.array([((1,) * axes + (shape if len(shape) > 1 else ()))[-axes:] for shape in shapes]).T
        corners = np.cumsum(lengths**2).reshape(lengths.shape) - lengths**2
        table = np.stack(np.broadcast_arrays(starts, lengths, sizes // lengths, corners), axis=2)
        self.table = xp.asarray(np.ascontiguousarray(table))
        self.matrix_entries = int((lengths**2).sum())
        self._arrays = list(zip(starts.tolist(), sizes.tolist(), shapes, strict=True))
        self._matrices = list(zip(corners.ravel().tolist(), lengths.ravel().tolist(), strict=True))

    def arrays(self, packed: Array) -> list[Array]:
        """Views of the arrays."""
        return [packed[start : start + size].reshape(shape) for start, size, shape in self._arrays]

    def matrices(self, packed: Array) -> list[Array]:
        """Views of the matrices."""
        return [packed[start : start + length**2].reshape(length, length) for start, length in self._matrices]


packing = functools.lru_cache(maxsize=16)(Packing)
"""A `Packing` whose table is uploaded once."""


@functools.cache
def _pack_kernel(count: int) -> CudaKernel:
    """The arrays' addresses are arguments. CuPy's own concatenation would upload a list of them."""
    parameters = "".join(f", const float* in{n}, Index size{n}" for n in range(count))
    cases = "".join(f"if (at < size{n}) {{ out[thread] = in{n}[at]; return; }} at -= size{n};\n" for n in range(count))
    return CudaKernel("pack", f"float* out{parameters}", f"Index at = thread;\n{cases}")


def _pack_cuda(*arrays: Array) -> Array:
    out, start = array_module(arrays[0]).empty(sum(array.size for array in arrays), np.float32), 0
    for first in range(0, len(arrays), _ARRAYS_IN_A_LAUNCH):
        group = arrays[first : first + _ARRAYS_IN_A_LAUNCH]
        size = sum(array.size for array in group)
        _pack_kernel(len(group))(size, out[start:], *(item for array in group for item in (array, array.size)))
        start += size
    return out


@with_cuda_form(_pack_cuda)
def pack(*arrays: Array) -> Array:
    """The arrays' entries, one array after another."""
    return array_module(arrays[0]).concatenate([array.ravel() for array in arrays])


def _rows(table: Array) -> Iterator[tuple[int, slice, int, slice]]:
    """For each axis and array: the axis, the array's entries, the axis's length, and the matrix's entries."""
    for axis, rows in enumerate(table.tolist()):
        for start, length, rest, corner in rows:
            yield axis, slice(start, start + length * rest), length, slice(corner, corner + length**2)


@kernel
def _turn_fused(stages: Array, size: int, matrices: Array, table: Array, threads: int) -> None:
    """Each array is one thread's work alone, so it does not matter how they are dealt."""
    for thread in prange(threads):
        for array in range(np.int64(thread), table.shape[1], threads):
            for axis in range(len(table)):
                start, length, rest, corner = table[axis, array]
                source = axis * size + start
                if length == 1:
                    for i in range(rest):
                        stages[np.uint64(source + size + i)] = stages[np.uint64(source + i)] * matrices[corner]
                else:
                    starts, sizes = (source + size, source, corner), (rest, length, 1, length, length)
                    multiply(stages, stages, matrices, starts, (0, rest, 1), (0, length), sizes, False, None)


def _turn_cpu(packed: Array, matrices: Array, table: Array) -> Array:
    stages = np.empty((len(table) + 1, len(packed)), np.float32)
    stages[0] = packed
    _turn_fused(stages.ravel(), len(packed), matrices, table, numba.get_num_threads())
    return stages[1:]


_turn_kernel = CudaKernel(
    "turn",
    "float* out, const float* packed, const float* matrices, const Index* table",
    """
    const Row row = holding_entry(table, thread);
    const Index other = (thread - row.start) / row.length, column = (thread - row.start) % row.length;
    float sum = 0.0f;
    for (Index term = 0; term < row.length; term++)
        sum += packed[row.start + term * row.rest + other] * matrices[row.matrix + term * row.length + column];
    out[thread] = sum;
    """,
    _FIND,
)


def _turn_cuda(packed: Array, matrices: Array, table: Array) -> Array:
    stages = array_module(packed).empty((len(table), len(packed)), np.float32)
    for axis in range(len(table)):
        _turn_kernel(len(packed), stages[axis], stages[axis - 1] if axis else packed, matrices, table[axis])
    return stages


@with_cpu_form(_turn_cpu)
@with_cuda_form(_turn_cuda)
def turn(packed: Array, matrices: Array, table: Array) -> Array:
    """Project each array, axis after axis, on the columns of that axis's matrix. Gives the stage after each axis.

    A stage moves the axis that it has turned from the front to the back, so the last has them all in order again.
    """
    stages = array_module(packed).empty((len(table), len(packed)), packed.dtype)
    for axis, entries, length, square in _rows(table):
        source = (stages[axis - 1] if axis else packed)[entries].reshape(length, -1)
        stages[axis, entries] = (source.T @ matrices[square].reshape(length, length)).ravel()
    return stages


@kernel
def _grams_fused(stages: Array, table: Array, out: Array, threads: int) -> None:
    for thread in prange(threads):
        for array in range(np.int64(thread), table.shape[1], threads):
            for axis in range(len(table)):
                start, length, rest, corner = table[axis, array]
                stage, sizes = stages[axis], (length, length, 1, rest, length)
                multiply(out, stage, stage, (corner, start, start), (0, length, 1), (0, length), sizes, False, None)


def _grams_cpu(stages: Array, table: Array, entries: int) -> Array:
    out = np.empty(entries, np.float32)
    _grams_fused(stages, table, out, numba.get_num_threads())
    return out


_grams_kernel = CudaKernel(
    "grams",
    "float* out, const float* stages, Index size, const Index* table, Index arrays, Index entries",
    """
    const Index share = thread / entries, shares = threads / entries, entry = thread % entries;
    const Row* rows = (const Row*) table;
    Index found = 0;
    while (entry >= rows[found].matrix + rows[found].length * rows[found].length) found++;
    const Row row = rows[found];
    const float* stage = stages + found / arrays * size + row.start;
    const Index first = (entry - row.matrix) / row.length, second = (entry - row.matrix) % row.length;
    float sum = 0.0f;
    for (Index other = share; other < row.rest; other += shares)
        sum += stage[other * row.length + first] * stage[other * row.length + second];
    out[thread] = sum;
    """,
    _FIND,
)


def _grams_cuda(stages: Array, table: Array, entries: int) -> Array:
    shares = array_module(stages).empty((_GRAM_SHARES, entries), np.float32)
    _grams_kernel(shares.size, shares, stages, stages.shape[1], table, table.shape[1], entries)
    return shares.sum(0)


@with_cpu_form(_grams_cpu)
@with_cuda_form(_grams_cuda)
def grams(stages: Array, table: Array, entries: int) -> Array:
    """From the stages of `turn`, each array's Gram matrix along each turned axis. They have ``entries`` in all."""
    out = array_module(stages).empty(entries, stages.dtype)
    for axis, array, length, square in _rows(table):
        columns = stages[axis, array].reshape(-1, length)
        out[square] = (columns.T @ columns).ravel()
    return out


@kernel
def _unit_columns_fused(packed: Array, table: Array, threads: int) -> Array:
    out = np.empty_like(packed)
    for thread in prange(threads):
        for array in range(np.int64(thread), table.shape[1], threads):
            start, length, rest, _ = table[-1, array]
            source, target, norms = packed[start:], out[start:], np.zeros(length, np.float32)
            for row in range(rest):
                for column in range(length):
                    value = source[np.uint64(row * length + column)]
                    norms[column] += value * value
            for column in range(length):
                norms[column] = np.sqrt(max(norms[column], np.float32(1e-20)))
            for row in range(rest):
                for column in range(length):
                    at = np.uint64(row * length + column)
                    target[at] = source[at] / norms[column]
    return out


_unit_columns_kernel = CudaKernel(
    "unit_columns",
    "float* out, const float* packed, const Index* table",
    """
    const Row row = holding_entry(table, thread);
    const float* column = packed + row.start + (thread - row.start) % row.length;
    float square = 0.0f;
    for (Index other = 0; other < row.rest; other++) square += column[other * row.length] * column[other * row.length];
    out[thread] = packed[thread] / sqrtf(fmaxf(square, 1e-20f));
    """,
    _FIND,
)


def _unit_columns_cuda(packed: Array, table: Array) -> Array:
    out = array_module(packed).empty(len(packed), np.float32)
    _unit_columns_kernel(len(packed), out, packed, table[-1])
    return out


@with_cpu_form(lambda packed, table: _unit_columns_fused(packed, table, numba.get_num_threads()))
@with_cuda_form(_unit_columns_cuda)
def unit_columns(packed: Array, table: Array) -> Array:
    """Scale each array of several axes so that, for each index of the last, its entries have norm 1."""
    xp = array_module(packed)
    matrices = (packed[entries].reshape(-1, length) for _, entries, length, _ in _rows(table[-1:]))
    return pack(*(matrix / xp.sqrt(xp.maximum((matrix * matrix).sum(0), 1e-20)) for matrix in matrices))
