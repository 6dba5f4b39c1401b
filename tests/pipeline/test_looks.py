import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from support import phantom

from sparsebrain.pipeline.contrasts import CONTRASTS
from sparsebrain.pipeline.looks import (
    FOREIGN,
    STANDARD,
    foreignness,
    measure_looks,
    settled,
    standardised,
    typical,
    with_looks,
)

levels = st.fixed_dictionaries({name: st.floats(1e-3, 1e4) for name in ("GM", "WM", "CSF")})


def scanned(seed, fluid=300, noise=15):
    """The looks of a T1w scan of three tissues, whose grey and white matter are at 800 and 1,000."""
    rng = np.random.default_rng(seed)
    pattern = phantom((48, 48, 32), rng)
    labels = np.digitize(pattern.data, [0.6, 0.8, 1.15])
    tissues = np.stack([labels == label for label in (2, 3, 1)]).astype(np.float32)
    image = gaussian_filter(np.array([0, fluid, 800, 1000.0])[labels], 0.3) + rng.normal(0, noise, labels.shape)
    return measure_looks(pattern.holding((image * (labels > 0)).astype(np.float32)), tissues, "T1w")


@given(levels, st.sampled_from(CONTRASTS))
def test_any_levels_give_a_rising_curve_that_can_be_undone(looks, contrast):
    data = np.linspace(0, 2 * (looks["GM"] + looks["WM"]), 200, dtype=np.float32)
    standard = standardised(data, looks, contrast)
    assert standard[0] == 0
    assert (np.diff(standard) > 0).all()
    np.testing.assert_allclose(with_looks(standard, looks, contrast), data, rtol=1e-4)


@pytest.mark.parametrize("fluid", [120, 400])
def test_tissues_are_found_and_taken_to_their_standard_levels(fluid):
    looks = scanned(0, fluid)
    assert [looks[name] for name in ("CSF", "GM", "WM")] == pytest.approx([fluid, 800, 1000], abs=15)
    found = standardised(np.array([fluid, 800, 1000]), looks, "T1w")
    assert found == pytest.approx(list(STANDARD["T1w"].values()), abs=0.03)


def test_another_scanner_is_foreign_and_another_person_is_not():
    known = [scanned(seed) for seed in range(4)]
    assert foreignness(scanned(9), known, "T1w") < FOREIGN
    assert foreignness(scanned(9, fluid=150), known, "T1w") > FOREIGN
    assert foreignness(scanned(9, noise=150), known, "T1w") > FOREIGN


def test_a_flair_scan_takes_the_levels_of_its_own_scanner_in_its_own_unit():
    texture = scanned(0)
    known = [texture | {"GM": 110, "WM": 90, "CSF": 20}] * 3 + [texture | {"GM": 90, "WM": 110, "CSF": 80}] * 9
    own = texture | {"GM": 1070, "WM": 930, "CSF": 220}
    assert settled(own, known, "FLAIR") == pytest.approx({"GM": 1100, "WM": 900, "CSF": 200})
    assert settled(own, known[3:], "FLAIR") == pytest.approx({"GM": 1070, "WM": 930, "CSF": 220})
    assert settled(own, known, "T2w") == own


def test_typical_levels_do_not_depend_on_each_scans_unit():
    scans = [{"GM": 4 * unit, "WM": 6 * unit, "CSF": fluid * unit} for unit, fluid in ((1, 3), (10, 1), (1000, 2))]
    assert typical(scans) == pytest.approx({"GM": 40, "WM": 60, "CSF": 20})
