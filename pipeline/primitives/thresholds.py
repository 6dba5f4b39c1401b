"""Element-wise steps of sparse coding, fused so that the codes are read once."""

import numpy as np
from numba import prange

from ..backend import Array, array_module, kernel, with_cpu_form

_SHARES = 16


@kernel
def _moments_fused(rows: Array) -> tuple[Array, Array]:
    count, channels = rows.shape
    sums = np.zeros((_SHARES, channels), np.float32)
    squares = np.zeros((_SHARES, channels), np.float32)
    for share in prange(_SHARES):
        first, second = np.zeros(channels, np.float32), np.zeros(channels, np.float32)
        for i in range(share * count // _SHARES, (share + 1) * count // _SHARES):
            for c in range(channels):
                first[c] += rows[i, c]
                second[c] += rows[i, c] * rows[i, c]
        for c in range(channels):
            sums[share, c], squares[share, c] = first[c], second[c]
    return sums, squares


@with_cpu_form(lambda rows: tuple(total.sum(0) / len(rows) for total in _moments_fused(rows)))
def moments(rows: Array) -> tuple[Array, Array]:
    """The mean and the mean square of each column."""
    return rows.mean(0), (rows * rows).mean(0)


@kernel
def _rectify_fused(rows: Array, scale: Array, shift: Array) -> Array:
    out = np.empty_like(rows)
    for i in prange(len(rows)):
        for c in range(rows.shape[1]):
            out[i, c] = max(rows[i, c] * scale[c] + shift[c], np.float32(0))
    return out


@with_cpu_form(_rectify_fused)
def rectify(rows: Array, scale: Array, shift: Array) -> Array:
    """max(rows · scale + shift, 0), with a scale and a shift for each column."""
    return array_module(rows).maximum(rows * scale + shift, 0)


@kernel
def _active_sums_fused(gradient: Array, rows: Array, scale: Array, shift: Array) -> tuple[Array, Array]:
    count, channels = rows.shape
    sums = np.zeros((_SHARES, channels), np.float32)
    products = np.zeros((_SHARES, channels), np.float32)
    for share in prange(_SHARES):
        first, second = np.zeros(channels, np.float32), np.zeros(channels, np.float32)
        for i in range(share * count // _SHARES, (share + 1) * count // _SHARES):
            for c in range(channels):
                passed = gradient[i, c] * np.float32(rows[i, c] * scale[c] + shift[c] > 0)
                first[c] += passed
                second[c] += passed * rows[i, c]
        for c in range(channels):
            sums[share, c], products[share, c] = first[c], second[c]
    return sums, products


@with_cpu_form(lambda *arrays: tuple(total.sum(0) for total in _active_sums_fused(*arrays)))
def active_sums(gradient: Array, rows: Array, scale: Array, shift: Array) -> tuple[Array, Array]:
    """The gradients of `rectify` with respect to its shift and its scale."""
    passed = gradient * (rows * scale + shift > 0)
    return passed.sum(0), (passed * rows).sum(0)


@kernel
def _rectify_adjoint_fused(
    gradient: Array, rows: Array, scale: Array, shift: Array, slope: Array, offset: Array
) -> Array:
    out = np.empty_like(rows)
    for i in prange(len(rows)):
        for c in range(rows.shape[1]):
            passed = gradient[i, c] * np.float32(rows[i, c] * scale[c] + shift[c] > 0)
            out[i, c] = passed * scale[c] + rows[i, c] * slope[c] + offset[c]
    return out


@with_cpu_form(_rectify_adjoint_fused)
def rectify_adjoint(gradient: Array, rows: Array, scale: Array, shift: Array, slope: Array, offset: Array) -> Array:
    """The gradient of `rectify` with respect to its rows, plus rows · slope + offset."""
    return gradient * (rows * scale + shift > 0) * scale + rows * slope + offset


def shrink(values: Array, below: float, above: float) -> Array:
    """The proximal map of the ℓ₁ norm: zero between ``below`` and ``above``, and nearer zero elsewhere."""
    return values - values.clip(below, above)


@kernel
def _reflect_fused(state: Array, step: Array, below: float, above: float, relaxation: float) -> Array:
    flat, change = state.ravel(), step.ravel()
    low = np.float32(below)
    high = np.float32(above)
    rate = np.float32(relaxation)
    for i in prange(len(flat)):
        value = flat[i] + rate * (change[i] - min(max(flat[i], low), high))
        flat[i] = value
        change[i] = value - np.float32(2) * min(max(value, low), high)
    return step


@with_cpu_form(_reflect_fused)
def reflect(state: Array, step: Array, below: float, above: float, relaxation: float) -> Array:
    """Advance ADMM's ``state``, codes plus dual, in place; return codes minus dual. ``step`` is used up."""
    state += relaxation * (step - state.clip(below, above))
    return state - 2 * state.clip(below, above)
