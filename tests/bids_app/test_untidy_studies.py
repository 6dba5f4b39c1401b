"""One run over many kinds of untidy copy of the same subject, with models from another study."""

import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import uniform_filter
from support import QUICKLY, sparsebrain

from sparsebrain.interfaces.images import read, read_mask
from sparsebrain.interfaces.models import Model
from sparsebrain.pipeline.metrics import correlation, dice

FAILING = {"truncated": "cannot be read", "absent": "datalad get", "emptymask": "mask is empty"}


def save(root, subject, image, ending="T1w.nii.gz"):
    (folder := root / f"sub-{subject}" / "anat").mkdir(parents=True, exist_ok=True)
    image.to_filename(path := folder / f"sub-{subject}_{ending}")
    return path


@pytest.fixture(scope="module")
def untidy(study, derivatives, tmp_path_factory):
    root, masks, out = (tmp_path_factory.mktemp(name) for name in ("untidy", "masks", "out"))
    shutil.copy(study / "dataset_description.json", root)
    scan, truth = (
        nib.load(study / path)
        for path in ("sub-05/anat/sub-05_T1w.nii.gz", "derivatives/truth/sub-05/anat/sub-05_desc-T1w_dseg.nii.gz")
    )
    data, brain = scan.get_fdata(dtype="f"), truth.get_fdata() > 0

    def holding(values):
        return nib.Nifti1Image(values.astype("f"), scan.affine)

    marked = data.copy()
    marked[10:14, 24:28, 24:28] = 0.3 * data[brain].mean()  # A cyst, on the left.
    flawed = np.where(data < 0.08 * data[brain].mean(), -data, data)
    flawed[0], flawed[:, -6:, :12] = np.nan, 0
    save(root, "marked", holding(marked))
    save(root, "sagittal", holding(marked / 4096).as_reoriented([[2, -1], [0, -1], [1, 1]]), "acq-sag_run-1_T1w.nii")
    save(root, "defaced", holding(flawed))
    save(root, "stripped", holding(data * brain))
    save(root, "misnamed", nib.load(study / "sub-05/anat/sub-05_T2w.nii.gz"))
    for subject, mask in (("ownmask", brain), ("emptymask", 0 * brain)):
        save(root, subject, scan)
        save(masks, subject, holding(mask).as_reoriented([[0, -1], [1, 1], [2, 1]]), "desc-brain_mask.nii.gz")
    save(root, "lesion", holding(marked))
    save(root, "lesion", holding(marked != data), "label-lesion_roi.nii.gz")
    path = save(root, "truncated", scan)
    path.write_bytes(path.read_bytes()[:5000])
    save(root, "absent", scan).unlink()
    (root / "sub-absent/anat/sub-absent_T1w.nii.gz").symlink_to("annex/absent")

    options = ["--models", derivatives / "models", "--derivatives", masks, *QUICKLY]
    said = sparsebrain(root, out, "participant", *options, code=1)
    sparsebrain(root, out, "group")
    return out, said, brain


def output(untidy, subject, ending):
    return next(untidy[0].glob(f"sub-{subject}/anat/*_{ending}.nii.gz"))


def test_storage_and_scale_change_no_output(untidy):
    plain = sorted(untidy[0].glob("sub-marked/anat/*.nii.gz"))
    assert len(plain) == 28
    for path in plain:
        other = untidy[0] / "sub-sagittal/anat" / path.name.replace("sub-marked", "sub-sagittal_acq-sag_run-1")
        first, second = read(path, channels=True), read(other, channels=True)
        assert first.same_grid(second)
        is_equal = np.array_equal(first.data, second.data)  # A constant mask has no correlation.
        assert is_equal or np.corrcoef(first.data.ravel(), second.data.ravel())[0, 1] > 0.999, path.name


@pytest.mark.parametrize(
    "ending",
    ["desc-preproc_T1w", "desc-synthFromT1w_T2w", "label-CSF_desc-T1w_probseg", "space-study_desc-preproc_T1w"],
)
def test_a_marker_stays_on_its_side(untidy, derivatives, ending):
    marked, usual = read(output(untidy, "sagittal", ending)), read(derivatives / f"sub-05/anat/sub-05_{ending}.nii.gz")
    change = uniform_filter(abs(marked.data / marked.data.mean() - usual.data / usual.data.mean()), 5)
    assert -60 < marked.positions()[0].flat[change.argmax()] < -25


@pytest.mark.parametrize("subject", ["defaced", "stripped", "ownmask"])
def test_flawed_stripped_and_masked_scans_give_the_usual_image(untidy, derivatives, subject):
    usual, brain = read(derivatives / "sub-05/anat/sub-05_desc-synthFromT1w_T2w.nii.gz").data, untidy[2]
    made, mask = (
        read(output(untidy, subject, "desc-synthFromT1w_T2w")).data,
        read_mask(output(untidy, subject, "desc-T1w_mask")),
    )
    assert correlation(made, usual, brain) > 0.9
    assert dice(mask, brain) > (0.93 if subject == "defaced" else 0.9999)
    assert made[~mask].any() == (subject != "stripped")


def test_a_lesion_mask_beside_the_scan_is_used(untidy):
    masked, unmasked = (read_mask(output(untidy, s, "space-study_desc-valid_mask")) for s in ("lesion", "marked"))
    left_out = read(output(untidy, "lesion", "space-study_jacobian")).holding(unmasked & ~masked)
    assert 30 < left_out.data.sum() < 150
    assert -60 < left_out.centroid()[0] < -25


def test_a_misnamed_scan_is_flagged_everywhere(untidy):
    out, said, _ = untidy
    table = pd.read_csv(out / "group_metrics.tsv", sep="\t").set_index("participant_id")
    texts = [
        said,
        (out / "sub-misnamed.html").read_text(),
        (out / "group.html").read_text(),
        *table.notes[["sub-misnamed"]],
    ]
    assert all("sub-misnamed_T1w.nii.gz: it does not look like T1w" in text for text in texts)
    assert set(table.status[["sub-misnamed"]]) == {"failed"}
    assert not list(out.glob("sub-misnamed/anat/*_jacobian.nii.gz"))
    assert set(table.status[["sub-marked", "sub-stripped"]]) == {"ok"}


@pytest.mark.parametrize("subject", FAILING)
def test_a_bad_scan_is_named_once_and_leaves_no_image(untidy, subject):
    out, said, _ = untidy
    assert len([line for line in said.splitlines() if f"sub-{subject}_" in line and FAILING[subject] in line]) == 1
    assert not list(out.glob(f"sub-{subject}/anat/*"))
    assert FAILING[subject] in (out / f"sub-{subject}.html").read_text()


def test_single_slices_train_past_a_bad_file_with_one_command(study, tmp_path):
    root, out = tmp_path / "slices", tmp_path / "out"
    for subject in ("01", "02", "03", "04"):
        truth = nib.load(study / f"derivatives/truth/sub-{subject}/anat/sub-{subject}_desc-T1w_dseg.nii.gz")
        scan = nib.load(study / f"sub-{subject}/anat/sub-{subject}_T1w.nii.gz")
        path = save(
            root, subject, nib.Nifti1Image(scan.get_fdata() * (truth.get_fdata() > 0), scan.affine).slicer[:, :, 25:26]
        )
    path.write_bytes(b"")
    said = sparsebrain(
        root, out, "participant", "--skip-bids-validation", "--config", study.parent / "tiny.toml", code=1
    )
    assert "training goes on without sub-04" in said
    assert "too few to learn deformations from" in said
    assert "register T1w (optimize): done" in said
    assert Model.load(out / "models/template/model.json").about["subjects"]["training"] == ["01", "02", "03"]
    assert nib.load(out / "sub-01/anat/sub-01_from-study_to-T1w_mode-image_xfm.nii.gz").shape == (
        *scan.shape[:2],
        1,
        1,
        2,
    )
