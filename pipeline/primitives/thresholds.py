"""Element-wise steps of sparse coding, fused so that the codes are read once."""

import numpy as np
from numba import prange

from ..backend import Array, Scalar, array_module, kernel, one_launch, with_cpu_form, with_cuda_form
from ..cuda import CudaKernel

_SHARES = 16
_CUDA_SHARES = 256


def _column_sums(name: str, parameters: str, terms: str) -> CudaKernel:
    """Two sums down each column, as shares (share, 2, column). ``terms`` adds the entry ``at`` to both."""
    body = f"""
    const Index share = thread / channels, column = thread % channels;
    float first = 0.0f, second = 0.0f;
    for (Index at = thread; at < size; at += threads) {{ {terms} }}
    shares[2 * share * channels + column] = first;
    shares[(2 * share + 1) * channels + column] = second;
    """
    return CudaKernel(name, f"float* shares, Index channels, Index size, const float* rows{parameters}", body)


def _run_sums(sums: CudaKernel, rows: Array, *arguments: Array) -> Array:
    channels = rows.shape[1]
    shares = array_module(rows).empty((_CUDA_SHARES, 2, channels), np.float32)
    sums(_CUDA_SHARES * channels, shares, channels, rows.size, rows, *arguments)
    return shares.sum(0)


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


_moments_kernel = _column_sums("moments", "", "first += rows[at]; second += rows[at] * rows[at];")


@with_cpu_form(lambda rows: tuple(total.sum(0) for total in _moments_fused(rows)))
@with_cuda_form(lambda rows: tuple(_run_sums(_moments_kernel, rows)))
def moments(rows: Array) -> tuple[Array, Array]:
    """The sum and the sum of squares of each column."""
    return rows.sum(0), (rows * rows).sum(0)


@kernel
def _rectify_fused(rows: Array, scale: Array, shift: Array) -> Array:
    out = np.empty_like(rows)
    for i in prange(len(rows)):
        for c in range(rows.shape[1]):
            out[i, c] = max(rows[i, c] * scale[c] + shift[c], np.float32(0))
    return out


@with_cpu_form(_rectify_fused)
@one_launch
def rectify(rows: Array, scale: Array, shift: Array) -> Array:
    """max(rows · scale + shift, 0), with a scale and a shift for each column."""
    return np.maximum(rows * scale + shift, 0)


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


_active_sums_kernel = _column_sums(
    "active_sums",
    ", const float* gradient, const float* scale, const float* shift",
    """
    const float passed = rows[at] * scale[column] + shift[column] > 0.0f ? gradient[at] : 0.0f;
    first += passed;
    second += passed * rows[at];
    """,
)


@with_cpu_form(lambda *arrays: tuple(total.sum(0) for total in _active_sums_fused(*arrays)))
@with_cuda_form(lambda gradient, rows, *others: tuple(_run_sums(_active_sums_kernel, rows, gradient, *others)))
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
@one_launch
def rectify_adjoint(gradient: Array, rows: Array, scale: Array, shift: Array, slope: Array, offset: Array) -> Array:
    """The gradient of `rectify` with respect to its rows, plus rows · slope + offset."""
    return gradient * (rows * scale + shift > 0) * scale + rows * slope + offset


@one_launch
def shrink(values: Array, below: Scalar, above: Scalar) -> Array:
    """The proximal map of the ℓ₁ norm: zero between ``below`` and ``above``, and nearer zero elsewhere."""
    return values - np.minimum(np.maximum(values, below), above)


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


_reflect_kernel = CudaKernel(
    "reflect",
    "float* out, float* state, const float* step, float below, float above, float relaxation",
    """
    state[thread] += relaxation * (step[thread] - fminf(fmaxf(state[thread], below), above));
    out[thread] = state[thread] - 2.0f * fminf(fmaxf(state[thread], below), above);
    """,
)


def _reflect_cuda(state: Array, step: Array, below: float, above: float, relaxation: float) -> Array:
    out = array_module(state).empty(state.shape, np.float32)
    _reflect_kernel(out.size, out, state, step, below, above, relaxation)
    return out


@with_cpu_form(_reflect_fused)
@with_cuda_form(_reflect_cuda)
def reflect(state: Array, step: Array, below: float, above: float, relaxation: float) -> Array:
    """Advance ADMM's ``state``, codes plus dual, in place; return codes minus dual. ``step`` is used up."""
    state += relaxation * (step - state.clip(below, above))
    return state - 2 * state.clip(below, above)
