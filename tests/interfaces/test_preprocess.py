"""Scans as scanners and converters leave them, and one mask for a session."""

import nibabel as nib
import numpy as np
import pytest

from sparsebrain.bids_app.layout import Study, read_session
from sparsebrain.interfaces.images import read, read_mask, write
from sparsebrain.interfaces.preprocess import Conform, ExtractBrain, LocateBrain
from sparsebrain.pipeline.anatomy import survey
from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.volume import translation


@pytest.fixture
def scan(average_head, rng):
    return average_head.scan("T1w", 4.0, rng)


def test_integers_that_overflowed_are_restored(scan, tmp_path):
    values = (scan[0].data * 2**15 / np.percentile(scan[0].data, 97)).astype(np.int32)
    nib.Nifti1Image(values.astype(np.int16), scan[0].affine).to_filename(tmp_path / "scan.nii")
    outputs = Conform(in_file=tmp_path / "scan.nii").run(tmp_path).outputs
    np.testing.assert_array_equal(read(outputs.out_file).data, values)
    assert "overflowed" in outputs.warnings[0]


def test_unit1_is_the_t1w_of_a_session_with_none(scan, tmp_path):
    (anat := tmp_path / "sub-1" / "anat").mkdir(parents=True)
    uniform = scan[0].data / scan[0].data.max()
    path = write(anat / "sub-1_UNIT1.nii.gz", scan[0].holding(uniform - 0.5))
    assert read_session(tmp_path, "1", None, [], Study()).scans["T1w"].path == path
    np.testing.assert_allclose(read(Conform(in_file=path).run(tmp_path).outputs.out_file).data, uniform, atol=1e-3)
    other = write(anat / "sub-1_acq-fast_T1w.nii.gz", scan[0])
    assert read_session(tmp_path, "1", None, [], Study()).scans["T1w"].path == other


def test_a_scan_gets_the_sessions_mask_and_its_own_where_the_reference_is_cut(scan, tmp_path):
    image, truth = scan
    own = truth.data > 0
    shared = truth.holding(truth.data == 2).cropped(np.s_[0:, 0:, 0:30])
    outputs = ExtractBrain(
        in_file=write(tmp_path / "scan.nii", image),
        region_file=write(tmp_path / "own.nii", image.holding(2 * own)),
        session_mask=write(tmp_path / "shared.nii", shared),
        matrix=translation([4, 0, 0]).tolist(),
    ).run(tmp_path)
    mask = read_mask(outputs.outputs.mask_file)
    np.testing.assert_array_equal(mask[1:, :, :30], shared.data[:-1])
    np.testing.assert_array_equal(mask[:, :, 30:], own[:, :, 30:])


def test_a_given_mask_places_a_brain_that_the_survey_does_not_know(scan, tmp_path, monkeypatch):
    image, truth = scan
    inputs = {"in_file": write(tmp_path / "scan.nii", image), "contrast": "T1w"}
    usual = np.array(LocateBrain(**inputs).run(tmp_path).outputs.pose)
    monkeypatch.setattr(survey, "_WORST_MM", 0)
    with pytest.raises(InputError, match="no head could be found"):
        LocateBrain(**inputs).run(tmp_path)
    outputs = LocateBrain(mask_file=write(tmp_path / "mask.nii", truth), **inputs).run(tmp_path).outputs
    np.testing.assert_array_equal(read_mask(outputs.brain_file), truth.data > 0)
    assert np.linalg.norm((outputs.pose - usual) @ [0, -20, 10, 1]) < 8
