"""One run with no training: standard spaces, an atlas, a lesion, and change over time."""

import json
import os
import shutil

import nitransforms as nt
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from bids import BIDSLayout
from support import sparsebrain, validation_errors

from sparsebrain.bids_app.atlases import Atlas
from sparsebrain.interfaces import icbm
from sparsebrain.interfaces.images import read, read_mask, write
from sparsebrain.pipeline.metrics import correlation, dice
from sparsebrain.pipeline.volume import Volume, translation

MNI = "MNI152NLin2009aSym"
SHRINKAGE = 0.96


@pytest.fixture(scope="module")
def run(average_head, tmp_path_factory):
    """sub-1 shrinks between its sessions. sub-2 has only a T2w, with a lesion. sub-3 lacks the top of its head."""
    folder = tmp_path_factory.mktemp("spaces")
    root, out, home = folder / "bids", folder / "out", folder / "templates"

    def put(name, image):
        (anat := root.joinpath(*name.split("_")[: 1 + ("ses-" in name)], "anat")).mkdir(parents=True, exist_ok=True)
        write(anat / f"{name}.nii.gz", image)

    head = average_head.individual(np.random.default_rng(5))
    for label, scale in (("2", 1), ("10", SHRINKAGE ** (1 / 3))):
        image, _ = head.scan("T1w", 3.0, np.random.default_rng(int(label)))
        put(f"sub-1_ses-{label}_T1w", Volume(image.data, np.diag([scale] * 3 + [1]) @ image.affine))
    image, _ = head.scan("T2w", 4.0, np.random.default_rng(1))
    put("sub-2_T2w", image)
    lesion = np.linalg.norm(image.positions() - np.reshape([-25, -15, 25], (3, 1, 1, 1)), axis=0) < 12
    put("sub-2_label-lesion_roi", image.holding(lesion))
    put("sub-3_T1w", head.scan("T1w", 4.0, np.random.default_rng(1))[0].cropped(np.s_[0:, 0:, 0:34]))
    (root / "dataset_description.json").write_text('{"Name": "Spaces", "BIDSVersion": "1.10.0"}')

    (own := home / "tpl-Mine").mkdir(parents=True)
    template = icbm.t1w().resized(4.0)
    template = Volume(template.data * (template.data > 20), translation([30, 0, -20]) @ template.affine)
    write(own / "tpl-Mine_res-01_T1w.nii.gz", template)
    (own / "tpl-Mine_res-01_desc-brain_mask.nii.gz").touch()  # As TemplateFlow leaves what it has not fetched.
    brain = icbm.tissue_maps()[0]
    atlas = write(
        folder / f"tpl-{MNI}_atlas-Halves_dseg.nii.gz",
        brain.holding(brain.data * (1 + (icbm.t1w().positions()[2] > 0))),
    )
    atlas.with_name(atlas.name.replace("nii.gz", "tsv")).write_bytes(
        "\ufeffindex\tname\r\n1\tLower\r\n2\tUpper half\r\n".encode()
    )

    options = ["--models", "bundled", "--output-spaces", f"{MNI}:res-4", "Mine", "--atlas", atlas, "--longitudinal"]
    environment = os.environ | {"TEMPLATEFLOW_HOME": str(home)}
    sparsebrain(root, out, "participant", *options, "--preset", "quick", env=environment)
    sparsebrain(root, out, "group")
    return out


@pytest.fixture
def volumes(run):
    table = pd.read_csv(run / "group_volumes.tsv", sep="\t")
    assert list(table) == list(json.loads((run / "group_volumes.json").read_text()))
    return table.set_index(table.participant_id + table.session_id.fillna(""))


def output(run, session, ending):
    return next(run.glob(f"{session.replace('_', '/')}/anat/{session}_{ending}.nii.gz"))


def test_the_derivatives_validate_and_are_found_by_their_entities(run, tmp_path):
    assert validation_errors(run, tmp_path) == []
    layout = BIDSLayout(run, validate=False, is_derivative=True)
    query = {"subject": "2", "space": MNI, "extension": ".nii.gz"}
    assert len(layout.get(label="GM", desc="modulated", suffix="probseg", **query)) == 1
    assert len(layout.get(desc="total", suffix="jacobian", **query)) == 1
    assert len(layout.get(subject="1", desc="aseg", suffix="dseg", extension=".nii.gz")) == 2


@pytest.mark.parametrize(("session", "contrast"), [("sub-1_ses-10", "T1w"), ("sub-2", "T2w")])
@pytest.mark.parametrize("space", [MNI, "Mine"])
def test_other_tools_bring_a_brain_onto_the_template_and_back(run, tmp_path, session, contrast, space):
    template = next(run.glob(f"tpl-{space}/anat/*_desc-brain_mask.nii.gz"))
    mask, scan = output(run, session, "desc-brain_mask"), output(run, session, f"desc-preproc_{contrast}")
    forward = nt.DenseFieldTransform.from_filename(output(run, session, f"from-{contrast}_to-{space}_*xfm"), fmt="itk")
    ours = read(output(run, session, f"space-{space}_*desc-preproc_{contrast}")).data
    assert (
        correlation(nt.resampling.apply(forward, scan, template, order=1).get_fdata(), ours, read_mask(template))
        > 0.999
    )
    inverse = sitk.ReadImage(output(run, session, f"from-{space}_to-{contrast}_*xfm"), sitk.sitkVectorFloat64)
    moved = sitk.Resample(
        sitk.ReadImage(template, sitk.sitkFloat32), sitk.ReadImage(mask), sitk.DisplacementFieldTransform(inverse)
    )
    sitk.WriteImage(moved, tmp_path / "back.nii")
    assert dice(read_mask(tmp_path / "back.nii"), read_mask(mask)) > 0.9


def test_the_templates_stay_where_they_are(run):
    centre = icbm.t1w().centroid()
    for space, shift in ((MNI, 0), ("Mine", [30, 0, -20])):
        warped = read(output(run, "sub-2", f"space-{space}_*label-WM_probseg"))
        np.testing.assert_allclose(
            read(next(run.glob(f"tpl-{space}/anat/*T1w.nii.gz"))).centroid(), centre + shift, atol=1
        )
        np.testing.assert_allclose(warped.centroid(), icbm.tissue_maps()[2].centroid() + shift, atol=5)


@pytest.mark.parametrize("tissue", ["GM", "WM", "CSF"])
def test_modulated_maps_keep_the_tables_volumes(run, volumes, tissue):
    for session in ("sub-1_ses-2", "sub-2"):
        modulated = read(output(run, session, f"space-{MNI}_res-4_label-{tissue}_desc-modulated_probseg"))
        wanted = volumes[f"{tissue.lower()}_ml"][session.replace("_", "")]
        assert modulated.data.sum() * 64 / 1000 == pytest.approx(wanted, rel=0.005)


def test_a_lesion_is_its_own_column_and_no_tissue(run, volumes):
    row = volumes.loc["sub-2"]
    assert row.lesion_ml == pytest.approx(7.2, rel=0.15)
    assert row[["gm_ml", "wm_ml", "csf_ml", "lesion_ml"]].sum() == pytest.approx(row.tiv_ml, rel=1e-4)
    assert row.tiv_ml == pytest.approx(read_mask(output(run, "sub-2", "desc-brain_mask")).sum() * 0.064, rel=0.002)
    assert volumes.lesion_ml.drop("sub-2").isna().all()


def test_what_a_scan_does_not_cover_has_no_volume(volumes):
    whole, cut = volumes.loc["sub-1ses-2"], volumes.loc["sub-3"]
    assert whole.Halves_Lower_ml + whole.Halves_Upper_half_ml == pytest.approx(whole.tiv_ml, rel=0.15)
    assert cut[["tiv_ml", "left_cerebral_cortex_ml", "Halves_Upper_half_ml"]].isna().all()
    for column in ("Halves_Lower_ml", "left_cerebellar_cortex_ml"):
        assert cut[column] == pytest.approx(whole[column], rel=0.1)


def test_a_planted_atrophy_is_found_since_the_first_session(run, volumes):
    change = volumes.brain_change_percent
    assert change["sub-1ses-2"] == 0
    assert change["sub-1ses-10"] == pytest.approx(100 * (SHRINKAGE - 1), abs=0.4)
    assert change[["sub-2", "sub-3"]].isna().all()
    brain = read(run / "sub-1/anat/sub-1_space-subject_desc-template_T1w.nii.gz").data > 0.5
    before, after = (read(output(run, f"sub-1_ses-{label}", "space-subject_jacobian")).data[brain] for label in (2, 10))
    assert np.median(before * after) == pytest.approx(1, abs=0.02)  # The template lies midway.
    assert (abs(after / before - 1) > 0.2).mean() < 0.01


def test_the_group_page_names_and_links_each_point(run):
    page = (run / "group.html").read_text()
    assert '<a href="sub-1.html"><circle' in page
    assert "<title>sub-1 ses-10: " in page
    assert page.count('<td class="real">') == 4
    assert (
        f"--output-spaces {MNI}:res-4 Mine --preset quick --longitudinal --models bundled"
        in (run / "sub-1.html").read_text()
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output-spaces", "Absent"], "tpl-Absent is not there"),
        (["--output-spaces", "study", "--models", "bundled"], "has no template for the space study"),
        (["--output-spaces", "anat", "--atlas", "tpl-Other_atlas-A_dseg.nii"], "lies in Other, but the output spaces"),
        (["--atlas", "labels.nii"], "must name its space and itself"),
    ],
)
def test_a_missing_template_or_a_stray_atlas_is_refused_before_any_work(slices, monkeypatch, options, cause):
    shutil.rmtree(slices.out)
    monkeypatch.chdir(slices.folder)
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(slices.folder))
    write(slices.folder / "tpl-Other_atlas-A_dseg.nii", Volume(np.ones((2, 2, 2), int), np.eye(4)))
    assert cause in slices.run("participant", *options, code=2)
    assert not slices.out.exists()


def test_regions_with_one_name_get_their_numbers(tmp_path):
    path = write(tmp_path / "space-X_atlas-A_dseg.nii", Volume(np.arange(8).reshape(2, 2, 2) // 2, np.eye(4)))
    path.with_suffix(".tsv").write_text("index\tname\n1\tinsula\n2\tinsula\n")
    assert Atlas.load(path).columns == ["A_insula_1_ml", "A_insula_2_ml", "A_3_ml"]


def test_a_changed_session_outdates_the_maps_of_its_siblings_and_nothing_else(slices):
    slices.run("participant", "--longitudinal", "--participant-label", "3")
    assert "0 out of date" in slices.run("group")
    assert "up to date" in slices.run(
        "participant", "--longitudinal", "--participant-label", "3", "--session-label", "c"
    )
    slices.put("sub-3_ses-d_T2w", 2)
    assert "sub-3_ses-c: its subject's series of sessions has changed" in slices.run("group")
    assert "\tsynthesis\t" in "".join(line for line in slices.table().splitlines() if "ses-a+b" in line)
    slices.run("participant", "--longitudinal", "--participant-label", "3")
    slices.run("group")
    change = pd.read_csv(slices.out / "group_volumes.tsv", sep="\t").set_index("session_id").brain_change_percent
    assert abs(change["ses-d"]) < 0.1  # It is the first session's T2w again.


def test_sessions_that_share_no_contrast_get_maps_but_no_change(slices):
    slices.path("sub-3_ses-a+b_T2w.nii.gz").unlink()
    assert "share no contrast" in slices.run("participant", "--longitudinal", "--participant-label", "3")
    slices.run("group")
    assert slices.path("sub-3_ses-c_space-subject_jacobian.nii.gz", slices.out).exists()
    assert pd.read_csv(slices.out / "group_volumes.tsv", sep="\t").brain_change_percent.isna().all()
