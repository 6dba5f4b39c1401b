"""An image with its place in the world, and moving it between grids."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from . import separable
from .backend import Array, array_module, like
from .primitives.interpolation import sample
from .primitives.products import matmul

SAME_PLACE_MM = 1e-3
_SLAB_VOXELS = 2**21


def transform_points(matrix: np.ndarray, points: Array) -> Array:
    """Apply a 4×4 matrix to points (3, ...)."""
    moved = matmul(like(matrix[:3, :3], points), points.reshape(3, -1))
    moved += like(matrix[:3, 3:], points)
    return moved.reshape(points.shape)


def voxel_indices(shape: tuple[int, ...], model: Array) -> Array:
    """Every voxel's own position, (3, x, y, z), on the device and in the precision of ``model``."""
    return array_module(model).indices(shape, dtype=model.dtype)


def translation(offset: np.ndarray | list[float]) -> np.ndarray:
    """The 4×4 matrix that adds ``offset``."""
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def bounding_box(mask: np.ndarray, margins: np.ndarray | int = 0) -> tuple[slice, ...]:
    """The smallest box around a mask that is not empty, widened by ``margins`` voxels inside the array."""
    box = []
    for axis, margin in enumerate(np.broadcast_to(margins, mask.ndim)):
        used = np.flatnonzero(mask.any(tuple(other for other in range(mask.ndim) if other != axis)))
        box.append(slice(int(max(used[0] - margin, 0)), int(min(used[-1] + 1 + margin, mask.shape[axis]))))
    return tuple(box)


@dataclass(frozen=True)
class Volume:
    """An image, with its place in the world.

    Attributes
    ----------
    data : array
        (x, y, z), or (channels, x, y, z). A single slice has one voxel along z.
    affine : numpy.ndarray
        The 4×4 matrix from voxels to RAS millimetres.
    """

    data: Array
    affine: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape[-3:]

    @property
    def spacing(self) -> np.ndarray:
        """The voxel's edges in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def is_slice(self) -> bool:
        return self.shape[2] == 1

    def holding(self, data: Array) -> Self:
        """Other data on the same grid."""
        return type(self)(data, self.affine)

    def same_grid(self, other: Volume) -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, rtol=0, atol=SAME_PLACE_MM)

    def cropped(self, box: tuple[slice, ...]) -> Self:
        return type(self)(self.data[..., *box], self.affine @ translation([edge.start for edge in box]))

    def padded(self, voxels: np.ndarray | int = 1) -> Self:
        """With a border of zeros; a single slice stays single."""
        margins = (voxels * (np.array(self.shape) > 1)).tolist()
        widths = [(0, 0)] * (self.data.ndim - 3) + [(margin, margin) for margin in margins]
        data = array_module(self.data).pad(self.data, widths)
        return type(self)(data, self.affine @ translation([-margin for margin in margins]))

    def resized(self, spacing: float | np.ndarray) -> Self:
        """On a grid with the same corner voxels, and about ``spacing`` mm between voxels."""
        steps = np.array(self.shape) - 1
        new_steps = np.where(steps, np.maximum(np.round(steps * self.spacing / spacing), 1), 0).astype(int)
        ratios = np.maximum(steps, 1) / np.maximum(new_steps, 1)
        data = separable.resize(self.data, (new_steps + 1).tolist())
        return type(self)(data, self.affine @ np.diag([*ratios, 1]))

    def coarsened(self, spacing: float) -> Self:
        """Resized along the axes whose voxels are finer than ``spacing`` mm."""
        return self.resized(np.maximum(self.spacing, spacing))

    def smoothed_for(self, spacing: float) -> Self:
        """Blurred, so that it can be sampled ``spacing`` mm apart."""
        return self.holding(separable.smooth(self.data, [separable.antialiasing(spacing / s) for s in self.spacing]))

    def positions(self) -> Array:
        """Every voxel's place in mm: (3, x, y, z)."""
        return transform_points(self.affine, voxel_indices(self.shape, self.data))

    def centroid(self) -> np.ndarray:
        """The centre of mass in mm."""
        profiles = (self.data.sum(tuple({0, 1, 2} - {axis}), dtype=float) for axis in range(3))
        return (self.affine @ [*(np.arange(len(p)) @ p / p.sum() for p in profiles), 1])[:3]

    def at(self, voxels: Array, extend: bool = False) -> Array:
        """Values at ``voxels`` (3, ...). Outside the grid they are zero, or with ``extend`` the edge's."""
        values = sample(self.data.reshape(-1, *self.shape), voxels)
        if not extend:
            for position, size in zip(voxels, self.shape, strict=True):
                values *= abs(position - (size - 1) / 2) <= size / 2
        return values.reshape(*self.data.shape[:-3], *voxels.shape[1:])

    def onto(self, grid: Volume, matrix: np.ndarray | None = None, extend: bool = False) -> Self:
        """Interpolated on ``grid``. ``matrix`` maps the grid's millimetres to this volume's."""
        target = grid.affine if matrix is None else matrix @ grid.affine
        if self.same_grid(Volume(grid.data, target)):
            return type(self)(self.data, grid.affine)
        to_voxels = np.linalg.solve(self.affine, target)
        rows, plane = grid.shape[0], grid.shape[1:]
        step, slabs = max(1, _SLAB_VOXELS // (plane[0] * plane[1])), []
        for first in range(0, rows, step):
            indices = voxel_indices((min(step, rows - first), *plane), self.data)
            slabs.append(self.at(transform_points(to_voxels @ translation([first, 0, 0]), indices), extend))
        return type(self)(array_module(self.data).concatenate(slabs, axis=-3), grid.affine)

    def averaged_onto(self, grid: Volume) -> Self:
        """On a grid with the same axes. Each of its voxels gets the mean of what it covers."""
        matrix = np.linalg.solve(self.affine, grid.affine)
        axes = zip(self.shape, grid.shape, matrix.diagonal(), matrix[:, 3], strict=False)
        matrices = [separable.averaging(old, start + step * np.arange(new), step) for old, new, step, start in axes]
        return type(self)(separable.apply(self.data, matrices), grid.affine)


def grid_around(low: np.ndarray, high: np.ndarray, spacing: float) -> Volume:
    """An empty RAS grid of cubic voxels that spans two corners, given in mm."""
    shape = np.ceil((high - low) / spacing - 1e-6).astype(int) + 1
    return Volume(np.zeros(shape, np.float32), translation(low) @ np.diag([spacing] * 3 + [1]))
