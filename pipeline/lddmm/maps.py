"""Dense maps as displacement fields: volumes (3, x, y, z) of RAS millimetres."""

import numpy as np

from .. import separable
from ..backend import Array, array_module
from ..primitives.interpolation import sample, slope, splat
from ..volume import Volume, transform_points, voxel_indices
from .folds import LEAST_JACOBIAN, in_voxels, unfolded
from .matrices import determinant, solve

_INVERSE_TOLERANCE_VOXELS = 0.01
_POINTS_AT_ONCE = 2**20


def follow(field: Volume, points: Array) -> Array:
    """Move ``points`` (3, ...), in mm, along a displacement field."""
    return points + field.at(transform_points(np.linalg.inv(field.affine), points), extend=True)


def pull(image: Volume, field: Volume, affine: np.ndarray | None = None, extend: bool = False) -> Volume:
    """Resample an image onto a field's grid, trilinearly.

    Parameters
    ----------
    image : Volume
        On any grid.
    field : Volume
        Displacements (3, x, y, z) in RAS mm. Each voxel reads the image where its displacement leads.
    affine : numpy.ndarray, optional
        A 4×4 map of mm, applied after the displacement.
    extend : bool
        Past the image's edge, take the edge's values and not zero.

    Returns
    -------
    Volume
        On the field's grid.
    """
    to_voxels = np.linalg.solve(image.affine, np.eye(4) if affine is None else affine)
    return field.holding(image.at(transform_points(to_voxels, field.positions() + field.data), extend))


def _rough_inverse(moves: Array) -> Array:
    """Each voxel leaves the way back where it lands. One that nothing lands near reverses its own move."""
    shape = moves.shape[1:]
    ends = voxel_indices(shape, moves) + moves
    left = splat(array_module(moves).concatenate([moves, moves[:1] * 0 + 1]), ends, shape)
    left = separable.smooth(left, [0.6] * 3)
    return -(left[:3] + 1e-6 * moves) / (left[3] + 1e-6)


def _newton(moves: Array, goals: Array, found: Array) -> Array:
    """Improve the points ``found`` (3, n) until they move onto ``goals``. All is in voxels."""
    xp, points = array_module(goals), found
    unsettled = xp.arange(found.shape[1])
    for attempt in range(40):
        miss = points + sample(moves, points) - goals
        far = xp.flatnonzero(abs(miss).max(0) > _INVERSE_TOLERANCE_VOXELS)
        if not len(far):
            break
        unsettled = unsettled[far]
        goals, points, miss = (array.take(far, axis=1) for array in (goals, points, miss))
        rows = [slope(component[None], points, xp.ones_like(points[:1])) for component in moves]
        for axis in range(3):
            rows[axis][axis] += 1
        step = solve(rows, miss, LEAST_JACOBIAN)
        # The slope holds within one cell only, and a step that stays long may hop between two for ever.
        points = points - step / (abs(step).max(0) / 0.92**attempt).clip(1, None)
        found[:, unsettled] = points
    return found


def _origins(field: Volume, goals: Array) -> Array:
    """The points, in mm, that ``field`` moves onto ``goals``."""
    moves = in_voxels(field)
    back = _rough_inverse(moves)
    points = transform_points(np.linalg.inv(field.affine), goals).reshape(3, -1)
    for first in range(0, points.shape[1], _POINTS_AT_ONCE):
        part = points[:, first : first + _POINTS_AT_ONCE]
        part[...] = _newton(moves, part.copy(), part + sample(back, part))
    return transform_points(field.affine, points).reshape(goals.shape)


def invert(field: Volume) -> Volume:
    """The inverse of a map.

    Parameters
    ----------
    field : Volume
        Displacements (3, x, y, z) in RAS mm.

    Returns
    -------
    Volume
        Displacements on the same grid.
    """
    positions = field.positions()
    return field.holding(_origins(field, positions) - positions)


def jacobian(field: Volume) -> Volume:
    """The determinant of a map's derivative, by central differences.

    Parameters
    ----------
    field : Volume
        Displacements (3, x, y, z) in RAS mm.

    Returns
    -------
    Volume
        Above 1 where the map expands.

    Examples
    --------
    >>> grid = Volume(np.zeros((4, 4, 4), np.float32), np.eye(4))
    >>> float(jacobian(grid.holding(grid.positions())).data.mean())  # Every length doubles.
    8.0
    """
    columns = separable.gradient(in_voxels(field))
    for axis in range(3):
        columns[axis][axis] += 1
    return field.holding(determinant(columns))


def forward_field(field: Volume, affine: np.ndarray) -> Volume:
    """Join a deformation of template space with the ``affine`` that then leads into a subject, as ITK wants it.

    The result lies on the template's grid and points into the subject, so it resamples the subject into template space.
    """
    positions = field.positions()
    return field.holding(transform_points(affine, positions + field.data) - positions)


def inverse_field(field: Volume, affine: np.ndarray, subject: Volume) -> Volume:
    """The inverse of `forward_field`. It is solved at the subject's own voxels, since interpolation would add error."""
    backward = _origins(field, transform_points(np.linalg.inv(affine), subject.positions()))
    backward -= subject.positions()
    return unfolded(subject.holding(backward))


def round_trip(forward: Volume, inverse: Volume, inside: Array) -> float:
    """The mean error, in voxels, of going from the template's voxels ``inside`` to the subject and back."""
    start = forward.positions()[:, inside]
    miss = follow(inverse, start + forward.data[:, inside]) - start
    miss = transform_points(np.linalg.inv(forward.affine) * [1, 1, 1, 0], miss)
    return float(((miss * miss).sum(0) ** 0.5).mean())
