"""L-BFGS with a backtracking line search, on either device. Alignment and registration both minimise with it."""

from collections import deque
from collections.abc import Callable

import numpy as np

from .backend import Array, Scalar, array_module, read_numbers, resident
from .graphs import Replay
from .primitives.vectors import add_scaled, dot

type Objective = Callable[[Array], tuple[Scalar, Callable[[], Array]]]
"""Gives the value at a point, and a function for the gradient there, which a rejected step never calls."""


def _replayed(objective: Objective) -> Objective:
    """As one CUDA graph. It finds the gradient at once, since few steps are rejected."""

    def both(point: Array) -> tuple[Scalar, Array]:
        value, differentiate = objective(point)
        return value, differentiate()

    def evaluate(point: Array) -> tuple[Scalar, Callable[[], Array]]:
        value, gradient = replay(point)
        return value, lambda: gradient

    replay = Replay(both)
    return evaluate


def _largest(vector: Array) -> Scalar:
    return resident(np.maximum(vector.max(), -vector.min()))


def _direction(gradient: Array, memory: deque[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion: minus the inverse Hessian's estimate times the gradient."""
    direction, shares = -gradient, []
    for move, change, curvature in reversed(memory):
        shares.append(dot(move, direction) / -curvature)
        direction = add_scaled(direction, change, shares[-1])
    direction *= memory[-1][2] / dot(memory[-1][1], memory[-1][1])
    for move, change, curvature in memory:
        direction = add_scaled(direction, move, dot(change, direction) / -curvature - shares.pop())
    return direction


def lbfgs(objective: Objective, start: Array, iterations: int, first_step: float) -> tuple[Array, list[float]]:
    """Minimise from ``start``; return the point and the value at each iteration.

    The first step, which has no curvature to go by, changes no entry by more than ``first_step``.
    No later one changes any by more than ten times that.

    The host waits for a GPU once in each iteration, and once more for each step that it tries.
    """
    point, objective = start, objective if array_module(start) is np else _replayed(objective)
    value, differentiate = objective(point)
    history = read_numbers(value)
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=6)
    previous = None
    for _ in range(iterations):
        gradient = differentiate()
        if previous is None:
            [steepest] = read_numbers(_largest(gradient))
        else:
            move, change = add_scaled(point, previous[0], -1), add_scaled(gradient, previous[1], -1)
            steepest, curvature = read_numbers(_largest(gradient), dot(move, change))
            if curvature > 0:
                memory.append((move, change, curvature))
        if not steepest > 0:
            break
        direction = _direction(gradient, memory) if memory else gradient * (-first_step / steepest)
        longest = resident(np.minimum(1, 10 * first_step / _largest(direction)))
        descent = dot(gradient, direction) * longest
        for attempt in range(6):
            length = 0.35**attempt
            candidate = add_scaled(point, direction, length * longest)
            value, differentiate = objective(candidate)
            value, slope = read_numbers(value, descent)
            if value <= history[-1] + 1e-4 * length * slope:
                break
        else:
            break
        previous, point = (point, gradient), candidate
        history.append(value)
    return point, history
