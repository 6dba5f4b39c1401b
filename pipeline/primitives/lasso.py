"""Many lasso problems that share one Gram matrix: min ½ aᵀG a − cᵀa + λ‖a‖₁ for each row c."""

import numpy as np
from numba import njit, prange

from ..backend import Array, array_module, kernel, with_cpu_form
from .thresholds import shrink

_ROWS_AT_ONCE = 16
_WORKING_SET = 256


@njit(cache=True, fastmath=True, error_model="numpy")
def _descend(gram: Array, size: int, slopes: Array, codes: Array, sparsity: float, enough: float) -> float:
    """Sweep coordinate descent over the first ``size`` unknowns until a sweep gains under ``enough``."""
    total, width = 0.0, np.uint64((size + 31) // 32 * 32)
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
        total += gain / 2
        if gain / 2 <= max(enough, 0.01 * total):
            break
    return total


@njit(cache=True, fastmath=True, error_model="numpy")
def _solve_row(
    slopes: Array, gram: Array, sparsity: float, tolerance: float, codes: Array, small: Array
) -> None:
    """Grow a working set by the atoms that would gain most, and solve on its small Gram matrix."""
    room, size, gained = len(small), 0, 0.0
    members, member = np.empty(room, np.int64), np.zeros(len(codes), np.bool_)
    local_slopes, local_codes = np.zeros(room, np.float32), np.zeros(room, np.float32)
    for _ in range(200):
        if size > room - 32:  # Make room: keep only the atoms in use, or past that start afresh.
            member[:], size = False, 0
        # Every stretch of the dictionary offers its best atom, which is cheaper than sorting them all.
        stretches, before = min(24, len(codes)), size
        for stretch in range(stretches):
            best, strongest = -1, sparsity
            for atom in range(stretch * len(codes) // stretches, (stretch + 1) * len(codes) // stretches):
                strength = abs(slopes[atom]) if codes[atom] == 0 else np.float32(1e30)
                if strength > strongest and not member[atom]:
                    best, strongest = atom, strength
            if best >= 0:
                members[size], member[best] = best, True
                for j in range(size + 1):
                    small[size, j] = small[j, size] = gram[best, members[j]]
                size += 1
        for j in range(size):
            local_slopes[j], local_codes[j] = slopes[members[j]], codes[members[j]]
        gain = _descend(small, size, local_slopes, local_codes, sparsity, tolerance * gained / 4)
        for j in range(size):
            step, row = local_codes[j] - codes[members[j]], gram[members[j]]
            if step != 0:
                codes[members[j]] = local_codes[j]
                for atom in range(len(slopes)):
                    slopes[atom] -= step * row[atom]
        gained += gain
        if gain <= tolerance * gained and (before or not size):
            return


@kernel
def _lasso_fused(correlations: Array, gram: Array, sparsity: float, tolerance: float) -> Array:
    count, atoms = correlations.shape
    codes = np.zeros_like(correlations)
    room = min((atoms + 63) // 32 * 32, 4 * _WORKING_SET)
    for block in prange((count + _ROWS_AT_ONCE - 1) // _ROWS_AT_ONCE):
        small = np.empty((room, room), np.float32)
        for row in range(block * _ROWS_AT_ONCE, min((block + 1) * _ROWS_AT_ONCE, count)):
            _solve_row(correlations[row].copy(), gram, np.float32(sparsity), tolerance, codes[row], small)
    return codes


@with_cpu_form(_lasso_fused)
def solve_lasso(correlations: Array, gram: Array, sparsity: float, tolerance: float) -> Array:
    """Stops when progress falls under ``tolerance`` of the objective's fall so far.

    This form is FISTA with restarts, all matrix products. The CPU's is coordinate descent.
    """
    xp = array_module(correlations)
    direction = xp.linspace(1, 2, len(gram), dtype=gram.dtype)
    for _ in range(30):
        direction = gram @ direction
        direction /= (largest := float(xp.linalg.norm(direction)) + 1e-20)
    rate = 1 / (1.05 * largest)
    codes = ahead = xp.zeros_like(correlations)
    age, reached = xp.zeros_like(codes[:, :1]), 0.0
    for _ in range(200):
        for _ in range(25):
            new = shrink(ahead + rate * (correlations - ahead @ gram), -rate * sparsity, rate * sparsity)
            age = (age + 1) * (((ahead - new) * (new - codes)).sum(1, keepdims=True) <= 0)
            ahead, codes = new + age / (age + 3) * (new - codes), new
        fall = float((codes * (correlations - codes @ gram / 2)).sum() - sparsity * abs(codes).sum())
        if fall - reached <= tolerance * fall:
            break
        reached = fall
    return codes
