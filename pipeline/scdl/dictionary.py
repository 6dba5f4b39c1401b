"""The lasso and dictionary learning (SCDL Eq. 1). Signals, codes and atoms are all rows."""

import numpy as np

from ..backend import Array, array_module, like, to_numpy
from ..primitives.lasso import solve_lasso
from ..primitives.products import matmul

LEARNING_TOLERANCE = 2e-3


def lasso(signals: Array, atoms: Array, sparsity: float, tolerance: float = 2e-5) -> Array:
    """For each signal t, the codes α that minimise ½‖t − αD‖² + λ‖α‖₁.

    Parameters
    ----------
    signals : array
        (count, length).
    atoms : array
        D, (atoms, length).
    sparsity : float
        λ, the weight of the codes' absolute sum.
    tolerance : float
        Stop when progress falls under this share of the objective's fall so far.

    Returns
    -------
    array
        (count, atoms).

    Examples
    --------
    >>> lasso(np.float32([[3, 0.5]]), np.eye(2), sparsity=1.0).tolist()
    [[2.0, 0.0]]
    """
    atoms = like(atoms, signals)
    return solve_lasso(matmul(signals, atoms.T), matmul(atoms, atoms.T), sparsity, tolerance)


def row_norms(rows: Array) -> Array:
    return (rows * rows).sum(1, keepdims=True) ** 0.5


def starting_atoms(signals: Array, count: int, rng: np.random.Generator) -> Array:
    """Random signals of unit norm, the stronger ones preferred, with a little noise to keep them apart."""
    strength = np.cumsum(to_numpy(row_norms(signals))[:, 0], dtype=float)  # A GPU's running sum has no fixed order.
    atoms = signals[array_module(signals).asarray(np.searchsorted(strength, rng.random(count) * strength[-1]))]
    atoms = atoms / (row_norms(atoms) + 1e-12) + like(rng.normal(0, 0.05, atoms.shape), atoms) / atoms.shape[1] ** 0.5
    return atoms / row_norms(atoms)


def update_atoms(atoms: Array, signals: Array, codes: Array, steps: int = 10) -> Array:
    """Lower ‖signals − codes · atoms‖² over atoms of norm at most 1, by majorised projected gradient."""
    usage, wanted = matmul(codes.T, codes), matmul(codes.T, signals)
    rates = 1 / (abs(usage).sum(1, keepdims=True) + 1e-9)
    for _ in range(steps):
        atoms = atoms + rates * (wanted - matmul(usage, atoms))
        atoms /= row_norms(atoms).clip(1, None)
    return atoms


def learn_dictionary(signals: Array, count: int, sparsity: float, rounds: int, rng: np.random.Generator) -> Array:
    """Atoms that code the signals sparsely, by alternating between codes and atoms.

    Parameters
    ----------
    signals : array
        (count, length).
    count : int
        How many atoms.
    sparsity : float
        λ, the weight of the codes' absolute sum.
    rounds : int
        Alternations.
    rng : numpy.random.Generator
        Chooses the starting atoms.

    Returns
    -------
    array
        (atoms, length), with rows of norm at most 1.
    """
    atoms = starting_atoms(signals, count, rng)
    for _ in range(rounds):
        atoms = update_atoms(atoms, signals, lasso(signals, atoms, sparsity, LEARNING_TOLERANCE))
    return atoms
