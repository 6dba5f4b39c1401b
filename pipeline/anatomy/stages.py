"""The anatomy model's three networks, each finer than the last, and what each is shown.

``survey`` finds the brain in the whole field of view, says where in the atlas each of its voxels lies, and
whether it is reversed. ``outline`` gives the brain's border, its structures, their side and the scan's contrast.
``detail`` gives grey and white matter. Training and use both make their inputs here.
"""

import numpy as np

from ..contrasts import CONTRASTS
from ..transcscn.settings import SynthesisSettings
from ..volume import Volume
from .structures import INDEX, STRUCTURES
from .views import Scene

SURVEY_MM, OUTLINE_MM, DETAIL_MM = 4.0, 2.0, 1.0
OUTLINE_MARGIN_MM = 14.0

REVERSED_AXES: tuple[tuple[int, ...], ...] = ((), (1,), (2,), (1, 2))
"""The ways in which a wrong header can turn a brain. Left and right cannot be told."""

# The channels of each network's output. The last of CLASSES is whatever is not brain.
INSIDE, PLACE, REVERSAL = slice(0, 2), slice(2, 5), slice(5, 5 + len(REVERSED_AXES))
CLASSES = slice(0, len(STRUCTURES) + 1)
SIDE = slice(CLASSES.stop, CLASSES.stop + 2)
CONTRAST = slice(SIDE.stop, SIDE.stop + len(CONTRASTS))
OUTPUTS = {"survey": REVERSAL.stop, "outline": CONTRAST.stop, "detail": 3}

_DEEP = (1, 2, 1, 2, 1, 2, 1)
NETWORKS = {
    "survey": SynthesisSettings((32, 32, 32, 64, 64, 96, 96), _DEEP, steps=7000, batch_size=12, crop=48),
    "outline": SynthesisSettings((32, 48, 48, 64, 64, 96, 96), _DEEP, steps=15000, batch_size=12, crop=48),
    "detail": SynthesisSettings((32, 48, 48, 64, 64), _DEEP[:5], steps=13000, batch_size=24, crop=32),
}

LANDMARKS = [INDEX[name] for name in ("cerebral_white_matter", "cerebral_cortex", "lateral_ventricle")]
"""The structures whose brightness `detail_scene` is told."""


def survey_scene(image: Volume) -> Scene:
    """Scaled by the brighter part of the head, since the brain is not yet known."""
    return Scene.of(image.holding(image.data / np.median(image.data[image.data > image.data.mean() / 2])))


def outline_scene(image: Volume, brain: np.ndarray, pose: np.ndarray) -> Scene:
    return Scene.of(image.holding(image.data / np.median(image.data[brain & (image.data > 0)])), pose)


def landmark_levels(image: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The mean intensity in the core of each of `LANDMARKS`, given their probabilities."""
    weights = (np.square(np.square(probabilities)) + np.float32(1e-9)).reshape(3, -1) * (image.ravel() > 0)
    return (weights @ image.ravel() / weights.sum(1)).astype(float)


def detail_scene(image: Volume, levels: np.ndarray, pose: np.ndarray) -> Scene:
    """A small window cannot always tell whether grey or white matter is the brighter, so it is told."""
    grey, fluid = np.log(levels[1:] / levels[0])
    return Scene.of(image.holding(image.data / float(levels[0])), pose, [np.tanh(3 * grey), fluid / 2])
