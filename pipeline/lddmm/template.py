"""A template's grid and brain, placing a subject on it, and moving it to a cohort's mean shape."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.linalg import expm, logm

from ..alignment import align_affine
from ..backend import to_numpy
from ..volume import Volume, bounding_box, grid_around, transform_points, translation
from .maps import invert, pull
from .space import Space
from .subject import Subject

_MARGIN_MM = 8.0
_BRAIN_LEVEL = 0.2


def brain_of(template: Volume) -> np.ndarray:
    """Where a template, whose mean in the brain is about 1, has brain."""
    return to_numpy(template.data) > _BRAIN_LEVEL


def natural_spacing(grids: Iterable[Volume]) -> float:
    """The edge of a cubic voxel as large as the study's median one."""
    edges = [np.exp(np.log(grid.spacing[: 2 if grid.is_slice else 3]).mean()) for grid in grids]
    return round(float(np.median(edges)), 2)


def mean_stretch(affines: Sequence[np.ndarray]) -> np.ndarray:
    """The affines' mean change of size and shape, without their rotations and shifts."""
    stretch = np.eye(4)
    stretch[:3, :3] = expm(np.mean([logm(a[:3, :3].T @ a[:3, :3]).real for a in affines], axis=0) / 2)
    return stretch


def empty_template(points: np.ndarray, spacing: float, is_slice: bool) -> Volume:
    """A grid with room to deform around ``points`` (3, n); for single slices, the plane z = 0."""
    low, high = points.min(1) - _MARGIN_MM, points.max(1) + _MARGIN_MM
    flat = np.array([1, 1, 0 if is_slice else 1])
    return grid_around(np.floor(low / spacing) * spacing * flat, high * flat, spacing)


def first_template(subjects: Iterable[Subject], spacing: float, is_slice: bool) -> Volume:
    """The mean of roughly placed subjects, on a grid that fits it."""
    field = empty_template(np.array([[-120.0, 120], [-140, 140], [-120, 120]]), max(spacing, 2.0), is_slice)
    total, count = field.data, 0
    for subject in subjects:
        total = total + subject.image.smoothed_for(field.spacing[0]).onto(field, subject.affine).data
        count += 1
    mean = field.holding(total / count)
    corners = np.array([(edge.start, edge.stop - 1) for edge in bounding_box(brain_of(mean))], np.float32)
    return mean.onto(empty_template(transform_points(mean.affine, corners), spacing, is_slice))


def place(template: Volume, brain: Volume, start: np.ndarray, weight: Volume | None = None) -> Subject:
    """Align ``brain`` affinely, from a rough matrix whose shift is replaced by that of the centres of mass."""
    host = template.holding(to_numpy(template.data))
    start = translation(brain.centroid() - (start @ [*host.centroid(), 1])[:3]) @ start
    return Subject(brain, align_affine(host, brain, start, weight), weight)


def recentre(space: Space, mean: Volume, momentum: np.ndarray, stretch: np.ndarray) -> Volume:
    """Carry ``mean`` along the subjects' mean momentum and stretch, so that both are near nothing next round."""
    moved = pull(mean, invert(space.displacement(momentum)))
    centre = translation(space.template.centroid())
    return moved.onto(space.template, centre @ np.linalg.inv(centre @ stretch))
