"""The whole training objective (TransCSCN Eq. 6), with each term averaged over the layers."""

from collections.abc import Iterator
from functools import lru_cache, partial, reduce
from math import gcd
from operator import add
from typing import Any

import numpy as np

from .. import separable
from ..backend import Array, Scalar, array_module, elementwise, elementwise_stack, one_launch
from ..metrics import SSIM_WINDOW
from ..primitives.products import along_axes
from ..primitives.vectors import dot
from . import regularisers
from .autodiff import Node, scalar
from .network import DOUBT, USUAL_ERROR, Network
from .regularisers import Term
from .settings import SynthesisSettings

_DOUBT_WEIGHT = 0.002  # Enough to shape the codes, and too little to cost the image anything.
_MOST_CONFIDENCE = 4.0  # Where nothing is learned, as in the air, the exponential would overflow.
_POOLED_CELLS = 4
_SUBSPACE_RANK = 3
_VECTOR_CHANNELS = 8  # So many fill a processor's vector by themselves.
_STRUCTURE_FLOOR = 0.004  # SSIM's c₂, for images of mean 1 and peak about 2.


def _total(weights: Array) -> Scalar:
    return np.maximum(weights.sum(), 1)


@one_launch
def _squared_error(made: Array, real: Array, weights: Array, total: Scalar) -> tuple[Array, Array]:
    difference = made - real
    return difference, difference * weights * (2 / total)


def image_error(made: Array, real: Array, weights: Array) -> Term:
    """The weighted mean squared error."""
    difference, gradient = _squared_error(made, real, weights, _total(weights))
    return dot(gradient, difference) / 2, [gradient]


@one_launch
def _surprise(doubt: Array, made: Array, real: Array, weights: Array, total: Scalar) -> tuple[Array, Array]:
    ratio = abs(made - real) * np.exp(np.minimum(-doubt, _MOST_CONFIDENCE)) / USUAL_ERROR
    return (doubt + ratio) * weights / total, (1 - ratio) * weights / total


def doubt_error(doubt: Array, made: Array, real: Array, weights: Array) -> Term:
    """The negative log likelihood of the image's errors, as Laplace noise of the expected size."""
    surprise, gradient = _surprise(doubt, made, real, weights, _total(weights))
    return surprise.sum(), [gradient]


@lru_cache(maxsize=4)
def _window(height: int, width: int, channels: int, xp: Any, precision: np.dtype) -> list[Array]:
    """Local means of images whose columns are merged with so many ``channels``, which then need not be moved."""
    down, across = (separable.box(size, SSIM_WINDOW) for size in (height, width))
    assert down is not None and across is not None
    return [xp.asarray(matrix, dtype=precision) for matrix in (down, np.kron(across, np.eye(channels)))]


def _local_means(images: Array) -> Array:
    """Of a stack of batches. It is its own adjoint."""
    height, width, channels = images.shape[2:]
    merged = channels if channels < _VECTOR_CHANNELS else 1
    window = _window(height, width, merged, array_module(images), images.dtype)
    lines = images.reshape(-1, height, width * merged, channels // merged)
    return along_axes(lines, [*window, None]).reshape(images.shape)


@elementwise_stack
def _products(made: Array, real: Array, weights: Array) -> tuple[Array, Array, Array, Array]:
    inside = made * (weights > 0)
    return inside, real, inside * real, inside * inside + real * real


@elementwise_stack
def _structure(
    made: Array, real: Array, cross: Array, power: Array, weights: Array, total: Scalar, floor: Scalar
) -> tuple[Array, Array, Array, Array]:
    """From local means: 1 − SSIM's structure factor, and its slopes for ``made``, ``cross`` and ``power``."""
    spread = power - made * made - real * real + floor
    covariance = cross - made * real
    ratio = (covariance + covariance + floor) / spread
    weight = weights / total
    share = weight / spread
    return weight - weight * ratio, (share + share) * (real - ratio * made), -(share + share), share * ratio


@elementwise
def _products_adjoint(
    by_mean: Array, by_cross: Array, by_power: Array, made: Array, real: Array, weights: Array
) -> Array:
    return (by_mean + by_cross * real + (by_power + by_power) * made) * (weights > 0)


def structure_error(made: Array, real: Array, weights: Array) -> Term:
    """One minus the local agreement in contrast and structure, which squared error alone washes out."""
    means = _local_means(_products(made, real, weights))
    terms = _structure(*means, weights, _total(weights), _STRUCTURE_FLOOR)
    return terms[0].sum(), [_products_adjoint(*_local_means(terms[1:]), made, real, weights)]


def pool(codes: Node) -> Node:
    """Average each crop's codes over a few cells; one cell is one sample of the regularisers."""
    count, size, _, channels = codes.value.shape
    cells = gcd(size, _POOLED_CELLS)
    blocks = (count, cells, size // cells, cells, size // cells, channels)

    def spread(gradient: Array) -> Array:
        share = gradient.reshape(count, cells, 1, cells, 1, channels) / (size // cells) ** 2
        return array_module(share).broadcast_to(share, blocks).reshape(codes.value.shape)

    return Node(codes.value.reshape(blocks).mean(2).mean(3).reshape(-1, channels), (codes, spread))


def _on_sphere(network: Network, codes: Node, name: str) -> Node:
    """Normalise by the largest norm that training has met, so that no sample depends on its batch."""
    radius = network.weights[f"{name}.radius"]
    radius[0] = max(0.999 * float(radius[0]), float((codes.value**2).sum(1).max()) ** 0.5 * 1.05, 1e-6)
    value, adjoint = regularisers.to_sphere(codes.value, float(radius[0]))
    return Node(value, (codes, adjoint))


def _mean_square(values: Array) -> Term:
    return (values * values).mean(), [values * (2 / values.size)]


def _mean(values: Array) -> Term:
    return values.mean(), [array_module(values).full_like(values, 1 / values.size)]


def _coding_error(network: Network, below: Node, codes: Node, domain: str, layer: int, sparsity: float) -> Node:
    """Eq. 1 for one layer, with the codes' scale, which batch normalisation frees, fitted first."""
    expanded = network.expand(codes, domain, layer)
    wanted = below.value
    scale = float((expanded.value * wanted).sum() / ((expanded.value**2).sum() + 1e-12))
    fit = scalar(regularisers.squared_distance, expanded * scale, Node(wanted))
    return fit * 0.5 + scalar(_mean, codes) * (sparsity * abs(scale))


def _domain_terms(network: Network, codes: dict[str, Node], layer: int, settings: SynthesisSettings) -> Iterator[Node]:
    """The terms that tie one layer's source, projected and target codes together."""
    if settings.association_weight:
        error = scalar(regularisers.squared_distance, codes["projected"], codes["target"])
        size = scalar(_mean_square, network[f"decoder.{layer}.projector"])
        yield (error + size * settings.projector_penalty) * settings.association_weight
    samples = {name: pool(node) for name, node in codes.items()}
    if settings.normalisation_weight:
        samples = {name: _on_sphere(network, node, f"{name}.{layer}") for name, node in samples.items()}
    pair = (samples["projected"], samples["target"])
    channels = codes["target"].value.shape[3]
    if settings.normalisation_weight:
        yield scalar(regularisers.squared_distance, *pair) * (settings.normalisation_weight * channels)
    if settings.mmd_weight:
        bandwidths, weights = regularisers.choose_kernels(*(node.value for node in pair))
        yield (scalar(partial(regularisers.mmd, bandwidths=bandwidths, weights=weights), *pair) * settings.mmd_weight)
    if settings.laplacian_weight:
        for domain in ("source", "target"):
            yield scalar(regularisers.laplacian, samples[domain]) * (settings.laplacian_weight / channels)
    if settings.subspace_weight:
        rank = max(min(_SUBSPACE_RANK, channels // 2), 1)  # At full rank every angle would be zero.
        yield scalar(partial(regularisers.subspace_mismatch, rank=rank), *pair) * settings.subspace_weight


def loss(network: Network, sources: Array, targets: Array, weights: Array, settings: SynthesisSettings) -> Node:
    """The objective on one batch. Terms of weight zero cost nothing."""
    source = [Node(sources), *network.encode(Node(sources), "source")]
    projected = network.project(source[1:])
    lowest = network.target_codes(projected)
    made = network.expand(lowest, "target", 0)
    terms = [scalar(partial(image_error, real=targets, weights=weights), made)]
    if settings.structure_weight:
        terms.append(scalar(partial(structure_error, real=targets, weights=weights), made) * settings.structure_weight)
    if DOUBT in network.weights:
        surprise = partial(doubt_error, made=made.value, real=targets, weights=weights)
        terms.append(scalar(surprise, network.doubt(lowest)) * _DOUBT_WEIGHT)
    if settings.regularised:
        target = [Node(targets), *network.encode(Node(targets), "target")]
        share = 1 / len(projected)
        for layer in range(len(projected)):
            codes = {"source": source[layer + 1], "projected": projected[layer], "target": target[layer + 1]}
            terms += [term * share for term in _domain_terms(network, codes, layer, settings)]
            if settings.reconstruction_weight:
                for domain, chain in (("source", source), ("target", target)):
                    error = _coding_error(network, chain[layer], chain[layer + 1], domain, layer, settings.sparsity)
                    terms.append(error * (settings.reconstruction_weight * share))
    return reduce(add, terms)
