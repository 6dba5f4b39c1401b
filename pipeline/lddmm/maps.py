"""Dense maps as displacement fields: volumes (3, x, y, z) of RAS millimetres."""

from dataclasses import dataclass

import numpy as np

from .. import separable
from ..backend import Array, array_module
from ..volume import Volume, transform_points

_INVERSE_TOLERANCE_MM = 0.01


def follow(field: Volume, points: Array) -> Array:
    """Move ``points`` (3, ...), in mm, along a displacement field."""
    return points + field.at(transform_points(np.linalg.inv(field.affine), points), extend=True)


def pull(image: Volume, field: Volume, affine: np.ndarray | None = None) -> Volume:
    """``image`` on the field's grid: each voxel reads where its displacement, and then ``affine``, leads."""
    to_voxels = np.linalg.solve(image.affine, np.eye(4) if affine is None else affine)
    return field.holding(image.at(transform_points(to_voxels, field.positions() + field.data)))


def _origins(field: Volume, goals: Array, guesses: Array) -> Array:
    """The points that ``field`` moves onto ``goals``, by damped fixed-point steps on those not yet settled."""
    shape, found = goals.shape, guesses.reshape(3, -1)
    unsettled = array_module(goals).arange(found.shape[1])
    goals = goals.reshape(3, -1)
    points = found
    for _ in range(30):
        for _ in range(2):
            miss = follow(field, points) - goals
            points = points - 0.7 * miss
        found[:, unsettled] = points
        far = abs(miss).max(0) > _INVERSE_TOLERANCE_MM
        if not far.any():
            break
        unsettled = unsettled[far]
        goals = goals[:, far]
        points = points[:, far]
    return found.reshape(shape)


def invert(field: Volume) -> Volume:
    """The inverse map, on the same grid."""
    positions = field.positions()
    return field.holding(_origins(field, positions, positions - field.data) - positions)


def jacobian(field: Volume) -> Volume:
    """The determinant of the map's derivative: above 1 where it expands."""
    in_voxels = transform_points(np.linalg.inv(field.affine) * [1, 1, 1, 0], field.data)
    (a, d, g), (b, e, h), (c, f, i) = separable.gradient(in_voxels)
    a, e, i = a + 1, e + 1, i + 1
    return field.holding(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))


@dataclass(frozen=True)
class Fields:
    """Both directions with the affine part included, as ITK wants them.

    ``to_template`` lies on the template's grid and points into the subject, so it resamples the subject
    into template space. ``to_subject`` lies on the subject's grid and points into the template.
    """

    to_template: Volume
    to_subject: Volume

    def round_trip(self, inside: Array) -> float:
        """The mean error, in voxels, of going from the template's voxels ``inside`` to the subject and back."""
        start = self.to_template.positions()[:, inside]
        miss = follow(self.to_subject, start + self.to_template.data[:, inside]) - start
        miss = transform_points(np.linalg.inv(self.to_template.affine) * [1, 1, 1, 0], miss)
        return float(((miss * miss).sum(0) ** 0.5).mean())


def with_affine(field: Volume, affine: np.ndarray, subject: Volume) -> Fields:
    """Join a deformation of template space with the ``affine`` that then leads onto ``subject``'s grid."""
    positions, back = field.positions(), np.linalg.inv(affine)
    forward = transform_points(affine, positions + field.data) - positions
    # The inverse is solved at the subject's own voxels; interpolating it there would add to its error.
    goals = transform_points(back, subject.positions())
    origins = _origins(field, goals, follow(invert(field), goals))
    return Fields(field.holding(forward), subject.holding(origins - subject.positions()))
