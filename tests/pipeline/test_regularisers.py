from functools import partial

import numpy as np
import pytest
from support import assert_gradient

from sparsebrain.pipeline.transcscn import objective, regularisers

KERNELS = {"bandwidths": np.array([2.0, 8.0]), "weights": np.array([0.25, 0.75])}


@pytest.mark.parametrize(
    ("term", "count"),
    [
        (regularisers.squared_distance, 2),
        (partial(regularisers.mmd, **KERNELS), 2),
        (regularisers.laplacian, 1),
        (regularisers.subspace_mismatch, 2),
    ],
)
def test_gradients(rng, term, count):
    codes = rng.normal(size=(count, 20, 8))
    assert_gradient(lambda z: term(*z)[0], codes, np.array(term(*codes)[1]), rng)


@pytest.mark.parametrize("term", [objective.image_error, objective.structure_error])
def test_image_terms(rng, term):
    made, real, weights = rng.random((3, 2, 9, 9, 2))
    assert term(real, real, weights)[0] == pytest.approx(0, abs=1e-12)
    assert_gradient(lambda image: term(image, real, weights)[0], made, term(made, real, weights)[1][0], rng)


def test_normalisation_puts_codes_on_the_sphere(rng):
    points, _ = regularisers.to_sphere(np.array([[3.0, 0], [0, 0], [0, 50]]), 5)
    np.testing.assert_allclose(points, [[0.6, 0, 0.8], [0, 0, 1], [0, 0.999, (1 - 0.999**2) ** 0.5]])
    codes, weights = rng.normal(size=(30, 4)), rng.normal(size=(30, 5))
    gradient = regularisers.to_sphere(codes, 2)[1](weights)
    assert_gradient(lambda z: (regularisers.to_sphere(z, 2)[0] * weights).sum(), codes, gradient, rng)


def test_association_and_mmd_of_two_points():
    first, second = np.array([[0.0, 0]]), np.array([[2.0, 0]])
    assert regularisers.squared_distance(first, second)[0] == 2
    assert regularisers.mmd(first, second, **KERNELS)[0] == pytest.approx(2 - 0.5 * np.exp(-2) - 1.5 * np.exp(-0.5))
    assert regularisers.mmd(first, first, **KERNELS)[0] == 0


def test_kernel_weights_favour_the_scale_at_which_the_samples_differ(rng):
    plain = rng.normal(size=(200, 1))
    clumped = rng.choice([-1.0, 1.0], (200, 1))  # The same mean and variance, so only narrow kernels can tell.
    narrow, wide = (regularisers.choose_kernels(plain, other)[1] for other in (clumped, plain + 1))
    assert narrow.sum() == pytest.approx(1)
    assert narrow.min() >= 0
    assert narrow @ np.arange(5) < wide @ np.arange(5)


def test_laplacian_of_a_chain():
    # The nearest neighbours join 0-1 and 1-3, of squared lengths 1 and 4.
    assert regularisers.laplacian(np.array([[0.0], [1], [3]]), neighbours=1)[0] == pytest.approx(5 / 3)


def test_subspace_mismatch_of_exchanged_axes():
    # The second's leading direction lies in the first's plane, along the first's lesser axis.
    first = np.diag([3.0, 2, 0, 0])
    second = np.array([[0, 3, 0, 0], [1.6, 0, 1.2, 0]])
    assert regularisers.subspace_mismatch(first, second, rank=2)[0] == pytest.approx(4)
    assert regularisers.subspace_mismatch(first, second[::-1] * [[2], [1]], rank=2)[0] == pytest.approx(0)
