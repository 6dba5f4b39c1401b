"""What each of the anatomy model's networks should make of a simulated scan."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from .. import separable
from ..contrasts import CONTRASTS
from ..phantoms.acquisition import SimulatedScan, acquire
from ..phantoms.materials import NO_STRUCTURE, STRUCTURE_OF
from ..phantoms.people import LabelledHead, Person, smooth_noise
from ..volume import Volume, bounding_box
from . import stages
from .structures import DEEP, MEMBERS
from .views import Scene, places

_CENTRES = 2000
_DETAIL_BOX = 88  # Voxels along each edge of the part of a scan that is kept at 1 mm.


@dataclass(frozen=True)
class Lesson:
    """``truth`` is (x, y, z, channels) in bytes. Crops are drawn around ``centres``, which are voxels.

    ``kind`` is the index of the scan's contrast, or for the survey that of its reversal.
    """

    scene: Scene
    truth: np.ndarray
    centres: np.ndarray
    places: np.ndarray
    kind: int


def _nearest(volume: Volume, grid: Volume) -> np.ndarray:
    """Labels on a grid with the same axes."""
    matrix = np.linalg.solve(volume.affine, grid.affine)
    axes = [(np.arange(grid.shape[a]) * matrix[a, a] + matrix[a, 3]).round().astype(int) for a in range(3)]
    return volume.data[np.ix_(*axes)]


def _misjudged(pose: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A pose with the errors that the survey makes."""
    return pose @ expm(np.vstack([rng.normal(0, [0.025, 0.025, 0.025, 2], (3, 4)), np.zeros(4)]))


def _lesson(
    scene: Scene,
    truth: list[np.ndarray],
    regions: list[np.ndarray],
    place: np.ndarray,
    kind: int,
    rng: np.random.Generator,
) -> Lesson:
    """Each of ``regions`` gets an equal share of the crops."""
    centres = [rng.choice(np.argwhere(region), _CENTRES) for region in regions if region.any()]
    scene = Scene(scene.shades.astype(np.float16), scene.hints)
    stacked = np.stack(truth, axis=3).astype(np.uint8)
    return Lesson(scene, stacked, np.concatenate(centres).astype(np.int16), place, kind)


def _survey(person: Person, scan: SimulatedScan, reversal: int, rng: np.random.Generator) -> Lesson:
    size = rng.choice([1, rng.uniform(0.6, 1.2)])  # A small head is a head on a coarser grid.
    image = scan.image.resized(stages.SURVEY_MM / size)
    whole = image.data, _nearest(person.structures, image) != NO_STRUCTURE
    values, brain = (np.flip(array, stages.REVERSED_AXES[reversal]) for array in whole)
    scene, regions = stages.survey_scene(image.holding(values)), [brain, brain, np.ones_like(brain)]
    return _lesson(scene, [brain], regions, places(image, person.pose), reversal, rng)


def _outline(person: Person, scan: SimulatedScan, rng: np.random.Generator) -> Lesson:
    image = scan.image.resized(stages.OUTLINE_MM)
    whole = _nearest(person.structures, image) != NO_STRUCTURE
    image = image.cropped(bounding_box(whole, round(stages.OUTLINE_MARGIN_MM / stages.OUTLINE_MM)))
    structures = _nearest(person.structures, image)
    brain = structures != NO_STRUCTURE
    scene = stages.outline_scene(image, brain, _misjudged(person.pose, rng))
    side = _nearest(person.structures.holding(person.right), image) + 1
    regions = [brain & (structures >= DEEP.start), brain, np.ones_like(brain)]
    return _lesson(scene, [structures, side], regions, places(image, person.pose), CONTRASTS.index(scan.contrast), rng)


def _detail(person: Person, tissues: Volume, scan: SimulatedScan, rng: np.random.Generator) -> Lesson:
    """The scan is corrected for its bias, though not quite."""
    left_over = rng.uniform(0, 0.03) * smooth_noise(scan.image.shape, max(scan.image.shape) / 4, rng)
    bias = separable.resize(scan.log_bias.data[scan.view], scan.image.shape) * rng.uniform(0.75, 1) + left_over
    corrected = scan.image.holding(scan.image.data * np.exp(-bias))
    coarse = corrected.resized(stages.OUTLINE_MM)
    marks = _nearest(person.structures, coarse) == np.reshape(stages.LANDMARKS, (3, 1, 1, 1))
    levels = stages.landmark_levels(coarse.data, separable.smooth(marks.astype(np.float32), [0.6] * 3))
    levels = levels[0] * np.exp(rng.normal(0, 0.02)) * (levels / levels[0]) ** np.exp(rng.normal(0, 0.2, 3))

    image = corrected.resized(stages.DETAIL_MM)
    brain = _nearest(person.structures, image) != NO_STRUCTURE
    lowest, highest = np.transpose([(edge.start, edge.stop - _DETAIL_BOX) for edge in bounding_box(brain, 4)])
    centre = 4 * rng.choice(np.argwhere(brain[::4, ::4, ::4]))
    box = tuple(
        slice(first, first + _DETAIL_BOX) for first in (centre - _DETAIL_BOX // 2).clip(None, highest).clip(lowest)
    )
    image, brain = image.cropped(box), brain[box]
    truth = [(_nearest(tissues.holding(fraction), image) * 255).round() for fraction in tissues.data]
    scene = stages.detail_scene(image, levels, _misjudged(person.pose, rng))
    return _lesson(scene, truth, [brain], places(image, person.pose), CONTRASTS.index(scan.contrast), rng)


def lessons_from(head: LabelledHead, rng: np.random.Generator) -> dict[str, list[Lesson]]:
    """Make a new person of a head, scan them in every contrast, and give each network its lessons."""
    person = Person.from_head(head, rng)
    shares = np.pad(MEMBERS[:2], [(0, 0), (0, 1)])[:, STRUCTURE_OF]
    tissues = person.structures.holding(np.stack([person.placed(share[person.materials]).data for share in shares]))
    lessons: dict[str, list[Lesson]] = {name: [] for name in stages.NETWORKS}
    for contrast in CONTRASTS:
        scan = acquire(person, contrast, rng)
        lessons["survey"] += [
            _survey(person, scan, reversal, rng) for reversal in (0, 0, int(rng.choice([1, 1, 2, 3])))
        ]
        lessons["outline"].append(_outline(person, scan, rng))
        lessons["detail"].append(_detail(person, tissues, scan, rng))
    return lessons
