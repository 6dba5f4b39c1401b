"""Each fused CPU form against its portable definition, which float64 selects; and every adjoint."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import assert_gradient

from sparsebrain.pipeline.primitives import interpolation, thresholds
from sparsebrain.pipeline.primitives.convolution import convolve, correlate, filter_gradient
from sparsebrain.pipeline.primitives.interpolation import sample, slope, splat
from sparsebrain.pipeline.primitives.products import matmul

sizes = st.integers(1, 40)


def both_forms(function, *arrays, **options):
    """The definition's result, having checked that the fused form gives it too and changes no input."""
    single = [array.astype(np.float32) for array in arrays]
    fused, defined = function(*single, **options), function(*arrays, **options)
    assert np.asarray(fused).dtype == np.float32
    np.testing.assert_allclose(fused, defined, atol=1e-3)
    for kept, array in zip(single, arrays, strict=True):
        np.testing.assert_array_equal(kept, array.astype(np.float32))
    return defined


@given(st.integers(1, 80), sizes, st.integers(1, 70), st.integers(1, 3))
def test_matmul_of_any_shape(rows, depth, columns, count):
    rng = np.random.default_rng(0)
    both_forms(matmul, rng.normal(size=(rows, depth)), rng.normal(size=(count, depth, columns)))


@given(
    st.integers(6, 19),
    st.integers(6, 19),
    st.integers(1, 12),
    sizes,
    st.integers(1, 5),
    st.integers(1, 5),
    st.booleans(),
)
def test_convolution_and_its_adjoints(height, width, channels, maps, tall, wide, wrap):
    rng = np.random.default_rng(0)
    images, codes = rng.normal(size=(2, height, width, channels)), rng.normal(size=(2, height, width, maps))
    filters = rng.normal(size=(tall, wide, channels, maps))
    product = (both_forms(correlate, images, filters, wrap=wrap) * codes).sum()
    assert (both_forms(convolve, codes, filters, wrap=wrap) * images).sum() == pytest.approx(product)
    if not wrap:
        assert (both_forms(filter_gradient, images, codes, size=(tall, wide)) * filters).sum() == pytest.approx(product)


def test_correlation_is_scipys(rng):
    image, taps = rng.normal(size=(9, 8)), rng.normal(size=(3, 5))
    ours = correlate(image[None, ..., None], taps[..., None, None])[0, ..., 0]
    np.testing.assert_allclose(ours, ndimage.correlate(image, taps, mode="constant"), atol=1e-12)


@given(st.tuples(*[st.integers(1, 6)] * 3), st.integers(1, 3))
def test_interpolation_and_its_adjoints(shape, channels):
    rng = np.random.default_rng(0)
    fields, points, weights = (
        rng.normal(size=(channels, *shape)),
        rng.uniform(-1, 6, (3, 30)),
        rng.normal(size=(channels, 30)),
    )
    values = both_forms(sample, fields, points)
    np.testing.assert_allclose(
        values[0], ndimage.map_coordinates(fields[0], points, order=1, mode="nearest"), atol=1e-12
    )
    assert (both_forms(splat, weights, points, shape=shape) * fields).sum() == pytest.approx((values * weights).sum())
    assert_gradient(
        lambda p: (sample(fields, p) * weights).sum(), points, both_forms(slope, fields, points, weights), rng
    )


def test_splat_gives_the_same_sums_on_any_number_of_cores(rng, monkeypatch):
    values, points = rng.standard_normal((4, 500), np.float32), 5 * rng.random((3, 500), np.float32)
    sums = []
    for cores in (1, 4, 6, 64):
        monkeypatch.setattr(interpolation, "get_num_threads", lambda cores=cores: cores)
        sums.append(splat(values, points, (5, 4, 6)))
    np.testing.assert_allclose(sums[0].sum((1, 2, 3)), values.sum(1), atol=1e-3)
    np.testing.assert_array_equal(sums, [sums[0]] * 4)


def test_points_that_are_not_finite_stay_inside_the_field():
    points = np.array([[np.inf, -np.inf, 1e30]] * 3, np.float32)
    np.testing.assert_array_equal(sample(np.ones((1, 3, 3, 3), np.float32), points), 1)


def test_thresholds(rng):
    rows, gradient = rng.normal(size=(2, 50, 7))
    scale, shift, tilt, offset = rng.normal(size=(4, 7))
    both_forms(thresholds.moments, rows)
    assert both_forms(thresholds.rectify, rows, scale, shift).min() == 0
    both_forms(thresholds.active_sums, gradient, rows, scale, shift)
    both_forms(thresholds.rectify_adjoint, gradient, rows, scale, shift, tilt, offset)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(0, 40), st.sampled_from([1, 37, 2100]))
def test_products_skip_only_what_is_zero(rows, depth, band, others):
    rng = np.random.default_rng(0)
    banded = np.tril(np.triu(rng.random((rows, depth), np.float32), 3 - band), band)
    dense = rng.random((depth, others), np.float32)
    np.testing.assert_allclose(matmul(banded, dense), banded @ dense, rtol=1e-4)
    np.testing.assert_allclose(matmul(dense.T, banded.T), (banded @ dense).T, rtol=1e-4)
