"""The terms of TransCSCN section 4 that compare two domains' codes.

Codes come as one sample in each row. A term returns its value, and its gradient for each argument.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls

from ..backend import Array, array_module, like, to_numpy

type Term = tuple[Array, list[Array]]

_JUST_UNDER_ONE = 0.999
_BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


def to_sphere(codes: Array, radius: float) -> tuple[Array, Callable[[Array], Array]]:
    """Global normalisation, and its adjoint: codes / ``radius``, with √(1 − ‖·‖²) as an extra channel.

    Codes beyond the radius, as in a scan brighter than any in training, are drawn back just inside it.
    """
    xp = array_module(codes)
    lengths = xp.sqrt((codes * codes).sum(-1, keepdims=True))
    divisor = xp.maximum(lengths / _JUST_UNDER_ONE, radius)
    scaled = codes / divisor
    height = xp.sqrt(1 - (lengths / divisor) ** 2)

    def adjoint(gradient: Array) -> Array:
        inner = gradient[..., :-1] - gradient[..., -1:] * scaled / height
        radial = (inner * scaled).sum(-1, keepdims=True) * scaled / _JUST_UNDER_ONE**2
        return (inner - radial * (lengths > _JUST_UNDER_ONE * radius)) / divisor

    return xp.concatenate([scaled, height], axis=-1), adjoint


def squared_distance(first: Array, second: Array) -> Term:
    """The mean of (first − second)²: the association of projected source codes with target codes."""
    difference = first - second
    gradient = difference * (2 / difference.size)
    return (difference * difference).mean(), [gradient, -gradient]


def _pairwise(samples: Array) -> Array:
    lengths = (samples * samples).sum(1)
    return (lengths[:, None] + lengths - 2 * samples @ samples.T).clip(0, None)


def _pairwise_adjoint(samples: Array, weights: Array) -> Array:
    """The gradient of Σ weights · `_pairwise`, for symmetric weights."""
    return 4 * (weights.sum(1)[:, None] * samples - weights @ samples)


def _signs(first: Array, second: Array) -> Array:
    return like(np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)]), first)


def choose_kernels(first: Array, second: Array) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian bandwidths around the median squared distance, and their weights β.

    The weights maximise the two-sample test's power, MMD over its deviation. That is the direction of
    the non-negative minimiser of ½βᵀQβ − βᵀd, for the kernels' discrepancies d and their covariance Q.
    """
    first = to_numpy(first).astype(float)
    second = to_numpy(second).astype(float)
    distances = _pairwise(np.concatenate([first, second]))
    signs = _signs(first, second)
    bandwidths = (np.median(distances[np.triu_indices_from(distances, 1)]) + 1e-12) * np.array(_BANDWIDTHS)
    witness = np.exp(-distances / bandwidths[:, None, None]) @ signs
    covariance = sum(np.cov(part) / part.shape[1] for part in np.split(witness, [len(first)], axis=1))
    root = np.linalg.cholesky(covariance + (1e-2 * np.trace(covariance) + 1e-12) * np.eye(len(bandwidths)))
    weights = nnls(root.T, np.linalg.solve(root, witness @ signs))[0] + 1e-12
    return bandwidths, weights / weights.sum()


def mmd(first: Array, second: Array, bandwidths: np.ndarray, weights: np.ndarray) -> Term:
    """The squared maximum mean discrepancy under Σ βᵤ exp(−distance² / bandwidthᵤ) (Eq. 2 and 3)."""
    xp = array_module(first)
    samples = xp.concatenate([first, second])
    signs = _signs(first, second)
    widths, shares = (like(values, first)[:, None, None] for values in (bandwidths, weights))
    kernels = shares * xp.exp(-_pairwise(samples) / widths) * xp.outer(signs, signs)
    gradient = _pairwise_adjoint(samples, -(kernels / widths).sum(0))
    return kernels.sum(), [gradient[: len(first)], gradient[len(first) :]]


def laplacian(samples: Array, neighbours: int = 4) -> Term:
    """tr(Z L Zᵀ) for each sample, on the graph that joins each to its nearest neighbours (Eq. 4)."""
    xp = array_module(samples)
    distances, rows = _pairwise(samples), xp.arange(len(samples))
    nearest = xp.argsort(distances, axis=1)[:, 1 : neighbours + 1]
    graph = xp.zeros_like(distances)
    graph[rows[:, None], nearest] = 1
    graph = xp.maximum(graph, graph.T) / (2 * len(samples))
    return (graph * distances).sum(), [_pairwise_adjoint(samples, graph)]


def _singular_vectors(matrix: Array, rank: int) -> tuple[Array, Callable[[Array], Array]]:
    """The leading right singular vectors, and the adjoint of taking them."""
    values, vectors = array_module(matrix).linalg.eigh(matrix.T @ matrix)
    gaps = values[-rank:] - values[:, None]
    inverse_gaps = gaps / (gaps * gaps + (1e-6 * values[-1]) ** 2 + 1e-20)

    def adjoint(gradient: Array) -> Array:
        half = vectors @ (inverse_gaps * (vectors.T @ gradient)) @ vectors[:, -rank:].T
        return matrix @ (half + half.T)

    return vectors[:, -rank:], adjoint


def subspace_mismatch(first: Array, second: Array, rank: int = 3) -> Term:
    """‖|Aˣ| − |Aʸ|‖², where Uˣᵀ Uʸ = Aˣ cos(Θ) Aʸᵀ for the codes' leading singular vectors U (Eq. 5)."""
    xp = array_module(first)
    (basis_x, to_first), (basis_y, to_second) = (_singular_vectors(z.astype(float), rank) for z in (first, second))
    cosines = basis_x.T @ basis_y
    left, from_left = _singular_vectors(cosines.T, rank)
    right, from_right = _singular_vectors(cosines, rank)
    mismatch = abs(left) - abs(right)
    slope = from_left(2 * mismatch * xp.sign(left)).T - from_right(2 * mismatch * xp.sign(right))
    gradients = to_first(basis_y @ slope.T), to_second(basis_x @ slope)
    return (mismatch * mismatch).sum().astype(first.dtype), [g.astype(first.dtype) for g in gradients]
