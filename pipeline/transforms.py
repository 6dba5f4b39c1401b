"""Transforms between named spaces, which compose, so that an image crosses a chain of them in one interpolation."""

from dataclasses import dataclass

import numpy as np

from .backend import Array, array_module
from .lddmm.maps import follow
from .volume import Volume, transform_points


@dataclass(frozen=True, eq=False)
class Transform:
    """Resamples images from the space ``source`` into ``target``, as a file named ``from-source_to-target`` does.

    Attributes
    ----------
    source, target : str
        The names of the spaces: a scan's contrast, or a template's.
    steps : tuple
        4×4 matrices and displacement fields (3, x, y, z), all in RAS mm. Points travel against the images:
        in this order, the steps lead a point of ``target`` to its place in ``source``.

    Examples
    --------
    >>> from sparsebrain.pipeline.volume import translation
    >>> rigid = Transform("T2w", "T1w", (translation([1, 0, 0]),))
    >>> chain = rigid.then(Transform("T1w", "study", (np.diag([2.0, 2, 2, 1]),)))
    >>> chain.source, chain.target
    ('T2w', 'study')
    >>> chain.origins(Volume(np.zeros((3, 1, 1), np.float32), np.eye(4)))[0].ravel().tolist()
    [1.0, 3.0, 5.0]
    """

    source: str
    target: str
    steps: tuple[np.ndarray | Volume, ...]

    def then(self, onward: Transform) -> Transform:
        """From this one's source to the target of ``onward``, which must start where this one ends."""
        if onward.source != self.target:
            raise ValueError(f"a transform to {self.target} cannot go on with one from {onward.source}")
        return Transform(self.source, onward.target, onward.steps + self.steps)

    def origins(self, grid: Volume) -> Array:
        """Where in ``source`` each voxel of a ``grid`` in ``target`` comes from: (3, x, y, z) in mm."""
        points = grid.positions()
        for index, step in enumerate(self.steps):
            if not isinstance(step, Volume):
                points = transform_points(step, points)
            elif index == 0 and step.same_grid(grid):  # The points are the field's own voxels.
                points = points + step.data
            else:
                points = follow(step, points)
        return points

    def resample(self, image: Volume, grid: Volume) -> tuple[Volume, Array]:
        """A single-channel ``image`` on ``grid``, trilinearly, and the mask of the voxels in its field of view."""
        xp = array_module(image.data)
        layers = image.holding(xp.stack([image.data, xp.ones_like(image.data)]))
        if len(self.steps) == 1 and not isinstance(self.steps[0], Volume):  # `onto` needs less memory.
            values, in_view = layers.onto(grid, self.steps[0]).data
        else:
            values, in_view = layers.at(transform_points(np.linalg.inv(image.affine), self.origins(grid)))
        return grid.holding(values), in_view > 0
