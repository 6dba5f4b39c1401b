"""Dense maps as displacement fields: volumes (3, x, y, z) of RAS millimetres."""

from dataclasses import dataclass

import numpy as np

from .. import separable
from ..backend import Array, array_module
from ..volume import Volume, transform_points

_INVERSE_TOLERANCE_MM = 0.005


def follow(field: Volume, points: Array) -> Array:
    """Move ``points`` (3, ...), in mm, along a displacement field."""
    return points + field.at(transform_points(np.linalg.inv(field.affine), points), extend=True)


def pull(image: Volume, field: Volume, affine: np.ndarray | None = None) -> Volume:
    """``image`` on the field's grid: each voxel reads where its displacement, and then ``affine``, leads."""
    to_voxels = np.linalg.solve(image.affine, np.eye(4) if affine is None else affine)
    return field.holding(image.at(transform_points(to_voxels, field.positions() + field.data)))


def invert(field: Volume) -> Volume:
    """The inverse on the same grid, by damped fixed-point steps on the voxels that have not yet settled."""
    xp, positions = array_module(field.data), field.positions().reshape(3, -1)
    guesses = positions - field.data.reshape(3, -1)
    unsettled, goals, points = xp.arange(positions.shape[1]), positions, guesses
    for _ in range(12):
        for _ in range(5):
            miss = follow(field, points) - goals
            points = points - 0.7 * miss
        guesses[:, unsettled] = points
        far = abs(miss).max(0) > _INVERSE_TOLERANCE_MM
        if not far.any():
            break
        unsettled, goals, points = unsettled[far], goals[:, far], points[:, far]
    return field.holding((guesses - positions).reshape(field.data.shape))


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
    inverse = invert(field).onto(subject, back, extend=True).data
    inverse = inverse + transform_points(back - np.eye(4), subject.positions())
    return Fields(field.holding(forward), subject.holding(inverse))
