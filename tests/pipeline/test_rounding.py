import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import smooth_noise

from sparsebrain.pipeline.lddmm.folds import in_voxels, least_determinants, unfolded
from sparsebrain.pipeline.rounding import rounded_field, to_three_digits
from sparsebrain.pipeline.volume import Volume


@given(st.integers(0, 1000), st.floats(-20, 20))
def test_three_digits_are_kept_at_any_scale(seed, exponent):
    values = (np.random.default_rng(seed).standard_normal(100) * 10**exponent).astype(np.float32)
    np.testing.assert_allclose(to_three_digits(values), values, rtol=1 / 1000)


@given(st.integers(0, 1000), st.sampled_from([0.5, 1.0, 3.0]))
def test_rounding_a_field_folds_nothing(seed, mm):
    moves = 1.2 * mm * smooth_noise((3, 16, 16, 16), 3, np.random.default_rng(seed)).astype(np.float32)
    field = unfolded(Volume(moves, np.diag([mm, mm, mm, 1])))
    rounded = rounded_field(field)
    assert 0 < abs(rounded.data - field.data).max() <= min(mm, 1) / 64
    assert least_determinants(in_voxels(rounded)).min() > 0
