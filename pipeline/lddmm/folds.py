"""Keeping a dense map free of folds, on the very grid that is written.

The flow of a smooth velocity is a diffeomorphism, but a spline through a few of its nodes need not be. ITK reads
a field as trilinear within each cell, so a voxel is judged in all eight cells that meet at it. The mean of those
eight determinants is the one by central differences, which is thus positive too.
"""

from functools import reduce
from itertools import product

import numpy as np

from ..backend import Array, array_module
from ..errors import require
from ..volume import Volume, transform_points
from .matrices import cross, determinant

LEAST_JACOBIAN = 0.01
_INFLATED = 0.06
_PATIENCE, _MOST_ATTEMPTS = 20, 300
_MOST_FOLDED = 0.03  # A map that folds at more of its voxels than this has lost track of the anatomy.


def in_voxels(field: Volume) -> Array:
    """A displacement field's vectors along its own grid's axes."""
    return transform_points(np.linalg.inv(field.affine) * [1, 1, 1, 0], field.data)


def _least_determinant(steps: list[tuple[Array, Array]]) -> Array:
    """From each axis's two steps of the map, into a voxel and out of it."""
    return reduce(array_module(steps[0][0]).minimum, map(determinant, product(*steps)))


def least_determinants(moves: Array) -> Array:
    """At each voxel of a displacement (3, x, y, z) in voxels, which keeps its edge values past the edge."""
    xp = array_module(moves)
    padded = xp.pad(moves, [(0, 0), (2, 2), (1, 1), (1, 1)], mode="edge")
    _, _, height, depth = padded.shape
    flat, plane, steps = padded.reshape(3, -1), height * depth, []
    for axis, stride in enumerate((plane, depth, 1)):
        step = flat[:, 2 * plane : -2 * plane + stride] - flat[:, 2 * plane - stride : -2 * plane]
        step[axis] += 1
        steps.append((step[:, :-stride], step[:, stride:]))
    return _least_determinant(steps).reshape(-1, height, depth)[:, 1:-1, 1:-1]


class _Neighbourhood:
    """Some voxels of a grid as flat indices, with the six that touch each. At an edge, a voxel touches itself."""

    def __init__(self, voxels: Array, shape: tuple[int, ...]) -> None:
        self.voxels, self.shape = voxels, shape
        self.sides = []
        for stride, size in zip((shape[1] * shape[2], shape[2], 1), shape, strict=True):
            place = voxels // stride % size
            self.sides.append((voxels - stride * (place > 0), voxels + stride * (place < size - 1)))

    def grown(self, reach: int = 1) -> "_Neighbourhood":
        xp = array_module(self.voxels)
        touched = xp.concatenate([self.voxels, *(side for pair in self.sides for side in pair)])
        wider = _Neighbourhood(xp.unique(touched), self.shape)
        return wider.grown(reach - 1) if reach > 1 else wider

    def relax(self, moves: Array) -> None:
        """One step of diffusion, in place."""
        around = sum(moves[:, before] + moves[:, after] for before, after in self.sides)
        moves[:, self.voxels] = (around + 2 * moves[:, self.voxels]) / 8

    def _steps(self, moves: Array) -> list[tuple[Array, Array]]:
        own, steps = moves[:, self.voxels], []
        for axis, (before, after) in enumerate(self.sides):
            into, out = own - moves[:, before], moves[:, after] - own
            into[axis] += 1
            out[axis] += 1
            steps.append((into, out))
        return steps

    def folded(self, moves: Array) -> "_Neighbourhood":
        return _Neighbourhood(self.voxels[_least_determinant(self._steps(moves)) < LEAST_JACOBIAN], self.shape)

    def inflate(self, moves: Array) -> None:
        """Move the four voxels of each flat corner, in place, by the least that would restore its volume."""
        xp, steps = array_module(moves), self._steps(moves)
        targets, pushes = [], []
        for corner in product((0, 1), repeat=3):
            edges = [steps[axis][side] for axis, side in enumerate(corner)]
            shortfall = _INFLATED - determinant(edges)
            flat = shortfall > 0
            slopes = [cross(edges[axis - 2], edges[axis - 1]) * (2 * side - 1) for axis, side in enumerate(corner)]
            slopes.append(-sum(slopes))
            size = shortfall / (sum((slope * slope).sum(0) for slope in slopes) + 1e-3)
            ends = [*(self.sides[axis][side] for axis, side in enumerate(corner)), self.voxels]
            targets += [end[flat] for end in ends]
            pushes += [(size * slope)[:, flat] for slope in slopes]
        voxels, owners, counts = xp.unique(xp.concatenate(targets), return_inverse=True, return_counts=True)
        for component, push in zip(moves, xp.concatenate(pushes, axis=1), strict=True):
            component[voxels] += (xp.bincount(owners, push) / counts**0.5).clip(-0.5, 0.5)


def unfolded(field: Volume) -> Volume:
    """``field``, with every determinant at least `LEAST_JACOBIAN`. Only voxels near a fold change.

    Flat corners are inflated until none is left. Where that stalls, the displacement diffuses, farther
    each time, which tends to a plain shift. A map with no anatomy left to keep is refused.
    """
    xp, moves = array_module(field.data), in_voxels(field)
    voxels = xp.flatnonzero(~(least_determinants(moves) >= LEAST_JACOBIAN))
    if not len(voxels):
        return field
    share = len(voxels) / moves[0].size
    require(share < _MOST_FOLDED and xp.isfinite(moves).all(), f"the registration failed: {share:.0%} of its map folds")
    flat, folded, attempts = moves.reshape(3, -1), _Neighbourhood(voxels, field.shape), 0
    while len(folded.voxels):
        attempts += 1
        require(attempts <= _MOST_ATTEMPTS, "the registration failed: its map is too tangled to be the brain's")
        if attempts % _PATIENCE:
            folded.inflate(flat)
            changed = folded.grown()
        else:
            reach = attempts // _PATIENCE
            changed = folded.grown(reach)
            for _ in range(reach**2):
                changed.relax(flat)
        folded = changed.grown().folded(flat)
    return field.holding(transform_points(field.affine * [1, 1, 1, 0], moves))
