"""Finding a brain's place, size and turn in a scan of any contrast."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import polar

from ..errors import InputError, require
from ..volume import Volume, translation
from . import stages
from .morphology import largest_part
from .views import ATLAS_RADIUS_MM, Networks, predict, softmax

_USUAL_SIZE = 0.91  # Of a brain's lengths over the atlas's.
_ATLAS_CENTRE, _ATLAS_ML = np.array([0, -22, 10]), 1880
_SIZE_TOLERANCE = 0.12
_LEAST_ML = 60
_ROBUST_MM = 8.0
_WORST_MM = 15.0  # Real brains fit within 5.
_MOST_DEGREES = 65
_SURELY_UPRIGHT, _LEAST_UPRIGHT, _CLEARLY_BETTER = 0.6, 0.4, 0.25  # Real brains reach 0.8, and reversed ones 0.15.
_REVERSED = ("", "front and back", "top and bottom", "front and back, and top and bottom,")


@dataclass(frozen=True)
class Survey:
    """A rough ``brain`` mask, and the ``pose`` from the atlas's mm to the scan's.

    ``misfit`` is the median distance in mm between each voxel's place by the pose and by the network.
    ``upright`` is the probability that the header has no axis reversed.
    """

    brain: Volume
    pose: np.ndarray
    misfit: float = 0.0
    upright: float = 1.0

    @property
    def size(self) -> float:
        """By how much the finer networks' voxels are scaled: 1, unless the brain is unusually small or large."""
        ratio = abs(np.linalg.det(self.pose)) ** (1 / 3) / _USUAL_SIZE
        return 1.0 if abs(np.log(ratio)) < _SIZE_TOLERANCE else float(ratio)


def _fit_pose(positions: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, float]:
    """The affine that takes ``places`` to ``positions``, both (3, points), with outliers weighed down."""
    design, weights = np.vstack([positions, np.ones(positions.shape[1])]), np.ones(positions.shape[1])
    for _ in range(5):
        to_atlas = np.linalg.lstsq((design * weights).T, (places * weights).T)[0].T
        distances = np.linalg.norm(to_atlas @ design - places, axis=0)
        weights = 1 / np.hypot(1, distances / _ROBUST_MM)
    return np.linalg.pinv(np.vstack([to_atlas, [0, 0, 0, 1]])), float(np.median(distances))


def _look(networks: Networks, image: Volume) -> Survey:
    outputs = predict(networks["survey"], stages.survey_scene(image), image.data > image.data.mean() / 4)
    brain = (softmax(outputs[stages.INSIDE])[1] > 0.5) & (image.data > 0)
    brain = largest_part(brain) if brain.any() else brain
    if brain.sum() * image.spacing.prod() < 1000 * _LEAST_ML:
        return Survey(image.holding(brain), np.eye(4), np.inf, 0.0)
    places = outputs[stages.PLACE][:, brain] * ATLAS_RADIUS_MM
    upright = float(softmax(outputs[stages.REVERSAL][:, brain])[0].mean())
    return Survey(image.holding(brain), *_fit_pose(image.positions()[:, brain], places), upright)


def _check_orientation(networks: Networks, image: Volume, found: Survey) -> None:
    """A doubt is settled by looking again with the axes reversed."""
    if found.upright < _SURELY_UPRIGHT:
        others = [_look(networks, image.holding(np.flip(image.data, axes))) for axes in stages.REVERSED_AXES[1:]]
        chances = [found.upright + _CLEARLY_BETTER, *(other.upright * (other.misfit < _WORST_MM) for other in others)]
        swapped = _REVERSED[np.argmax(chances)]
        require(not swapped, f"its header has {swapped} swapped; correct its orientation")


def _by_mask(mask: Volume) -> Survey:
    """The mask's centre and size, with the header's axes."""
    pose = np.diag([*[np.cbrt(mask.data.sum() * mask.spacing.prod() / (1000 * _ATLAS_ML))] * 3, 1])
    return Survey(mask, translation(mask.centroid()) @ pose @ translation(-_ATLAS_CENTRE))


def survey(networks: Networks, image: Volume, mask: Volume | None = None) -> Survey:
    """Refuse a scan whose brain does not lie as its header says; and one with none to be found and no mask."""
    coarse = image.resized(stages.SURVEY_MM)
    coarse = coarse.holding(coarse.data.clip(0))
    found = _look(networks, coarse)
    if found.misfit < np.inf:
        _check_orientation(networks, coarse, found)
    is_level = (polar(found.pose[:3, :3])[0].diagonal() > np.cos(np.radians(_MOST_DEGREES))).all()
    if is_level and found.misfit < _WORST_MM and found.upright > _LEAST_UPRIGHT:
        return found
    if mask:
        return _by_mask(mask)
    advice = ", lying as its header says; check its orientation and voxel sizes" if found.misfit < np.inf else ""
    raise InputError(f"no head could be found in the scan{advice}")
