"""Coupled (Eq. 2) and semi-coupled (Eq. 3) dictionaries, from appearance patches to momentum patches.

Both kinds of patch are expected with a mean squared norm of 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..backend import Array, array_module, inner
from ..csc.learning import ridge
from ..primitives.lasso import solve_lasso
from ..primitives.products import matmul
from .dictionary import LEARNING_TOLERANCE, lasso, learn_dictionary, row_norms, update_atoms
from .settings import PredictionSettings

_MOMENTUM_WEIGHT = 0.3  # In CDL. At full weight, atoms come to differ in ways that the appearance cannot tell.


@dataclass(frozen=True)
class Dictionaries:
    """D¹ (``appearance``), D² (``momentum``) and W (``mapping``), with atoms as rows."""

    appearance: Array
    momentum: Array
    mapping: Array
    sparsity: float

    @cached_property
    def _products(self) -> tuple[Array, Array]:
        return matmul(self.appearance, self.appearance.T), matmul(self.mapping, self.momentum)

    def __call__(self, patches: Array) -> Array:
        """Eq. 4: code the appearance, then decode D² W α¹."""
        gram, decoder = self._products
        return matmul(solve_lasso(matmul(patches, self.appearance.T), gram, self.sparsity, LEARNING_TOLERANCE), decoder)


def learn_cdl(
    appearance: Array, momentum: Array, settings: PredictionSettings, rng: np.random.Generator
) -> Dictionaries:
    """One dictionary of stacked patches, so that both halves share their codes and W is the identity.

    Parameters
    ----------
    appearance, momentum : array
        Matching patches, one in each row, with a mean squared norm of 1.
    settings : PredictionSettings
        The atoms, penalties and rounds.
    rng : numpy.random.Generator
        Chooses the starting atoms.

    Returns
    -------
    Dictionaries
        Called with appearance patches, it predicts their momentum patches.
    """
    xp, split = array_module(appearance), appearance.shape[1]
    stacked = xp.concatenate([appearance, _MOMENTUM_WEIGHT * momentum], axis=1)
    atoms = learn_dictionary(stacked, settings.atoms, settings.appearance_sparsity, 2 * settings.rounds, rng)
    identity = xp.eye(settings.atoms, dtype=atoms.dtype)
    return Dictionaries(atoms[:, :split], atoms[:, split:] / _MOMENTUM_WEIGHT, identity, settings.appearance_sparsity)


class SemiCoupledSolver:
    """Alternates over the five blocks of

    ½‖t¹ − α¹D¹‖² + ½‖t² − α²D²‖² + λ₁‖α¹‖₁ + λ₂‖α²‖₁ + γ₁‖α² − α¹W‖² + γ₂‖W‖².

    It starts from a dictionary of the appearance alone, and the momentum that each of its atoms predicts.
    """

    def __init__(
        self, appearance: Array, momentum: Array, settings: PredictionSettings, rng: np.random.Generator
    ) -> None:
        self.patches = (appearance, momentum)
        self.settings = settings
        self.xp = array_module(appearance)
        self.sparsities = settings.appearance_sparsity, settings.momentum_sparsity
        atoms = learn_dictionary(appearance, settings.atoms, self.sparsities[0], settings.rounds, rng)
        codes = lasso(appearance, atoms, self.sparsities[0], LEARNING_TOLERANCE)
        predicted = ridge(codes, momentum, settings.mapping_penalty)
        lengths = row_norms(predicted) + 1e-9
        self.atoms = [atoms, predicted / lengths]
        self.mapping = self.xp.diag(lengths[:, 0])
        self.codes = [codes, codes * lengths.T]

    def _code(self, side: int, pull: Array, stiffness: Array) -> None:
        """A lasso whose quadratic part also has the coupling's linear (``pull``) and square terms."""
        atoms, weight = self.atoms[side], 2 * self.settings.coupling
        correlations = matmul(self.patches[side], atoms.T) + weight * pull
        gram = matmul(atoms, atoms.T) + weight * stiffness
        self.codes[side] = solve_lasso(correlations, gram, self.sparsities[side], LEARNING_TOLERANCE)

    def alternate(self) -> None:
        self._code(1, matmul(self.codes[0], self.mapping), self.xp.eye(len(self.mapping), dtype=self.mapping.dtype))
        self._code(0, matmul(self.codes[1], self.mapping.T), matmul(self.mapping, self.mapping.T))
        self.atoms = [update_atoms(*block) for block in zip(self.atoms, self.patches, self.codes, strict=True)]
        self.mapping = ridge(self.codes[0], self.codes[1], self.settings.mapping_penalty)

    def objective(self) -> float:
        """Eq. 3, with γ₁ = coupling and γ₂ = coupling · mapping_penalty."""
        gap = self.codes[1] - self.codes[0] @ self.mapping
        total = inner(gap, gap) + self.settings.mapping_penalty * inner(self.mapping, self.mapping)
        total *= self.settings.coupling
        for atoms, patches, codes, sparsity in zip(self.atoms, self.patches, self.codes, self.sparsities, strict=True):
            residual = patches - codes @ atoms
            total += inner(residual, residual) / 2 + sparsity * float(abs(codes).sum())
        return total


def learn_scdl(
    appearance: Array, momentum: Array, settings: PredictionSettings, rng: np.random.Generator
) -> Dictionaries:
    """Minimise Eq. 3. W is fitted last to the codes of Eq. 4, the only ones that prediction can have.

    Parameters
    ----------
    appearance, momentum : array
        Matching patches, one in each row, with a mean squared norm of 1.
    settings : PredictionSettings
        The atoms, penalties and rounds.
    rng : numpy.random.Generator
        Chooses the starting atoms.

    Returns
    -------
    Dictionaries
        Called with appearance patches, it predicts their momentum patches.
    """
    solver = SemiCoupledSolver(appearance, momentum, settings, rng)
    for _ in range(settings.rounds):
        solver.alternate()
    codes = lasso(appearance, solver.atoms[0], settings.appearance_sparsity, LEARNING_TOLERANCE)
    mapping = ridge(codes, solver.codes[1], settings.mapping_penalty)
    return Dictionaries(solver.atoms[0], solver.atoms[1], mapping, settings.appearance_sparsity)
