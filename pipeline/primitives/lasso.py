"""Many lasso problems that share one Gram matrix: min ½ aᵀG a − cᵀa + λ‖a‖₁ for each row c."""

import numpy as np
from numba import njit, prange

from ..backend import Array, Scalar, array_module, kernel, one_launch, with_cpu_form
from .thresholds import shrink

_PADDING = 32  # Rows of the small Gram matrix are whole vectors long.


@njit(cache=True, fastmath=True, error_model="numpy")
def _descend(gram: Array, size: int, slopes: Array, codes: Array, sparsity: Scalar, enough: float) -> float:
    """Sweep coordinate descent over the first ``size`` unknowns until a sweep gains under ``enough``."""
    total = 0.0
    width = np.uint64((size + _PADDING - 1) // _PADDING * _PADDING)
    for _ in range(1000):
        gain = np.float32(0)
        for i in range(size):
            if codes[i] == 0 and abs(slopes[i]) <= sparsity:
                continue
            free = slopes[i] + gram[i, i] * codes[i]
            step = (free - min(max(free, -sparsity), sparsity)) * (np.float32(1) / gram[i, i]) - codes[i]
            codes[i] += step
            gain += gram[i, i] * step * step
            for j in range(width):
                slopes[j] -= step * gram[i, j]
        total += float(gain) / 2
        if gain / 2 <= max(enough, 0.01 * total):
            break
    return total


@njit(cache=True, fastmath=True, error_model="numpy")
def _solve_row(slopes: Array, gram: Array, sparsity: Scalar, tolerance: float, codes: Array) -> None:
    """Grow a working set by the atoms that would gain most, and solve on its small Gram matrix."""
    atoms, size, gained = len(codes), 0, 0.0
    members = np.empty(atoms, np.int64)
    outside = np.ones(atoms, np.float32)
    local_slopes = np.zeros(atoms + _PADDING, np.float32)
    local_codes = np.zeros(atoms, np.float32)
    small = np.zeros((3 * _PADDING, 3 * _PADDING), np.float32)
    stretches = min(_PADDING, atoms)
    for _ in range(200):
        if size + stretches > len(small):
            larger = np.zeros((len(small) + 4 * _PADDING, len(small) + 4 * _PADDING), np.float32)
            larger[:size, :size] = small[:size, :size]
            small = larger
        # Every stretch of the dictionary offers its best atom, which is cheaper than sorting them all.
        for stretch in range(stretches):
            best, strongest = -1, sparsity
            for atom in range(np.uint64(stretch * atoms // stretches), np.uint64((stretch + 1) * atoms // stretches)):
                if abs(slopes[atom]) * outside[atom] > strongest:
                    best, strongest = int(np.int64(atom)), abs(slopes[atom])
            if best >= 0:
                members[size], outside[best], local_codes[size] = best, 0, 0
                for j in range(size + 1):
                    small[size, j] = small[j, size] = gram[best, members[j]]
                size += 1
        for j in range(size):
            local_slopes[j] = slopes[members[j]]
        gain = _descend(small, size, local_slopes, local_codes, sparsity, tolerance * gained / 4)
        for j in range(size):
            step, row = local_codes[j] - codes[members[j]], gram[members[j]]
            if step != 0:
                codes[members[j]] = local_codes[j]
                for atom in range(atoms):
                    slopes[atom] -= step * row[atom]
        gained += gain
        if gain <= tolerance * gained:
            return


@kernel
def _lasso_fused(correlations: Array, gram: Array, sparsity: float, tolerance: float) -> Array:
    codes = np.zeros_like(correlations)
    for row in prange(len(codes)):
        _solve_row(correlations[row].copy(), gram, np.float32(sparsity), tolerance, codes[row])
    return codes


@one_launch
def _proximal_step(
    ahead: Array, fitted: Array, correlations: Array, codes: Array, rate: Scalar, sparsity: float
) -> tuple[Array, Array]:
    """The next codes, and terms whose sum along a row is positive if its momentum has overshot."""
    new = shrink(ahead + rate * (correlations - fitted), -rate * sparsity, rate * sparsity)
    return new, (ahead - new) * (new - codes)


@one_launch
def _aged(age: Array, overshoot: Array) -> Array:
    return (age + 1) * (overshoot <= 0)


@one_launch
def _extrapolated(new: Array, codes: Array, age: Array) -> Array:
    return new + age / (age + 3) * (new - codes)


@with_cpu_form(_lasso_fused)
def solve_lasso(correlations: Array, gram: Array, sparsity: float, tolerance: float) -> Array:
    """Stops when progress falls under ``tolerance`` of the objective's fall so far.

    This form, which the GPU runs, is FISTA with restarts: a matrix product and three formulas for each iteration.
    The CPU's is coordinate descent.
    """
    xp = array_module(correlations)
    direction = xp.linspace(1, 2, len(gram), dtype=gram.dtype)
    for _ in range(30):
        direction = gram @ direction
        direction /= (largest := xp.linalg.norm(direction) + 1e-20)
    rate = 1 / (1.05 * largest)
    codes = ahead = xp.zeros_like(correlations)
    age, reached = xp.zeros_like(codes[:, :1]), 0.0
    for _ in range(200):
        for _ in range(25):
            new, overshoots = _proximal_step(ahead, ahead @ gram, correlations, codes, rate, sparsity)
            age = _aged(age, overshoots.sum(1, keepdims=True))
            ahead, codes = _extrapolated(new, codes, age), new
        fall = float((codes * (correlations - codes @ gram / 2)).sum() - sparsity * abs(codes).sum())
        if fall - reached <= tolerance * fall:
            break
        reached = fall
    return codes
