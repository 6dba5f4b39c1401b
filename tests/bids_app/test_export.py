"""The study with its gaps filled, as raw BIDS."""

import json

from niworkflows.utils.bids import collect_data
from support import sparsebrain, validation_errors


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.glob("sub-*/**/*.*")}


def test_other_apps_read_the_export(study, derivatives, tmp_path):
    sparsebrain(study, derivatives, "group", "--export", folder := tmp_path / "filled")
    raw, exported = files(study), files(folder)
    assert raw.items() <= exported.items()
    assert exported.keys() - raw.keys() == {f"sub-06/anat/sub-06_rec-synth_T1w.{end}" for end in ("json", "nii.gz")}
    assert json.loads(exported["sub-06/anat/sub-06_rec-synth_T1w.json"])["Synthetic"] is True
    assert validation_errors(folder, tmp_path) == []
    for subject in ("05", "06"):
        assert len(collect_data(str(folder), subject, bids_validate=False)[0]["t1w"]) == 1


def test_a_second_export_follows_the_study_and_loses_nothing(slices):
    folder, filled = slices.folder / "filled", "sub-3/ses-c/anat/sub-3_ses-c_rec-synth_T1w.nii.gz"
    slices.run("group", "--export", folder)
    assert filled in files(folder)
    (folder / "sub-1" / "notes.txt").write_text("mine")
    slices.path("sub-3_ses-c_T2w.nii.gz").write_bytes(b"damaged")
    slices.run("participant", code=1)
    slices.run("group", "--export", folder)
    assert files(folder) == files(slices.root) | {"sub-1/notes.txt": b"mine"}

    (edited := folder / "sub-1/anat/sub-1_T1w.nii.gz").write_text("edited")
    assert "is not as sparsebrain wrote it" in slices.run("group", "--export", folder, code=2)
    assert edited.read_text() == "edited"


def test_an_export_goes_into_no_other_folder(slices):
    assert "must lie apart" in slices.run("group", "--export", slices.root / "filled", code=2)
    (other := slices.folder / "other").mkdir()
    (other / "README").touch()
    assert "is not empty" in slices.run("group", "--export", other, code=2)
