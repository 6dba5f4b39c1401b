"""Sums to which many GPU threads add at once. They are kept as integers, so the threads' order cannot matter."""

from typing import Any

import numpy as np

from ..backend import Array, array_module, with_cuda_form
from ..cuda import CudaKernel

_ADD = """
__device__ void add_exactly(Index* sum, float value, float largest, float levels) {
    if (value != 0.0f) atomicAdd((unsigned long long*) sum, (unsigned long long) llrintf(value / largest * levels));
}
#define ADD(at, value) add_exactly(sums + (at), (value), *largest, levels)
"""

_to_floats = CudaKernel(
    "to_floats",
    "float* out, const Index* sums, const float* largest, float levels",
    "out[thread] = sums[thread] / levels * *largest;",
)


class ScatterKernel:
    """A kernel with a thread for each column of ``values`` (channels, threads), which calls ``ADD(at, value)``.

    What one thread adds to one sum must not exceed the largest of the values. The sums are (channels, size).
    """

    def __init__(self, name: str, parameters: str, body: str, helpers: str = "") -> None:
        shared = "Index* sums, const float* largest, float levels, const float* values, Index channels, Index size"
        self._kernel = CudaKernel(name, f"{shared}, {parameters}", body, _ADD + helpers)

    def __call__(self, values: Array, size: int, *arguments: Any) -> Array:
        xp, (channels, threads) = array_module(values), values.shape
        sums, out = xp.zeros((channels, size), np.int64), xp.empty((channels, size), np.float32)
        largest, levels = abs(values).max(), 2.0 ** (62 - threads.bit_length())
        self._kernel(threads, sums, largest, levels, values, channels, size, *arguments)
        _to_floats(out.size, out, sums, largest, levels)
        return out


_scatter_cuda = ScatterKernel(
    "scatter",
    "const Index* indices",
    """
    for (Index channel = 0; channel < channels; channel++)
        ADD(channel * size + indices[thread], values[channel * threads + thread]);
    """,
)


@with_cuda_form(_scatter_cuda)
def scatter(values: Array, size: int, indices: Array) -> Array:
    """For each row of ``values``, ``size`` sums: entry i goes to the sum ``indices[i]``."""
    xp = array_module(values)
    return xp.stack([xp.bincount(indices, row, size) for row in values])
