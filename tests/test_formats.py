"""Stored models and records of every format version open whole. Never regenerate these files."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from slice_study import SliceStudy

from sparsebrain.bids_app.records import Record
from sparsebrain.bids_app.table import metrics_table
from sparsebrain.interfaces.files import load_arrays
from sparsebrain.interfaces.models import load_models
from sparsebrain.pipeline.lddmm import Space, Subject
from sparsebrain.pipeline.scdl import Cascade
from sparsebrain.pipeline.transcscn import BRAIN, synthesize
from sparsebrain.pipeline.volume import translation

VERSIONS = sorted(Path(__file__).with_name("formats").iterdir())


def results(folder):
    """What each part of the folder's two models makes of the template's own image."""
    synthesis, template = load_models(folder)
    image, brain = template.template, template.template.data > 0.2
    network, pixel = synthesis.part("network"), synthesis.about["pixel_mm"]
    space = Space(image, template.settings("registration"))
    momentum = Cascade(space, template.settings("prediction"), template.stages())(
        Subject(image, translation([4, 0, 0]))
    )
    return {
        "synthetic": synthesize(network, [image], BRAIN * brain, pixel, synthesis.settings("synthesis")).data,
        "displacement": space.displacement(momentum).data,
        "novelty": np.array([model.reference("T1w").compare(image, brain)[0] for model in (synthesis, template)]),
    }


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_models_give_their_results(folder):
    expected = load_arrays(folder / "expected.npz")
    for name, found in results(folder).items():
        assert np.linalg.norm(found - expected[name]) < 0.03 * np.linalg.norm(expected[name].astype(float)), name


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_stored_records_give_their_table(folder):
    table = metrics_table([Record.load(folder / "record.json")])
    assert set(table.job) == {"input", "synthesis", "registration"}
    assert table.psnr.notna().sum() == 3


def test_every_file_of_a_format_1_record_finds_its_part():
    stored = json.loads((VERSIONS[0] / "record.json").read_text())
    record = Record.load(VERSIONS[0] / "record.json")
    sizes = {name: file.size for one in record.derivatives for name, file in one.files.items() if file.size}
    assert sizes == stored["files"]
    assert sorted(map(str, record.scores)) == sorted(map(str, stored["scores"]))
    assert {one.part: sum(name.endswith(".nii.gz") for name in one.files) for one in record.derivatives} == {
        ("input", "T1w"): 7,
        ("input", "T2w"): 7,
        ("alignment", "T2w:T1w"): 1,
        ("synthesis", "T1w:T2w"): 5,
        ("registration", "study"): 5,
    }


def test_an_output_folder_of_format_1_gives_its_scores_and_goes_on(tmp_path):
    with tarfile.open(VERSIONS[0].parents[1] / "output_folders" / "1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    study = SliceStudy(tmp_path)
    stored, names = pd.read_csv(study.out / "group_metrics.tsv", sep="\t"), set(study.files())
    assert "0 out of date" in study.run("group")
    pd.testing.assert_frame_equal(pd.read_csv(study.out / "group_metrics.tsv", sep="\t")[list(stored)], stored)

    study.run("participant", "--register", "T1w", "--participant-label", "1")
    assert "0 out of date" in study.run("group")
    assert "3 made" in study.run("participant")
    study.run("group")
    renewed = pd.read_csv(study.out / "group_metrics.tsv", sep="\t")
    np.testing.assert_allclose(renewed.psnr, stored.psnr, atol=0.01)
    assert list(renewed.split) == list(stored.split)
    assert {name for name in names - set(study.files()) if not name.endswith("_text.html")} == set()
