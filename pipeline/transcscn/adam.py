"""Adam, run in the eigenbases of each filter bank's gradients (the method known as SOAP).

Adam gives every entry its own step size, which helps little when neighbouring taps and channels have
nearly the same gradient. Along each axis of a bank, the eigenvectors of the gradients' covariance are
directions that do differ. The bases start as the identity, where this is plain Adam. Gains and biases,
which have one axis, stay with plain Adam.

All the weights are packed into one array and updated at once. All that the optimiser remembers lives beside them in
``state``, packed alike, under names of the form ``adam/<what>``. The moments and covariances are held in the bases.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg.lapack import ssyevd

from ..backend import Array, Scalar, array_module, elementwise, like, to_numpy
from ..primitives.packed import Packing, grams, pack, packing, turn, unit_columns
from ..primitives.vectors import add_scaled
from .network import Weights

_FIRST_MEMORY, _SECOND_MEMORY = 0.9, 0.99
_FLOOR = 1e-9


def _largest_first(state: Weights, names: Iterable[str]) -> list[str]:
    """An order in which threads that take turns get about the same work."""
    return sorted(names, key=lambda name: (-state[name].size, name))


def _start(state: Weights, layout: Packing, gradient: Array) -> None:
    xp = array_module(gradient)
    identities = np.zeros(layout.matrix_entries)
    for matrix in layout.matrices(identities):
        np.fill_diagonal(matrix, 1)
    state["adam/first"], state["adam/second"] = xp.zeros_like(gradient), xp.zeros_like(gradient)
    state["adam/bases"] = like([identities, identities], gradient)  # With vectors as columns, and as rows.
    state["adam/covariances"] = xp.zeros(layout.matrix_entries, gradient.dtype)


def _renew_bases(state: Weights, layout: Packing) -> None:
    """Turn the bases to the covariances' eigenvectors, and carry the moments over. It works in place."""
    known = to_numpy(pack(state["adam/covariances"], state["adam/bases"][0])).reshape(2, -1)
    renewed = np.zeros((4, layout.matrix_entries), known.dtype)
    for covariance, basis, *new in zip(*map(layout.matrices, (*known, *renewed)), strict=True):
        variances, vectors, _ = ssyevd(covariance)  # NumPy's would compute in float64, for twice as long.
        turned = basis @ vectors
        for target, matrix in zip(new, (vectors, np.diag(variances), turned, turned.T), strict=True):
            target[...] = matrix
    placed = like(renewed, state["adam/first"])
    turns, state["adam/covariances"][...], state["adam/bases"][...] = placed[0], placed[1], placed[2:]
    state["adam/first"][...] = turn(state["adam/first"], turns, layout.table)[-1]
    state["adam/second"][...] = turn(state["adam/second"], turns * turns, layout.table)[-1]


@elementwise
def _moments(
    gradient: Array, first: Array, second: Array, first_rate: Scalar, second_rate: Scalar, floor: Scalar
) -> tuple[Array, Array, Array]:
    """Both new moments, and the direction that they give."""
    mean = first + first_rate * (gradient - first)
    square = second + second_rate * (gradient * gradient - second)
    return mean, square, mean / (np.sqrt(square) + floor)


def step_size(rate: float, step: int) -> np.float32:
    """The multiple of its direction by which a weight moves, which makes up for the moments' start at zero."""
    return np.float32(-rate * ((1 - _SECOND_MEMORY**step) ** 0.5 / (1 - _FIRST_MEMORY**step)))


class Adam:
    """Optimises the weights in ``state``. The bases are renewed every ``basis_interval`` steps; 0 is never."""

    def __init__(self, state: Weights, basis_interval: int) -> None:
        self.state, self.basis_interval = state, basis_interval

    def move(self, gradients: Weights, size: Scalar) -> None:
        """Replace ``state[name]`` for each gradient, without the host's help. Every step must have the same names."""
        state, names = self.state, _largest_first(self.state, gradients)
        gradient = pack(*(gradients[name] for name in names))
        layout = self._layout = packing(tuple(state[name].shape for name in names), array_module(gradient))
        if "adam/first" not in state:
            _start(state, layout, gradient)
        columns, rows = state["adam/bases"]
        stages = turn(gradient, columns, layout.table)
        state["adam/first"], state["adam/second"], direction = _moments(
            stages[-1], state["adam/first"], state["adam/second"], 1 - _FIRST_MEMORY, 1 - _SECOND_MEMORY, _FLOOR
        )
        weights = add_scaled(pack(*(state[name] for name in names)), turn(direction, rows, layout.table)[-1], size)
        state.update(zip(names, layout.arrays(weights), strict=True))
        if self.basis_interval:
            products = grams(stages, layout.table, layout.matrix_entries)
            state["adam/covariances"] = add_scaled(products, state["adam/covariances"], _SECOND_MEMORY)

    def finish(self, step: int) -> None:
        """After `move`: renew the bases, if they are due."""
        if self.basis_interval and step % self.basis_interval == 0:
            _renew_bases(self.state, self._layout)


def normalise_filters(state: Weights, names: list[str]) -> None:
    """Scale each filter of the named banks back to norm 1."""
    names = _largest_first(state, names)
    filters = pack(*(state[name] for name in names))
    layout = packing(tuple(state[name].shape for name in names), array_module(filters))
    state.update(zip(names, layout.arrays(unit_columns(filters, layout.table)), strict=True))
