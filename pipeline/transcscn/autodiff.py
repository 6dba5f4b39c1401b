"""Reverse-mode differentiation of the network's few operations, each with a hand-written adjoint."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ..backend import Array, one_launch
from ..primitives import convolution, thresholds
from ..primitives.vectors import add

type Pullback = Callable[[Array], Array]

_clock = itertools.count()
_EPSILON = 1e-5


class Node:
    """A value, with the way its gradient flows back to the tracked values it was made from."""

    def __init__(self, value: Array, *inputs: tuple[Node, Pullback], tracked: bool = False) -> None:
        self.value = value
        self.inputs = [(node, pullback) for node, pullback in inputs if node.tracked]
        self.tracked: bool = tracked or bool(self.inputs)
        self.gradient: Array = None
        self.age = next(_clock)

    def __add__(self, other: Node) -> Node:
        return Node(add(self.value, other.value), (self, lambda g: g), (other, lambda g: g))

    def __mul__(self, factor: float) -> Node:
        return Node(self.value * factor, (self, lambda g: g * factor))


def backward(loss: Node) -> None:
    """Leave the gradient of a scalar ``loss`` on every tracked leaf."""
    loss.gradient, pending = 1.0, {loss.age: loss}
    while pending:
        node = pending.pop(max(pending))
        for source, pullback in node.inputs:
            share = pullback(node.gradient)
            source.gradient = share if source.gradient is None else add(source.gradient, share)
            pending[source.age] = source
        if node.inputs:
            node.gradient, node.inputs = None, []


def scalar(function: Callable[..., tuple[Array, Sequence[Array]]], *nodes: Node) -> Node:
    """Apply a function that returns a number and its gradient with respect to each argument."""
    value, gradients = function(*(node.value for node in nodes))
    pullbacks = [lambda g, slope=slope: slope * g for slope in gradients]
    return Node(value, *zip(nodes, pullbacks, strict=True))


def correlate(images: Node, filters: Node) -> Node:
    """Fᵀx."""
    x, f = images.value, filters.value
    return Node(
        convolution.correlate(x, f),
        (images, lambda g: convolution.convolve(g, f)),
        (filters, lambda g: convolution.filter_gradient(x, g, f.shape[:2])),
    )


def convolve(codes: Node, filters: Node) -> Node:
    """F∗z."""
    z, f = codes.value, filters.value
    return Node(
        convolution.convolve(z, f),
        (codes, lambda g: convolution.correlate(g, f)),
        (filters, lambda g: convolution.filter_gradient(g, z, f.shape[:2])),
    )


def _split(images: Array, stride: int) -> Array:
    count, height, width, _ = images.shape
    blocks = images.reshape(count * height // stride, stride, width // stride, -1)
    return convolution.exchange(blocks).reshape(count, height // stride, width // stride, -1)


def _merge(phases: Array, stride: int) -> Array:
    count, height, width, _ = phases.shape
    blocks = phases.reshape(count * height, width, stride, -1)
    return convolution.exchange(blocks).reshape(count, height * stride, width * stride, -1)


def split_phases(images: Node, stride: int) -> Node:
    """Turn each ``stride`` × ``stride`` block of pixels into channels."""
    return images if stride == 1 else Node(_split(images.value, stride), (images, lambda g: _merge(g, stride)))


def merge_phases(phases: Node, stride: int) -> Node:
    """Undo `split_phases`."""
    return phases if stride == 1 else Node(_merge(phases.value, stride), (phases, lambda g: _split(g, stride)))


@one_launch
def _statistics(sums: Array, squares: Array, count: int) -> tuple[Array, Array]:
    mean = sums / count
    return mean, np.maximum(squares / count - mean * mean, 0)


@one_launch
def _standardisation(mean: Array, variance: Array, gain: Array, bias: Array) -> tuple[Array, Array, Array]:
    """One over each channel's deviation, and the scale and shift that it, the gain and the bias come to."""
    precision = 1 / np.sqrt(variance + _EPSILON)
    scale = gain * precision
    return precision, scale, bias - mean * scale


@one_launch
def _standardisation_adjoint(
    passed: Array, weighted: Array, mean: Array, precision: Array, scale: Array, count: int
) -> tuple[Array, Array, Array]:
    """The gain's gradient, and the slope and offset of the gradient that reaches the maps through their statistics."""
    by_gain = (weighted - mean * passed) * precision
    slope = -scale * precision * by_gain / count
    return by_gain, slope, -scale * passed / count - slope * mean


def threshold(
    maps: Node, gain: Node, bias: Node, statistics: tuple[Array, Array] | None
) -> tuple[Node, tuple[Array, Array]]:
    """Batch normalisation, then the non-negative soft threshold: max(gain · standardised + bias, 0).

    ``statistics`` is each channel's mean and variance; ``None`` takes the batch's. Returns those used.
    Only the batch's own statistics are differentiable, since stored ones serve inference alone.
    """
    shape = maps.value.shape
    rows = maps.value.reshape(-1, shape[3])
    statistics = statistics or _statistics(*thresholds.moments(rows), len(rows))
    mean, variance = statistics
    precision, scale, shift = _standardisation(mean, variance, gain.value, bias.value)
    sums: dict[str, Array] = {}

    def summed(gradient: Array) -> dict[str, Array]:
        if not sums:
            passed, weighted = thresholds.active_sums(gradient.reshape(rows.shape), rows, scale, shift)
            by_gain, slope, offset = _standardisation_adjoint(passed, weighted, mean, precision, scale, len(rows))
            sums.update(bias=passed, gain=by_gain, slope=slope, offset=offset)
        return sums

    def to_maps(gradient: Array) -> Array:
        slope, offset = summed(gradient)["slope"], sums["offset"]
        flat = thresholds.rectify_adjoint(gradient.reshape(rows.shape), rows, scale, shift, slope, offset)
        return flat.reshape(shape)

    codes = thresholds.rectify(rows, scale, shift).reshape(shape)
    inputs = (maps, to_maps), (gain, lambda g: summed(g)["gain"]), (bias, lambda g: summed(g)["bias"])
    return Node(codes, *inputs), statistics
