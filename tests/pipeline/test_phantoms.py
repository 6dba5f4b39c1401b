"""The simulator, and training on it."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_gradient

from sparsebrain.bids_app import train_anatomy
from sparsebrain.bids_app.train_synthesis import VALIDATION
from sparsebrain.interfaces.anatomy import AnatomyModel
from sparsebrain.interfaces.learning import bundled_model
from sparsebrain.pipeline.anatomy import learning, stages
from sparsebrain.pipeline.anatomy.lessons import lessons_from
from sparsebrain.pipeline.anatomy.structures import INDEX
from sparsebrain.pipeline.contrasts import CONTRASTS, DARK_TO_BRIGHT
from sparsebrain.pipeline.phantoms.materials import MATERIAL
from sparsebrain.pipeline.phantoms.people import LabelledHead
from sparsebrain.pipeline.phantoms.sessions import simulated_session
from sparsebrain.pipeline.phantoms.signals import paint
from sparsebrain.pipeline.phantoms.variants import variant
from sparsebrain.pipeline.transcscn.foundation import SETTINGS, own_settings
from sparsebrain.pipeline.transcscn.settings import SynthesisSettings
from sparsebrain.pipeline.volume import Volume, translation


@pytest.fixture(scope="module")
def labels():
    """Nested balls, with each hemisphere's own numbers."""
    grid = Volume(np.zeros((112, 112, 112), np.float32), translation([-56, -56, -56]))
    radius, right = np.linalg.norm(grid.positions(), axis=0), grid.positions()[0] > 0
    shells = {8: (4, 43), 14: (10, 49), 34: (2, 41), 42: (3, 42), 45: (24, 24), 50: (515, 515), 54: (511, 511)}
    return grid.holding(
        np.select([radius < edge for edge in shells], [np.where(right, r, n) for n, r in shells.values()])
    )


@pytest.fixture(scope="module")
def head(labels):
    return LabelledHead.from_labels(labels, labels.holding(np.float32((labels.data > 0) & (labels.data < 500))))


@pytest.fixture(scope="module")
def lessons(head):
    return lessons_from(head, np.random.default_rng(0))


@pytest.mark.parametrize("contrast", ["T1w", "T2w", "FLAIR"])
def test_tissues_keep_their_order(head, contrast):
    materials, names = (
        head.materials.data,
        {"GM": "cerebral_cortex", "WM": "cerebral_white_matter", "CSF": "lateral_ventricle"},
    )
    images = [paint(materials, contrast, np.random.default_rng(seed)) for seed in range(3)]
    levels = {
        tissue: np.mean([np.median(i[materials == MATERIAL[name]]) for i in images]) for tissue, name in names.items()
    }
    assert tuple(sorted(levels, key=levels.get)) == DARK_TO_BRIGHT[contrast]


def test_a_lessons_truth_lies_on_its_image_and_on_its_side(lessons):
    lesson = lessons["outline"][CONTRASTS.index("T1w")]
    structures, side = np.moveaxis(lesson.truth, 3, 0)
    white, fluid = (lesson.scene.shades[structures == INDEX[n]] for n in ("cerebral_white_matter", "lateral_ventricle"))
    assert np.median(fluid) < 0.85 * np.median(white)
    across = np.tensordot(lesson.places[0, :3], np.indices(side.shape), 1) + lesson.places[0, 3]
    assert across[side == 0].mean() < -0.1 < 0.1 < across[side == 2].mean()


@pytest.mark.parametrize("stage", stages.NETWORKS)
def test_each_loss_has_its_gradient(lessons, rng, stage):
    crops = learning.draw_crops(lessons[stage], replace(stages.NETWORKS[stage], batch_size=4, crop=16), rng)
    outputs = rng.standard_normal((*crops.seen.shape, stages.OUTPUTS[stage]))
    gradient = learning.loss(stage, crops, outputs)[1][0]
    assert_gradient(lambda point: learning.loss(stage, crops, point)[0], outputs, gradient, rng, tolerance=1e-3)


def test_training_lowers_the_loss(lessons):
    said, settings = [], replace(stages.NETWORKS["detail"], filters=(16, 16), strides=(1, 2), steps=60, batch_size=4)
    learning.learn("detail", lessons["detail"], settings, progress=said.append)
    losses = [float(line.rpartition(" ")[2]) for line in said]
    assert np.mean(losses[-3:]) < 0.8 * losses[0]


def test_the_bundled_model_is_small_and_is_what_the_command_trains():
    folder = train_anatomy.bundled.FOLDER
    model = AnatomyModel.load(folder / "anatomy" / "model.json")
    assert sum(path.stat().st_size for path in folder.glob("*/*.npz")) < 10e6
    assert model.about["people_per_head"] == train_anatomy.PEOPLE_PER_HEAD
    for stage, settings in stages.NETWORKS.items():
        stored = model.about["settings"][stage]
        assert (tuple(stored["filters"]), stored["steps"]) == (settings.filters, settings.steps)


def test_a_session_has_every_contrast_at_its_standard_levels_and_a_variant_one_tumour_in_all(head):
    images, region = simulated_session(head, np.random.default_rng(0))
    brain = region.data == 2
    assert [np.median(image.data[brain]) for image in images] == pytest.approx([1.1, 0.95, 1, 1.05], abs=0.25)

    plain = region.holding(np.stack([1.26 * brain, 0.97 * brain, 2 * brain], dtype=np.float32))
    t1w, flair, inside = variant(plain, ["T1w", "FLAIR"], np.random.default_rng(0)).data
    tumour = flair > 1.3
    assert 0.005 < tumour.sum() / np.count_nonzero(inside) < 0.7
    assert t1w[tumour].mean() < 1.1 < np.median(t1w[(inside > 0) & ~tumour])


def test_the_bundled_synthesis_models_are_those_of_todays_recipe():
    for target in CONTRASTS:
        model = bundled_model(target)
        assert model.settings("synthesis") == own_settings(SETTINGS)
        assert model.settings("synthesis").shape == SynthesisSettings().shape
        assert not set(model.subjects["training"]) & set(VALIDATION)
