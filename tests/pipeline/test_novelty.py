import numpy as np
from support import phantom

from sparsebrain.pipeline.novelty import UNUSUAL, Reference


def brain(rng):
    image = phantom((30, 30, 30), rng, spacing=3.0)
    return image, image.data > 0.4


def test_an_unusual_scan_scores_high_and_its_map_says_where(rng):
    brains = [lambda own=own: own for own in map(brain, [rng] * 6)]
    reference, (image, mask) = Reference.learn(brains[:4], brains[4:], rng), brain(rng)
    assert reference.compare(image, mask)[0] < 1
    left = np.arange(30)[:, None, None] < 15
    score, ratio = reference.compare(
        image.holding(image.data + left * rng.normal(0, 0.4, mask.shape).astype("f")), mask
    )
    assert score > UNUSUAL
    assert ratio.data[mask & left].mean() > 3 * ratio.data[mask & ~left].mean()
