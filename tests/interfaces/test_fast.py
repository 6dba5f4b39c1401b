import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import sparsebrain

from sparsebrain.bids_app.records import load_records
from sparsebrain.interfaces.images import read, write
from sparsebrain.interfaces.segmentation import Segment, run_fast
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
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("FSLDIR", str(tmp_path))
    monkeypatch.setenv("FAST_CALLS", str(tmp_path / "calls"))
    return lambda: [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]


def assert_named_rightly(head, contrast, folder):
    (folder := folder / "it's a $folder; true").mkdir()
    image, truth = head.scan(contrast, 3.0, np.random.default_rng(3))
    files = {
        "in_file": write(folder / "in.nii", image),
        "mask_file": write(folder / "mask.nii", truth.holding(truth.data > 0)),
    }
    outputs = Segment(contrast=contrast, segmenter="fsl", **files).run(cwd=folder).outputs
    for label, tissue in enumerate(("GM", "WM", "CSF"), 1):
        for found in (read(outputs.labels_file).data == label, read(getattr(outputs, tissue)).data > 0.5):
            assert np.argmax([dice(found, truth.data == real) for real in (1, 2, 3)]) + 1 == label


@pytest.mark.parametrize(("contrast", "kind"), [("T1w", "1"), ("T2w", "2"), ("PDw", "3"), ("FLAIR", "1")])
def test_the_command_line_and_the_class_order(average_head, stand_in, tmp_path, contrast, kind):
    assert_named_rightly(average_head, contrast, tmp_path)
    assert stand_in() == [["-t", kind, "-n", "3", "-o", "fast", "-S", "1", "brain.nii"]]


def test_priors_that_fast_drops_are_an_error(average_head, stand_in, tmp_path, monkeypatch):
    monkeypatch.delenv("FSLDIR")
    image, truth = average_head.scan("T1w", 4.0, np.random.default_rng(3))
    with pytest.raises(OSError, match="could not place the priors"):
        run_fast(image, truth.data > 0, "T1w", one_hot(truth.data), tmp_path)


@pytest.mark.skipif(not shutil.which("fast"), reason="needs FSL")
@pytest.mark.parametrize("contrast", ["T1w", "T2w"])
def test_the_real_fast(average_head, tmp_path, contrast):
    assert_named_rightly(average_head, contrast, tmp_path)


def test_a_run_takes_fast_where_installed_and_gives_it_the_studys_priors(study, derivatives, stand_in, tmp_path):
    (tmp_path / "priors.toml").write_text("[segmentation]\npriors = true")
    options = ("--models", derivatives / "models", "--participant-label", "05", "--config", tmp_path / "priors.toml")
    sparsebrain(
        study, tmp_path / "out", "participant", *options, "-w", derivatives / "work", "--deformation", "predict"
    )
    assert {row["segmenter"] for row in load_records(tmp_path / "out")[0].scores if row["job"] != "input"} == {"fsl"}
    assert all("-A CSF.nii GM.nii WM.nii" in " ".join(call) and {"-P", "-a"} <= set(call) for call in stand_in())
    priors = read(next(derivatives.glob("work/*/sparsebrain/sub-05/priors_T2w/priors.nii")), channels=True).data
    truth = read(study / "derivatives/truth/sub-05/anat/sub-05_desc-T2w_dseg.nii.gz").data
    assert dice(priors[1] > 0.5, truth == 2) > 0.75
