"""From volumes to stacks of axial slices at the model's resolution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import prange

from ..anatomy.regions import BRAIN, HEAD, OUTSIDE
from ..backend import kernel
from ..store import ArrayFile, Loader
from ..volume import Volume, bounding_box
from .settings import SynthesisSettings

_PIXEL_TOLERANCE = 0.1
_BRAIN_RADIUS_MM = 80
_PLACES, _SAMPLES = 8192, 100
_EYE_MM, _EYE_REACH_MM = (30, 72, -28), (18, 22, 28)  # From the brain's centre, and how far heads differ in that.
_EYE_SHARE = 1 / 12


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


def neighbours(centre: int, count: int, slice_mm: float, settings: SynthesisSettings) -> list[int]:
    """The slices that the network sees around ``centre``, in a stack of ``count``."""
    step, reach = max(1, round(settings.context_mm / float(slice_mm))), settings.context_slices
    return [min(max(centre + offset * step, 0), count - 1) for offset in range(-reach, reach + 1)]


@kernel
def as_channels(slabs: np.ndarray, spare: int) -> np.ndarray:
    """(count, depth, x, y, contrasts) as (count, x, y, depth · contrasts), and then some ``spare`` channels."""
    count, depth, height, width, contrasts = slabs.shape
    out = np.empty((count, height, width, depth * contrasts + spare), np.float32)
    for line in prange(count * height):
        item, x = divmod(np.int64(line), height)
        for z in range(depth):
            for contrast in range(contrasts):
                for y in range(width):
                    out[item, x, y, z * contrasts + contrast] = slabs[item, z, x, y, contrast]
    return out


def brain_centre(stack: np.ndarray) -> np.ndarray:
    """The brain's centre (x, y, z) in a stack's voxels."""
    return np.roll(np.argwhere(stack[:, ::2, ::2, -1] == BRAIN).mean(0) * [1, 2, 2], -1)


@kernel
def _mark_places(images: np.ndarray, regions: np.ndarray, corners: np.ndarray, scales: np.ndarray) -> None:
    count, height, width = regions.shape
    for line in prange(count * height):
        item, x = divmod(np.int64(line), height)
        for y in range(width):
            inside = regions[item, x, y] > OUTSIDE
            images[item, x, y, -3] = inside * scales[item, 0] * abs(corners[item, 0] + x)
            images[item, x, y, -2] = inside * scales[item, 1] * (corners[item, 1] + y)
            images[item, x, y, -1] = inside * scales[item, 2] * corners[item, 2]


def network_input(sources: np.ndarray, regions: np.ndarray, corners: np.ndarray, spacings: np.ndarray) -> np.ndarray:
    """Slabs of sources as channels, plus each pixel's place: from the midline, forwards and up.

    ``regions`` are the slabs' region maps, and ``corners`` their first pixels, in voxels from the brain's centre.
    """
    images = as_channels(sources, 3)
    _mark_places(images, regions[:, regions.shape[1] // 2], corners, spacings / _BRAIN_RADIUS_MM)
    return images


@dataclass(frozen=True)
class Example:
    """A stack (z, x, y, channels) of sources, then targets, then the region map; and its grid.

    One made by `only` shows the ``images`` of a ``whole`` one. ``None`` among them is an image that the session lacks.
    """

    load: Loader
    affine: np.ndarray
    images: tuple[int | None, ...] | None = None
    whole: Example | None = None

    def only(self, *images: int | None) -> Example:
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

    def rows(self, slices: list[int], start: int, stop: int) -> np.ndarray:
        """``stack[slices, start:stop]``, with all the stack's channels."""
        if isinstance(self.load, ArrayFile):
            return self.load.rows(slices, start, stop)
        return self.load()[slices, start:stop]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """That of the stack."""
        return self.whole.shape if self.whole else self.load().shape

    @cached_property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def centre(self) -> np.ndarray:
        return self.whole.centre if self.whole else brain_centre(self.load())

    def _is_at_an_eye(self, places: np.ndarray) -> np.ndarray:
        mm = (places[:, [1, 2, 0]] - self.centre) * self.spacing
        mm[:, 0] = abs(mm[:, 0])
        return np.linalg.norm((mm - _EYE_MM) / _EYE_REACH_MM, axis=1) < 1

    @cached_property
    def places(self) -> np.ndarray:
        """Voxels (z, x, y) to put crops around: half of them anywhere in the region, and half in the brain.

        Some of the first go to the eyes, which are too small to be learned by chance, and too bright to be missed.
        """
        if self.whole:
            return self.whole.places
        region, rng = self.load()[..., -1], np.random.default_rng(0)
        voxels = [rng.choice(np.flatnonzero(mask), _PLACES // 2) for mask in (region > OUTSIDE, region == BRAIN)]
        places = np.transpose(np.unravel_index(np.concatenate(voxels), region.shape)).astype(np.int16)
        eyes = places[self._is_at_an_eye(places) & (region[*places.T] == HEAD)]
        if len(eyes):
            count = round(_EYE_SHARE * _PLACES)
            places[:count] = rng.choice(eyes, count)
        return places

    @property
    def has(self) -> np.ndarray:
        """For each of its images, whether the session has it."""
        return self.shown(self.load()[*self.places[-_SAMPLES:].T]).any(0)[:-1]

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
