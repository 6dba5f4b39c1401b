"""L-BFGS with a backtracking line search, on either device. Alignment and registration both minimise with it."""

from collections import deque
from collections.abc import Callable

from .backend import Array, inner

type Objective = Callable[[Array], tuple[float, Callable[[], Array]]]
"""Gives the value at a point, and a function for the gradient there, which a rejected step never calls."""


def _direction(gradient: Array, memory: deque[tuple[Array, Array, float]]) -> Array:
    """The two-loop recursion: minus the inverse Hessian's estimate times the gradient."""
    direction, shares = -gradient, []
    for move, change, curvature in reversed(memory):
        shares.append(inner(move, direction) / curvature)
        direction -= shares[-1] * change
    direction *= memory[-1][2] / inner(memory[-1][1], memory[-1][1])
    for move, change, curvature in memory:
        direction += (shares.pop() - inner(change, direction) / curvature) * move
    return direction


def lbfgs(objective: Objective, start: Array, iterations: int, first_step: float) -> tuple[Array, list[float]]:
    """Minimise from ``start``; return the point and the value at each iteration.

    The first step, which has no curvature to go by, changes no entry by more than ``first_step``.
    No later one changes any by more than ten times that.
    """
    point = start
    value, differentiate = objective(point)
    history = [value]
    memory: deque[tuple[Array, Array, float]] = deque(maxlen=6)
    previous = None
    for _ in range(iterations):
        gradient = differentiate()
        steepest = float(abs(gradient).max())
        if not steepest > 0:
            break
        if previous is not None:
            move, change = point - previous[0], gradient - previous[1]
            if (curvature := inner(move, change)) > 0:
                memory.append((move, change, curvature))
        direction = _direction(gradient, memory) if memory else gradient * (-first_step / steepest)
        direction *= min(1, 10 * first_step / float(abs(direction).max()))
        slope = inner(gradient, direction)
        for attempt in range(6):
            length = 0.35**attempt
            candidate = point + length * direction
            value, differentiate = objective(candidate)
            if value <= history[-1] + 1e-4 * length * slope:
                break
        else:
            break
        previous, point = (point, gradient), candidate
        history.append(value)
    return point, history
