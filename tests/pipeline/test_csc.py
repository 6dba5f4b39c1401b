import numpy as np
import pytest

from sparsebrain.pipeline.csc import learn_filters, ridge, sparse_code
from sparsebrain.pipeline.csc.learning import unit_norm
from sparsebrain.pipeline.primitives.convolution import convolve, correlate


def planted(rng, channels, size=5, count=4):
    filters = unit_norm(rng.standard_normal((size, size, channels, count), np.float32))
    codes = ((rng.random((4, 32, 30, count)) < 0.01) * rng.uniform(1, 2, (4, 32, 30, count))).astype(np.float32)
    return convolve(codes, filters, wrap=True), filters, codes


@pytest.mark.parametrize("non_negative", [False, True])
@pytest.mark.parametrize(("channels", "size"), [(1, 5), (1, 4), (3, 4), (9, 1)])
def test_codes_meet_the_optimality_conditions(rng, channels, size, non_negative):
    images, filters, _ = planted(rng, channels, size)
    images = images + 0.05 * rng.standard_normal(images.shape, np.float32)
    codes = sparse_code(images, filters, 0.1, non_negative=non_negative, tolerance=0, max_iterations=300).codes
    pull = correlate(images - convolve(codes, filters, wrap=True), filters, wrap=True)
    assert codes.dtype == np.float32
    np.testing.assert_allclose(pull[codes != 0], 0.1 * np.sign(codes[codes != 0]), atol=1e-3)
    assert (pull if non_negative else abs(pull)).max() < 0.101
    assert (codes.min() == 0) == non_negative


def test_a_planted_code_is_recovered(rng):
    images, filters, codes = planted(rng, 1)
    np.testing.assert_allclose(sparse_code(images, filters, 0.005, tolerance=1e-7).codes, codes, atol=0.05)


@pytest.mark.parametrize("channels", [1, 3])
def test_planted_filters_are_recovered(rng, channels):
    images, filters, _ = planted(rng, channels)
    learned = learn_filters(images, filters + 0.7 * unit_norm(rng.standard_normal(filters.shape)), 0.1, rounds=40)
    assert (learned.filters * filters).sum((0, 1, 2)).min() > 0.99
    np.testing.assert_allclose(np.square(learned.filters).sum((0, 1, 2)), 1, atol=1e-5)
    assert learned.objective[-1] < learned.objective[0]


def test_the_projector_zeroes_its_gradient(rng):
    inputs, outputs = rng.normal(size=(30, 5)), rng.normal(size=(30, 4))
    projector = ridge(inputs, outputs, 0.15)
    np.testing.assert_allclose(inputs.T @ (outputs - inputs @ projector), 0.15 * projector, atol=1e-10)
