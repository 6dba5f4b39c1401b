"""Sums, products and inner products of large arrays, on every core, and on the GPU without making the host wait."""

import numpy as np
from numba import prange

from ..backend import Array, Scalar, elementwise, kernel, resident, with_cpu_form

_STRETCH = 4096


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
    sums = np.empty((len(first) + _STRETCH - 1) // _STRETCH)
    for part in prange(len(sums)):
        left, right = first[part * _STRETCH : (part + 1) * _STRETCH], second[part * _STRETCH : (part + 1) * _STRETCH]
        total = np.float32(0)
        for i in range(len(left)):
            total += left[i] * right[i]
        sums[part] = total
    return sums


@with_cpu_form(lambda first, second: float(_partial_dots(first.ravel(), second.ravel()).sum()))
def dot(first: Array, second: Array) -> Scalar:
    """The Euclidean inner product of two real arrays of one shape, as a `resident` number."""
    return resident((first * second).sum())
