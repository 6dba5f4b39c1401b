"""The steps of any network's training, on either device."""

from collections.abc import Callable, Sequence
from functools import partial
from math import cos, pi
from typing import Any

import numpy as np

from ..backend import Array, Scalar, array_module, uploaded
from ..graphs import Replay, Step
from .adam import Adam, normalise_filters, step_size
from .autodiff import Node, backward
from .network import Network, Weights
from .settings import SynthesisSettings


class Descent:
    """Takes ``state`` down the gradient of ``objective``, at a rate that warms up and then falls as a cosine.

    The objective takes a `Network` and the parts of a batch.
    """

    def __init__(self, state: Weights, objective: Callable[..., Node], settings: SynthesisSettings, steps: int) -> None:
        self.settings, self.steps = settings, steps
        self.xp, self.adam = array_module(next(iter(state.values()))), Adam(state, settings.basis_interval)
        self._move: Step = partial(_move, self.adam, objective, settings.strides)
        if self.xp is not np and not settings.regularised:  # The paper's terms read numbers back, which no graph can.
            self._move = Replay(self._move, state)

    def step(self, step: int, batch: Sequence[Any]) -> Array:
        """The loss on a batch from the host. It stays on the device, since reading it would make the host wait."""
        schedule = min(step / (0.03 * self.steps), 1) * (0.505 + 0.495 * cos(pi * step / self.steps))
        [total] = self._move(*uploaded([step_size(self.settings.learning_rate * schedule, step), *batch], self.xp))
        self.adam.finish(step)
        return total


def _move(adam: Adam, objective: Callable[..., Node], strides: tuple[int, ...], size: Scalar, *batch: Any) -> list[Any]:
    network = Network(adam.state, strides, training=True)
    total = objective(network, *batch)
    backward(total)
    gradients = network.gradients()
    adam.move(gradients, size)
    normalise_filters(adam.state, [name for name in gradients if name.endswith(".filters")])
    return [total.value]
