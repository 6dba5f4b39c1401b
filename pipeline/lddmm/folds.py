"""Keeping a dense map free of folds, on the very grid that is written.

The flow of a smooth velocity is a diffeomorphism, but a spline through a few of its nodes need not be. ITK reads
a field as trilinear within each cell, so a voxel is judged in all eight cells that meet at it. The mean of those
eight determinants is the one by central differences, which is thus positive too.
"""

from functools import reduce
from itertools import product

import numpy as np

from .. import separable
from ..backend import Array, array_module, like
from ..errors import InputError, require
from ..primitives.scatter import scatter
from ..volume import Volume, transform_points
from .matrices import cross, determinant

LEAST_JACOBIAN = 0.01
_INFLATED = 0.06
_INFLATIONS = 25
_BLURS_MM = (1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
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

    def grown(self) -> _Neighbourhood:
        touched = [self.voxels, *(side for pair in self.sides for side in pair)]
        xp = array_module(self.voxels)
        return _Neighbourhood(xp.unique(xp.concatenate(touched)), self.shape)

    def _steps(self, moves: Array) -> list[tuple[Array, Array]]:
        own, steps = moves[:, self.voxels], []
        for axis, (before, after) in enumerate(self.sides):
            into, out = own - moves[:, before], moves[:, after] - own
            into[axis] += 1
            out[axis] += 1
            steps.append((into, out))
        return steps

    def folded(self, moves: Array) -> _Neighbourhood:
        return _Neighbourhood(self.voxels[_least_determinant(self._steps(moves)) < LEAST_JACOBIAN], self.shape)

    def inflate(self, moves: Array, spacing: np.ndarray) -> None:
        """Move the four voxels of each flat corner, in place, by the fewest mm that would restore its volume."""
        xp, steps = array_module(moves), self._steps(moves)
        ease = like((spacing.min() / spacing[:, None]) ** 2, moves)
        targets, pushes = [], []
        for corner in product((0, 1), repeat=3):
            edges = [steps[axis][side] for axis, side in enumerate(corner)]
            shortfall = _INFLATED - determinant(edges)
            flat = shortfall > 0
            slopes = [cross(edges[axis - 2], edges[axis - 1]) * (2 * side - 1) for axis, side in enumerate(corner)]
            slopes.append(-sum(slopes))
            size = shortfall / (sum((ease * slope * slope).sum(0) for slope in slopes) + 1e-3)
            ends = [*(self.sides[axis][side] for axis, side in enumerate(corner)), self.voxels]
            targets += [end[flat] for end in ends]
            pushes += [(size * ease * slope)[:, flat] for slope in slopes]
        voxels, owners, counts = xp.unique(xp.concatenate(targets), return_inverse=True, return_counts=True)
        totals = scatter(xp.concatenate(pushes, axis=1), len(voxels), owners)
        moves[:, voxels] += (totals / counts**0.5).clip(-0.5, 0.5)


def _folded(moves: Array) -> _Neighbourhood:
    voxels = array_module(moves).flatnonzero(~(least_determinants(moves) >= LEAST_JACOBIAN))
    return _Neighbourhood(voxels, moves.shape[1:])


def _blur_around(moves: Array, voxels: Array, sigmas: np.ndarray) -> None:
    """Smooth the displacement at these voxels, in place, and less and less away from them."""
    marks = array_module(moves).zeros_like(moves[0])
    marks.ravel()[voxels] = 1
    peak = np.prod([max(1, 2.5 * sigma) for sigma, size in zip(sigmas, marks.shape, strict=True) if size > 1])
    share = separable.smooth((separable.smooth(marks, sigmas) * float(2 * peak)).clip(0, 1), sigmas)
    moves += share * (separable.smooth(moves, sigmas) - moves)


def unfolded(field: Volume) -> Volume:
    """``field``, with every determinant at least `LEAST_JACOBIAN`. Only voxels near a fold change.

    Flat corners are inflated until none is left. Where that stalls, the displacement is blurred, more widely
    each time, which tends to a plain shift. A map with no anatomy left to keep is refused.
    """
    moves = in_voxels(field)
    flat, folded = moves.reshape(3, -1), _folded(moves)
    if not len(folded.voxels):
        return field
    share = len(folded.voxels) / moves[0].size
    is_finite = array_module(moves).isfinite(moves).all()
    require(share < _MOST_FOLDED and is_finite, f"the registration failed: {share:.0%} of its map folds")
    for blur_mm in _BLURS_MM:
        for _ in range(_INFLATIONS):
            folded.inflate(flat, field.spacing)
            folded = folded.grown().grown().folded(flat)
            if not len(folded.voxels):
                break
        else:
            _blur_around(moves, folded.voxels, blur_mm / field.spacing)
            folded = _folded(moves)
        if not len(folded.voxels):
            return field.holding(transform_points(field.affine * [1, 1, 1, 0], moves))
    raise InputError("the registration failed: its map is too tangled to be the brain's")
