"""From volumes to stacks of axial slices at the model's resolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..anatomy.regions import BRAIN, OUTSIDE
from ..store import Loader
from ..volume import Volume, bounding_box
from .settings import SynthesisSettings

_PIXEL_TOLERANCE = 0.1
_BRAIN_RADIUS_MM = 80
_PLACES = 8192


def at_resolution(channels: Volume, pixel_mm: float) -> Volume:
    """Resample in-plane to ``pixel_mm``. Slices stay as acquired, and so do pixels that are close enough."""
    spacing = channels.spacing
    differs = abs(np.log(spacing[:2] / pixel_mm)) > _PIXEL_TOLERANCE
    return channels.resized(np.array([*np.where(differs, pixel_mm, spacing[:2]), spacing[2]]))


def to_stack(channels: np.ndarray) -> np.ndarray:
    """(channels, x, y, z) as (z, x, y, channels)."""
    return np.ascontiguousarray(channels.transpose(3, 1, 2, 0))


def from_stack(stack: np.ndarray) -> np.ndarray:
    """Undo `to_stack`."""
    return np.ascontiguousarray(stack.transpose(3, 1, 2, 0))


def region_box(region: np.ndarray) -> tuple[slice, ...]:
    return bounding_box(region > OUTSIDE, np.array([4, 4, 0]))


def slice_stack(images: Sequence[Volume], region: Volume, pixel_mm: float) -> Volume:
    """Aligned images and their region map as the channels of one volume, cropped to the region."""
    box = region_box(region.data)
    region = region.cropped(box)
    covered = region.data > OUTSIDE
    layers = [*(image.data[box] * covered for image in images), covered, region.data == BRAIN]
    resized = at_resolution(region.holding(np.stack(layers, dtype=np.float32)), pixel_mm)
    labels = (resized.data[-2:] > 0.5).sum(0, keepdims=True)
    return resized.holding(np.concatenate([resized.data[:-2].clip(0), labels], dtype=np.float32))


def neighbours(centres: np.ndarray, count: int, slice_mm: float, settings: SynthesisSettings) -> np.ndarray:
    """The slices that the network sees around each of ``centres``, in a stack of ``count``."""
    offsets = np.arange(-settings.context_slices, settings.context_slices + 1)
    return (centres[..., None] + offsets * max(1, round(settings.context_mm / slice_mm))).clip(0, count - 1)


def as_channels(slabs: np.ndarray) -> np.ndarray:
    """(count, depth, x, y, contrasts) as (count, x, y, depth · contrasts)."""
    count, _, height, width, _ = slabs.shape
    return slabs.transpose(0, 2, 3, 1, 4).copy().reshape(count, height, width, -1)


def brain_centre(stack: np.ndarray) -> np.ndarray:
    """The brain's centre (x, y, z) in a stack's voxels."""
    return np.roll(np.argwhere(stack[:, ::2, ::2, -1] == BRAIN).mean(0) * [1, 2, 2], -1)


def network_input(slabs: np.ndarray, corners: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Slabs of sources and region as channels, plus each pixel's place: from the midline, forwards and up.

    ``corners`` are the slabs' first pixels, in voxels from the brain's centre.
    """
    count, depth, height, width, _ = slabs.shape
    pixels = np.indices((height, width, 1), np.float32)[..., 0].transpose(1, 2, 0)
    corners = corners.astype(np.float32).reshape(count, 1, 1, 3)
    scales = (spacings / _BRAIN_RADIUS_MM).astype(np.float32).reshape(count, 1, 1, 3)
    places = (pixels + corners) * scales * (slabs[:, depth // 2, ..., -1:] > OUTSIDE)
    places[..., 0] = abs(places[..., 0])
    return np.concatenate([as_channels(slabs[..., :-1]), places], axis=3)


@dataclass(frozen=True)
class Example:
    """A stack (z, x, y, channels) of sources, then targets, then the region map; and its grid.

    One made by `only` shows the ``images`` of a ``whole`` one. ``None`` among them is an image that the session lacks.
    """

    load: Loader
    affine: np.ndarray
    images: tuple[int | None, ...] | None = None
    whole: "Example | None" = None

    def only(self, *images: int | None) -> "Example":
        """The same example with only these images, in this order."""
        chosen = tuple(image if image is None or self.images is None else self.images[image] for image in images)
        return Example(self.load, self.affine, chosen, self.whole or self)

    def shown(self, part: np.ndarray) -> np.ndarray:
        """The chosen images and the region map, of any part of the stack. What is lacking is zero."""
        if self.images is None:
            return part
        chosen = part[..., [image or 0 for image in (*self.images, -1)]]
        chosen[..., [at for at, image in enumerate(self.images) if image is None]] = 0
        return chosen

    @cached_property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.whole.centre if self.whole else brain_centre(self.load())

    @cached_property
    def places(self) -> np.ndarray:
        """Voxels (z, x, y) to put crops around: half of them anywhere in the region, and half in the brain."""
        if self.whole:
            return self.whole.places
        region, rng = self.load()[..., -1], np.random.default_rng(0)
        voxels = [rng.choice(np.flatnonzero(mask), _PLACES // 2) for mask in (region > OUTSIDE, region == BRAIN)]
        return np.transpose(np.unravel_index(np.concatenate(voxels), region.shape)).astype(np.int16)

    def volume(self) -> Volume:
        return Volume(from_stack(self.shown(self.load())), self.affine)


def example_of(images: Sequence[Volume], region: np.ndarray, pixel_mm: float) -> Example:
    """Cut one session into the axial slices that training draws from, and hold them in memory.

    Parameters
    ----------
    images : sequence of Volume
        Aligned on one grid, each with a mean of 1 in the brain. A target comes last.
    region : numpy.ndarray
        On the images' grid: 0 in the air, 1 in the head, and 2 in the brain. For a stripped scan, twice its mask.
    pixel_mm : float
        The in-plane resolution of the model.

    Returns
    -------
    Example
        For `train`, or a `Cohort`.
    """
    sliced = slice_stack(images, images[0].holding(region), pixel_mm)
    stack = to_stack(sliced.data)
    return Example(lambda: stack, sliced.affine)
