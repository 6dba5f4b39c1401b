"""Sums, products and inner products of large arrays, on every core, and on the GPU without making the host wait."""

import numpy as np
from numba import prange

from ..backend import Array, Scalar, elementwise, kernel, resident, with_cpu_form
from .tile import parts

_STRETCH, _LANES = 2**14, 128


@elementwise
def add_scaled(base: Array, step: Array, factor: Scalar) -> Array:
    """base + factor · step."""
    return base + factor * step


def add(first: Array, *others: Array) -> Array:
    for other in others:
        first = add_scaled(first, other, 1)
    return first


@kernel
def _times_fused(rows: Array, factors: Array) -> Array:
    out = np.empty_like(rows)
    for row in range(len(rows)):
        for i in prange(len(factors)):
            out[row, i] = rows[row, i] * factors[i]
    return out


@with_cpu_form(
    lambda fields, factors: _times_fused(fields.reshape(-1, factors.size), factors.ravel()).reshape(fields.shape)
)
def times(fields: Array, factors: Array) -> Array:
    """The product with ``factors``, whose shape is that of the last axes of ``fields``."""
    return fields * factors


@kernel
def _partial_dots(first: Array, second: Array) -> Array:
    """A sum for each lane of each stretch, which vector instructions can add up without reordering any."""
    sums = np.zeros((parts(len(first), _STRETCH), _LANES), np.float32)
    for part in prange(len(sums)):
        lanes, end = sums[part], min(int(np.int64(part) + 1) * _STRETCH, len(first))
        for start in range(np.int64(part) * _STRETCH, end, _LANES):
            for lane in range(min(_LANES, end - start)):
                lanes[lane] += first[np.uint64(start + lane)] * second[np.uint64(start + lane)]
    return sums


@with_cpu_form(lambda first, second: float(_partial_dots(first.ravel(), second.ravel()).sum(dtype=float)))
def dot(first: Array, second: Array) -> Scalar:
    """The Euclidean inner product of two real arrays of one shape, as a `resident` number."""
    return resident((first * second).sum())
