"""Adam, run in the eigenbases of each filter bank's gradients (the method known as SOAP).

Adam gives every entry its own step size, which helps little when neighbouring taps and channels have
nearly the same gradient. Along each axis of a bank, the eigenvectors of the gradients' covariance are
directions that do differ. The bases start as the identity, where this is plain Adam.

All that it remembers lives beside the weights in ``state``, under names of the form ``<what>/<weight>``.
"""

import numpy as np

from ..backend import Array, array_module, like, to_numpy
from ..csc.learning import unit_norm
from ..primitives.products import along_axes, matmul, transposed
from .network import Weights

_FIRST_MEMORY, _SECOND_MEMORY = 0.9, 0.99


def _turning_axes(array: Array) -> list[int]:
    """Gains and biases have one axis, and are left to plain Adam."""
    return [axis for axis, size in enumerate(array.shape) if size > 1 and array.ndim > 1]


def _start(state: Weights, name: str) -> None:
    weight = state[name]
    xp = array_module(weight)
    state[f"first/{name}"], state[f"second/{name}"] = xp.zeros_like(weight), xp.zeros_like(weight)
    for axis in _turning_axes(weight):
        identity = xp.eye(weight.shape[axis], dtype=weight.dtype)
        state[f"basis-{axis}/{name}"], state[f"covariance-{axis}/{name}"] = identity, xp.zeros_like(identity)


def _add_to_covariances(state: Weights, name: str, gradient: Array) -> None:
    for axis in _turning_axes(gradient):
        rows = gradient.swapaxes(0, axis).reshape(gradient.shape[axis], -1)
        covariance = state[f"covariance-{axis}/{name}"]
        covariance += (1 - _SECOND_MEMORY) * (matmul(rows, rows.T) - covariance)


def _renew_bases(state: Weights, name: str) -> None:
    """Take the covariances' eigenvectors as the new bases, and carry both moments over into them."""
    turns: list[Array | None] = [None] * state[name].ndim
    for axis in _turning_axes(state[name]):
        old = state[f"basis-{axis}/{name}"]
        new = like(np.linalg.eigh(to_numpy(state[f"covariance-{axis}/{name}"])).eigenvectors.T, old)
        state[f"basis-{axis}/{name}"], turns[axis] = new, matmul(new, old.T)
    shares = [None if turn is None else turn * turn for turn in turns]
    state[f"first/{name}"] = along_axes(state[f"first/{name}"], turns)
    state[f"second/{name}"] = along_axes(state[f"second/{name}"], shares)


def adam_step(state: Weights, gradients: Weights, rate: float, step: int, basis_interval: int) -> None:
    """Update ``state[name]`` for each gradient. The bases are renewed every ``basis_interval`` steps; 0 is never."""
    rate *= (1 - _SECOND_MEMORY**step) ** 0.5 / (1 - _FIRST_MEMORY**step)
    for name, gradient in gradients.items():
        if f"first/{name}" not in state:
            _start(state, name)
        if basis_interval:
            _add_to_covariances(state, name, gradient)
            if step % basis_interval == 0:
                _renew_bases(state, name)
        bases = [state.get(f"basis-{axis}/{name}") for axis in range(gradient.ndim)]
        turned = along_axes(gradient, bases)
        first, second = state[f"first/{name}"], state[f"second/{name}"]
        first += (1 - _FIRST_MEMORY) * (turned - first)
        second += (1 - _SECOND_MEMORY) * (turned * turned - second)
        state[name] -= rate * along_axes(first / (second**0.5 + 1e-9), transposed(bases))


def normalise_filters(state: Weights, names: list[str]) -> None:
    """Scale each filter of the named banks back to norm 1."""
    state |= {name: unit_norm(state[name]) for name in names}
