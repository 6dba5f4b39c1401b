from dataclasses import replace

import numpy as np
import pytest

from sparsebrain.pipeline.store import ArrayFile
from sparsebrain.pipeline.transcscn import BRAIN, HEAD, SynthesisSettings, example_of
from sparsebrain.pipeline.transcscn.batches import draw_batch
from sparsebrain.pipeline.transcscn.slicing import Example
from sparsebrain.pipeline.volume import Volume

SETTINGS = SynthesisSettings(batch_size=400, crop=8, augmentation=0)


def head():
    """At 2 mm: its grid, each voxel's place in mm from the brain's centre, and its region map."""
    mm = 2.0 * (np.indices((81, 101, 81)) - np.reshape([40, 50, 40], (3, 1, 1, 1)))
    region = HEAD * np.ones(mm.shape[1:]) + (np.linalg.norm(mm, axis=0) < 60) * (BRAIN - HEAD)
    return Volume(mm[0], np.diag([2.0, 2, 2, 1])), mm, region


def test_mirrored_crops_keep_their_targets_and_places(rng):
    grid, mm, region = head()
    images = [grid.holding(200 + mm[0]), grid.holding(abs(mm[0]))]
    sources, targets, weights = draw_batch([example_of(images, region, 2)] * 1000, 1, SETTINGS, rng)
    seen = weights[..., 1] > 0
    np.testing.assert_allclose(abs(sources[..., 1] - 200)[seen], targets[..., 1][seen], atol=0.01)
    np.testing.assert_allclose(80 * sources[..., -3][seen], targets[..., 1][seen], atol=0.2)
    rising = (np.diff(sources[..., 1], axis=1) > 0).all((1, 2))[seen.all((1, 2))]
    assert 0.4 < rising.mean() < 0.6


def test_places_are_vaguer_for_fewer_examples(rng):
    grid, mm, region = head()
    example, spreads = example_of([grid, grid.holding(200 + mm[2])], region, 2), []
    for count in (2, 20):
        sources, targets, weights = draw_batch([example] * count, 1, SETTINGS, rng)
        spreads.append((80 * sources[..., -1] - targets[..., 1])[weights[..., 1] > 0].std())
    np.testing.assert_allclose(spreads, [12, 1.2], rtol=0.2)


def test_the_eyes_are_met_far_more_often_than_their_size_says(rng):
    grid, mm, region = head()
    eyes = np.hypot(np.hypot(abs(mm[0]) - 29, mm[1] - 76), mm[2] + 26) < 12
    example = example_of([grid, grid.holding(eyes)], region, 2)
    assert draw_batch([example], 1, replace(SETTINGS, batch_size=2000), rng).targets.mean() > 3 * eyes.mean()


@pytest.mark.parametrize("shape", [(30, 21, 9), (5, 6, 1)])
def test_a_stack_on_disk_gives_the_batch_that_it_gives_in_memory(rng, tmp_path, shape):
    images = [Volume(rng.random(shape, np.float32), np.eye(4)) for _ in range(3)]
    held = example_of(images, np.full(shape, BRAIN), 1)
    np.save(tmp_path / "stack.npy", held.load())
    stored, settings = Example(ArrayFile(tmp_path / "stack.npy"), held.affine), replace(SETTINGS, augmentation=1)
    batches = [draw_batch([one.only(2, None, 0)], 2, settings, np.random.default_rng(1)) for one in (held, stored)]
    assert batches[0].sources[..., 0].any() and not batches[0].sources[..., 1].any()
    np.testing.assert_equal(*batches)


def test_a_stack_that_shrinks_is_named(tmp_path):
    np.save(path := tmp_path / "stack.npy", np.ones((4, 8, 8, 2), np.float32))
    stack = ArrayFile(path)
    assert stack.rows([3], 2, 20).shape == (1, 6, 8, 2)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(OSError, match=r"stack\.npy: was cut short"):
        stack.rows([3], 2, 20)


def test_other_scanners_keep_the_order_of_tissues_and_leave_the_target(rng):
    levels = np.broadcast_to(np.float32([0.2, 0.5, 1, 2, 4, 8, 16, 32])[:, None], (8, 8, 3))
    example = example_of([Volume(levels, np.eye(4))] * 2, np.full(levels.shape, BRAIN), 1)
    sources, targets, _ = draw_batch([example], 1, replace(SETTINGS, augmentation=1), rng)
    assert (targets == levels).all() and (np.diff(sources[..., :3], axis=2) > 0).all()
    spreads = np.log(sources[..., 0] / levels[..., 0]).std((0, 1))
    assert spreads[2] == pytest.approx(0.035, abs=0.01) and spreads[4] == pytest.approx(0.125, abs=0.03)
