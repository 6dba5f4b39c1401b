"""Stored models and records of every format version open whole. Never regenerate these files."""

from pathlib import Path

import numpy as np
import pytest

from sparsebrain.bids_app.records import Record
from sparsebrain.bids_app.table import metrics_table
from sparsebrain.interfaces.models import load_arrays, load_models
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
