from dataclasses import replace

import numpy as np

from sparsebrain.pipeline.transcscn import BRAIN, HEAD, SynthesisSettings, example_of
from sparsebrain.pipeline.transcscn.batches import draw_batch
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
