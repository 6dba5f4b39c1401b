"""What a user sees when scans, models and outputs change between runs."""

import json
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from slice_study import SliceStudy
from support import sparsebrain

from sparsebrain.bids_app import visit, workspace
from sparsebrain.bids_app.parser import parse_options
from sparsebrain.bids_app.records import load_records


def times(study, pattern):
    return {path.name: path.stat().st_mtime_ns for path in study.out.glob(pattern)}


def test_a_moved_study_is_up_to_date_and_says_what_comes_next(slices):
    before = times(slices, "sub-*/**/*.*")
    said = slices.run("participant")
    assert "[4/4] sub-3_ses-c" in said
    assert "0 made, 4 with nothing to do, 0 failed" in said
    assert f"Next: sparsebrain {slices.root} {slices.out} group" in said
    assert times(slices, "sub-*/**/*.*") == before


def test_a_plus_in_a_label_hides_no_picture(finished_slices):
    assert (finished_slices.out / "sub-3.html").read_text().count('src="sub-3/figures/sub-3_ses-a+b_') == 14


def test_a_replaced_scan_takes_its_results_along_and_no_others(slices):
    before = times(slices, "sub-1/anat/*_desc-T1w_*")
    slices.put("sub-1_T2w", 99)
    assert "Out of date: sub-1: its T2w scan has changed" in slices.run("group")
    assert "sub-1\tn/a\toutdated" in slices.table()
    assert "synthetic" in [row.get("method") for row in load_records(slices.out, "1")[0].scores]
    assert not any(line.startswith("sub-1") and "synthetic" in line for line in slices.table().splitlines())
    slices.run("participant", "--register", "T1w")
    assert not list(slices.out.glob("sub-1/anat/*synthFrom*"))
    assert times(slices, "sub-1/anat/*_desc-T1w_*") == before


def test_a_scan_replaced_during_a_run_is_redone(slices, monkeypatch):
    slices.put("sub-1_T1w", 98)
    commit = visit.Visit.commit
    with monkeypatch.context() as patch:
        patch.setattr(visit.Visit, "commit", lambda *given: (slices.put("sub-1_T1w", 99), commit(*given)))
        slices.run("participant")
    assert "1 made" in slices.run("participant")


def test_maps_to_a_template_that_is_gone_are_in_no_table(slices):
    slices.run("train", "--register", "T1w", "--overwrite")
    slices.run("participant", "--participant-label", "1")
    assert "3 out of date" in slices.run("group")
    assert [line[:5] for line in slices.table().splitlines() if "\tregistration\t" in line] == ["sub-1"]
    assert "is out of date: the model template has changed" in (slices.out / "group.html").read_text()


@pytest.mark.parametrize("with_outputs", [False, True])
def test_a_withdrawn_subject_is_nowhere(slices, with_outputs):
    slices.put("sub-3_ses-c_T2w", 99)
    slices.run("participant")
    for root in (slices.root, slices.out)[: 1 + with_outputs]:
        shutil.rmtree(root / "sub-3")
    slices.run("group")
    assert not list(slices.out.rglob("sub-3*"))
    assert "sub-3" not in slices.table() + (slices.out / "group.html").read_text()


@pytest.mark.parametrize("level", ["participant", "group"])
def test_a_withdrawal_waits_for_the_job_that_has_the_subject(slices, level, monkeypatch):
    shutil.rmtree(slices.root / "sub-3")
    other_job, present_while_waiting = ExitStack(), []
    other_job.enter_context(workspace.locked(parse_options([str(slices.root), str(slices.out), level]), ["sub-3"]))

    def end_the_other_job(message, name):
        present_while_waiting.append((slices.out / name).exists())
        other_job.close()

    monkeypatch.setattr(workspace, "log", SimpleNamespace(info=end_the_other_job))
    with other_job:
        slices.run(level)
    assert present_while_waiting == [True]
    assert not (slices.out / "sub-3").exists()


@pytest.mark.parametrize(
    "name", ["sub-1/anat/sub-1_desc-T1w_mask.nii.gz", "sub-1/anat/sub-1_space-study_jacobian.json"]
)
def test_an_edited_file_is_never_lost(slices, name):
    (path := slices.out / name).write_bytes(b"corrected")
    assert f"{name}: is not as sparsebrain wrote it" in slices.run("participant")
    slices.put("sub-1_T1w", 99)
    assert f"Failed: {name}: is not as sparsebrain wrote it" in slices.run("participant", code=1)
    shutil.rmtree(slices.root / "sub-1")
    slices.run("group")
    assert path.read_bytes() == b"corrected"


def test_study_level_files_of_others_are_kept(slices):
    description = slices.out / "dataset_description.json"
    description.write_text(credited := json.dumps(json.loads(description.read_text()) | {"Authors": ["Me"]}))
    (slices.out / "group_metrics.tsv").write_text("my own table")
    slices.run("participant")
    assert "Failed: group_metrics.tsv: is not as sparsebrain wrote it" in slices.run("group", code=1)
    assert (description.read_text(), slices.table()) == (credited, "my own table")


def test_another_data_set_is_refused_and_is_unseen_to_these_models(finished_slices, slices, tmp_path):
    other = SliceStudy(tmp_path / "other")
    other.put("sub-1_T1w", 77)
    assert "holds the results of another data set" in other.run("participant", out=slices.out, code=2)
    other.run("participant", "--models", slices.out / "models")
    [record] = load_records(other.out)
    assert {row["split"] for row in record.scores} == {"test"}
    assert "borrowed from another study" in record.methods
    assert slices.files() == finished_slices.files()


def test_a_training_subject_is_known_in_another_folder_and_under_another_label(slices):
    slices.path("sub-7_T1w.nii.gz").parent.mkdir(parents=True)
    shutil.copy(slices.path("sub-1_T1w.nii.gz"), slices.path("sub-7_T1w.nii.gz"))
    options = ("--models", slices.out / "models", "--participant-label", "2", "7", "--register", "T1w")
    slices.run("participant", *options, out=slices.folder / "second")
    assert {row["split"] for record in load_records(slices.folder / "second") for row in record.scores} == {"training"}


@pytest.mark.parametrize("folder", ["sub-P_02", "sub-Müller", "sub-3/ses-2021-03-04"])
def test_a_label_that_bids_forbids_is_named(slices, folder):
    (slices.root / folder / "anat").mkdir(parents=True)
    for level in ("participant", "group"):
        assert f"Failed: {folder}: is not processed" in slices.run(level, code=1)


def test_a_damaged_model_is_trained_again(slices):
    next(slices.out.glob("models/template/*.npz")).write_bytes(b"")
    assert "add --overwrite" in slices.train("--participant-label", "1", "2", code=2)
    assert slices.train("--participant-label", "1", "2", "--overwrite").count("is up to date") == 2
    assert "0 made" in slices.run("participant")


def test_a_dry_run_refuses_an_unknown_plugin(slices):
    (slices.folder / "plugin.yml").write_text("plugin: Nonsense")
    assert "no plugin" in slices.run("participant", "--dry-run", "--use-plugin", slices.folder / "plugin.yml", code=2)


def test_a_scan_too_large_for_the_memory_or_for_its_file_is_refused_unread(slices):
    nib.Nifti1Image(np.zeros((200, 200, 200), np.uint8), np.eye(4)).to_filename(slices.path("sub-1_T1w.nii.gz"))
    header = nib.Nifti1Header()
    header.set_data_shape((730, 730, 730))
    slices.path("sub-2_T1w.nii.gz").unlink()
    slices.path("sub-2_T1w.nii").write_bytes(header.binaryblock + bytes(100))
    said = slices.run("participant", "--mem", "1G", code=1)
    assert "sub-1: needs about 1." in said
    assert "shorter than its header says" in said
    slices.run("group")
    assert "sub-2/anat/sub-2_T1w.nii: cannot be read" in slices.table()
    assert str(slices.folder) not in slices.table() + (slices.out / "sub-2.html").read_text()


@pytest.mark.parametrize("how", ["--nprocs 1", "--nprocs 2", "--use-plugin linear.yml"])
def test_a_scan_damaged_since_it_was_cached_fails_alone(slices, how):
    (slices.folder / "linear.yml").write_text("plugin: Linear")
    slices.run("train", "--register", "T1w", "--overwrite")
    scan = slices.path("sub-2_T1w.nii.gz")
    scan.write_bytes(scan.read_bytes()[:500])
    options = ["--register", "T1w", "--config", "settings.toml", "--overwrite", *how.split()]
    said = sparsebrain(slices.root, slices.out, "train", *options, code=1, cwd=slices.folder)
    assert "training goes on without sub-2" in said
    said = sparsebrain(slices.root, slices.out, "participant", *options, code=1, cwd=slices.folder)
    assert "sub-2_T1w.nii.gz: cannot be read" in said
    assert sorted(path.name[:5] for path in slices.out.rglob("*study_jacobian.nii.gz")) == ["sub-1", "sub-3", "sub-3"]


def test_the_first_failure_can_stop_the_run(slices):
    slices.path("sub-1_T1w.nii.gz").write_bytes(b"")
    slices.put("sub-2_T1w", 99)
    assert "stopped at the first failure" in slices.run("participant", "--stop-on-first-crash", code=1)
    assert not list(slices.out.glob("sub-2/anat/*_jacobian.nii.gz"))


def test_several_sources_and_no_pairs_run_through_the_workflows(tmp_path):
    study = SliceStudy(tmp_path)
    for seed in range(3):
        for contrast in ("T1w", "T2w", "FLAIR"):
            study.put(f"sub-{seed}_{contrast}", seed)
    study.run("train", "--synthesize", "T1w+T2w:FLAIR", "--participant-label", "0", "1")
    study.run("train", "--synthesize", "T1w:T2w", "--pairing", "unpaired", "--participant-label", "0", "1")
    study.run("participant", "--participant-label", "2")
    [record] = load_records(study.out)
    psnr = {(row["task"], row["method"]): row["psnr"] for row in record.scores if row["job"] == "synthesis"}
    for task in ("T1w+T2w:FLAIR", "T1w:T2w"):
        assert psnr[task, "synthetic"] > psnr[task, "copy"]
    assert any("accuracy is unverified" in warning for warning in record.warnings)


def test_a_session_that_a_run_passes_over_keeps_its_results(slices):
    (slices.folder / "filter.json").write_text('{"t1w": {"session": "c"}}')
    before = times(slices, "sub-*/**/*.*")
    for options in (("--bids-filter-file", slices.folder / "filter.json"), ("--session-label", "c")):
        assert "[1/1] sub-3_ses-c" in slices.run("participant", *options)
    assert times(slices, "sub-*/**/*.*") == before
