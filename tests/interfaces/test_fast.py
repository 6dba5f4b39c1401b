import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import binary_dilation
from support import sparsebrain

from sparsebrain.bids_app.records import load_records
from sparsebrain.interfaces.fast import run_fast, why_unusable
from sparsebrain.interfaces.images import read, write
from sparsebrain.interfaces.segmentation import Segment
from sparsebrain.pipeline.anatomy.tissues import one_hot
from sparsebrain.pipeline.metrics import dice


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a stand-in `fast` first on the PATH, and gives a way to read how it was called."""
    program = tmp_path / "bin" / "fast"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, str(Path(__file__).parents[1] / "stand_in_fast.py")])} "$@"\n'
    )
    program.chmod(0o755)
    program.with_name("flirt").touch()
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FSLDIR", str(tmp_path))
    monkeypatch.setenv("FAST_CALLS", str(tmp_path / "calls"))
    return lambda: [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]


def assert_named_rightly(head, contrast, folder):
    (folder := folder / "it's a $folder; true").mkdir()
    image, truth = head.scan(contrast, 3.0, np.random.default_rng(3))
    files = {
        "in_file": write(folder / "in.nii", image),
        "mask_file": write(folder / "mask.nii", truth.holding(binary_dilation(truth.data > 0))),  # With a dark rim.
    }
    outputs = Segment(contrast=contrast, segmenter="fsl", **files).run(cwd=folder).outputs
    for label, tissue in enumerate(("GM", "WM", "CSF"), 1):
        for found in (read(outputs.labels_file).data == label, read(getattr(outputs, tissue)).data > 0.5):
            assert np.argmax([dice(found, truth.data == real) for real in (1, 2, 3)]) + 1 == label


@pytest.mark.parametrize(("contrast", "kind"), [("T1w", "1"), ("T2w", "2"), ("PDw", "3"), ("FLAIR", "1")])
def test_the_command_line_and_the_class_order(average_head, stand_in, tmp_path, contrast, kind):
    assert_named_rightly(average_head, contrast, tmp_path)
    assert stand_in() == [["-t", kind, "-n", "3", "-o", "fast", "-S", "1", "brain.nii"]]


def test_fast_fails_in_its_own_words(average_head, stand_in, tmp_path, monkeypatch):
    assert why_unusable(with_priors=True) is None
    (tmp_path / "bin" / "flirt").unlink()
    assert "could not place the priors" in why_unusable(with_priors=True)
    monkeypatch.setenv("FAST_FAILS", "Not enough classes detected")
    image, truth = average_head.scan("T1w", 4.0, np.random.default_rng(3))
    with pytest.raises(OSError, match="FSL FAST failed with exit code 1: Not enough classes detected"):
        run_fast(image, truth.data > 0, "T1w", None, tmp_path)


def test_auto_says_why_it_passes_over_fast(slices, stand_in, monkeypatch):
    monkeypatch.delenv("FSLDIR")
    assert "is not used, since FSL FAST failed with exit code 1: Error: FSLDIR" in slices.run(
        "participant", "--segmenter", "auto", "--dry-run"
    )
    assert "--segmenter fsl: FSL FAST failed" in slices.run("participant", "--segmenter", "fsl", code=2)


def test_classes_that_disagree_with_the_anatomy_are_not_given(average_head, tmp_path, monkeypatch):
    image, truth = average_head.scan("T1w", 4.0, np.random.default_rng(3))
    swapped = one_hot(truth.data)[[1, 0, 2]]
    monkeypatch.setattr("sparsebrain.interfaces.segmentation.segment", lambda *_: swapped)
    mask = write(tmp_path / "mask.nii", truth.holding(truth.data > 0))
    outputs = Segment(in_file=write(tmp_path / "in.nii", image), mask_file=mask, contrast="T1w").run(tmp_path).outputs
    assert not outputs.labels_file
    assert "its classes disagree with the anatomy" in outputs.warnings[0]


@pytest.mark.skipif(not shutil.which("fast"), reason="needs FSL")
@pytest.mark.parametrize("contrast", ["T1w", "T2w"])
def test_the_real_fast(average_head, tmp_path, contrast):
    assert_named_rightly(average_head, contrast, tmp_path)


def test_auto_keeps_the_anatomy_models_maps_and_scores_with_fast(slices, stand_in):
    slices.run("participant", "--segmenter", "auto", "--participant-label", "1", "--synthesize", "T1w:T2w")
    scores = load_records(slices.out, "1")[0].scores
    rows = [row for row in scores if (row["job"], row["task"], row["split"]) == ("synthesis", "T1w:T2w", "training")]
    assert [(row["segmenter"], "dice_gm" in row, "volume_difference_wm" in row) for row in rows] == [
        ("fsl", True, True)
    ] * 3
    assert json.loads(slices.path("sub-1_desc-T1w_dseg.json", slices.out).read_text())["Segmenter"] == "anatomy"


def test_a_run_gives_fast_the_studys_priors(study, derivatives, stand_in, tmp_path):
    (tmp_path / "priors.toml").write_text("[segmentation]\npriors = true")
    options = ("--models", derivatives / "models", "--participant-label", "05", "--config", tmp_path / "priors.toml")
    sparsebrain(
        study,
        tmp_path / "out",
        "participant",
        *options,
        "-w",
        derivatives / "work",
        "--register",
        "T1w",
        "--output-spaces",
        "study",
    )
    assert {row["segmenter"] for row in load_records(tmp_path / "out")[0].scores if row["job"] != "input"} == {"fsl"}
    assert all("-A CSF.nii GM.nii WM.nii" in " ".join(call) and {"-P", "-a"} <= set(call) for call in stand_in())
    priors = read(next(derivatives.glob("work/*/sparsebrain/sub-05/priors_T2w/priors.nii")), channels=True).data
    truth = read(study / "derivatives/truth/sub-05/anat/sub-05_desc-T2w_dseg.nii.gz").data
    assert dice(priors[1] > 0.5, truth == 2) > 0.75
