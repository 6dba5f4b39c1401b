"""Showing a volume to a 2D network: as sagittal, coronal and axial slices, each with its neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..transcscn.network import Network
from ..volume import Volume, bounding_box

type Networks = Mapping[str, Network]
"""The anatomy model: a trained network for each of its stages."""

VIEWS = (0, 1, 2)
"""The axis that each view cuts across."""

ATLAS_RADIUS_MM = 80.0

_NEIGHBOURS = np.array([-3, -1, 0, 1, 3])
_BRIGHTEST = 8
_MARGIN = 3


def places(grid: Volume, pose: np.ndarray) -> np.ndarray:
    """The 3×4 matrix from a grid's voxels to the atlas, in units of its radius."""
    return np.linalg.solve(pose, grid.affine)[:3] / ATLAS_RADIUS_MM


def across(matrix: np.ndarray, view: int, corner: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """A matrix's rows, each a linear function of the voxel, over a rectangle of one slice: (height, width, rows)."""
    down, along = (matrix[:, axis] for axis in VIEWS if axis != view)
    first = (matrix @ [*corner, 1] + np.arange(size[0])[:, None] * down).astype(np.float32)
    return first[:, None] + (np.arange(size[1])[:, None] * along).astype(np.float32)


def rectangle(array: np.ndarray, view: int, corner: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """A window of every slice of a view, (slices, height, width, ...). It may be cut short by the array's edge."""
    top, left = (corner[axis] for axis in VIEWS if axis != view)
    return np.moveaxis(array, view, 0)[:, top : top + size[0], left : left + size[1]]


@dataclass(frozen=True)
class Scene:
    """What a network is given: ``shades`` of an image, and ``hints``, which are linear functions of the voxel."""

    shades: np.ndarray
    hints: np.ndarray

    DEPTH = len(_NEIGHBOURS)

    @classmethod
    def of(cls, image: Volume, pose: np.ndarray | None = None, constants: Sequence[float] = ()) -> Self:
        """``image`` is about 1 in the brain. On a logarithmic scale bright fat swamps nothing, and bias only adds."""
        rows = [*(() if pose is None else places(image, pose)), *([0, 0, 0, value] for value in constants)]
        shades = np.log1p(3 * image.data.clip(0, _BRIGHTEST)) / np.float32(np.log(4))
        return cls(shades, np.reshape(rows, (-1, 4)))

    def window(self, view: int, corner: Sequence[int], size: Sequence[int]) -> np.ndarray:
        """The network's input (height, width, channels) for the rectangle whose first voxel is ``corner``."""
        slices = (corner[view] + _NEIGHBOURS).clip(0, self.shades.shape[view] - 1)
        slab = rectangle(self.shades, view, corner, size)[slices]
        channels = np.zeros((*size, len(slices) + len(self.hints) + len(VIEWS)), np.float32)
        channels[: slab.shape[1], : slab.shape[2], : len(slices)] = slab.transpose(1, 2, 0)
        channels[..., len(slices) : -len(VIEWS)] = across(self.hints, view, corner, size)
        channels[..., view - len(VIEWS)] = 1
        return channels


def predict(network: Network, scene: Scene, wanted: np.ndarray, views: Sequence[int] = VIEWS) -> np.ndarray:
    """A network's outputs (channels, x, y, z), averaged over the views. They hold only where ``wanted``."""
    stride = int(np.prod(network.strides))
    total = np.zeros((*wanted.shape, network.weights["target.0.filters"].shape[2]), np.float32)
    for view in views:
        for index, plane in enumerate(np.moveaxis(wanted, view, 0)):
            if not plane.any():
                continue
            rows, columns = bounding_box(plane, _MARGIN)
            corner = np.insert([rows.start, columns.start], view, index).tolist()
            target = np.moveaxis(total, view, 0)[index, rows, columns]
            height, width = target.shape[:2]
            window = scene.window(view, corner, (height + -height % stride, width + -width % stride))
            target += network.synthesize(window[None])[0, :height, :width]
    total /= len(views)
    return np.moveaxis(total, 3, 0)


def softmax(logits: np.ndarray, axis: int = 0) -> np.ndarray:
    """Probabilities, laid out contiguously."""
    shares = np.array(logits, order="C")
    shares -= shares.max(axis, keepdims=True)
    np.exp(shares.clip(-30, None, out=shares), out=shares)
    shares /= shares.sum(axis, keepdims=True)
    return shares
