"""From volumes to stacks of axial slices at the model's resolution, and from stacks to training crops."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..anatomy.regions import BRAIN, OUTSIDE
from ..store import Loader
from ..volume import Volume, bounding_box
from .settings import SynthesisSettings

ALL_CHANNELS = slice(None)

_PIXEL_TOLERANCE = 0.1
_BRAIN_RADIUS_MM = 80
_HEAD_WEIGHT = 0.25
_STRIPPED_SHARE = 0.2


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
    """A stack (z, x, y, channels) of sources, then targets, then the region map; and its grid."""

    load: Loader
    affine: np.ndarray
    channels: Any = ALL_CHANNELS

    def only(self, *images: int) -> "Example":
        """The same example with only these images, in this order."""
        return Example(self.load, self.affine, (*images, -1))

    @cached_property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def centre(self) -> np.ndarray:
        return brain_centre(self.load())

    def volume(self) -> Volume:
        return Volume(from_stack(self.load()[..., self.channels]), self.affine)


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


@dataclass(frozen=True)
class Batch:
    """Crops (count, x, y, channels). ``weights`` says how much each target pixel counts."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _crop(example: Example, settings: SynthesisSettings, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A slab (depth, crop, crop, channels) around a random voxel of the region, and its corner."""
    stack = example.load()
    centres = rng.integers(stack.shape[:3], size=(32, 3))
    z, *centre = centres[np.argmax(stack[*centres.T, -1] > OUTSIDE)]
    x, y = (
        int(np.clip(at - settings.crop // 2, 0, max(size - settings.crop, 0)))
        for at, size in zip(centre, stack.shape[1:3], strict=True)
    )
    slices = neighbours(np.array(z), len(stack), example.spacing[2], settings)
    part = stack[slices, x : x + settings.crop, y : y + settings.crop][..., example.channels]
    slab = np.zeros((settings.depth, settings.crop, settings.crop, part.shape[3]), np.float32)
    slab[:, : part.shape[1], : part.shape[2]] = part
    return slab, np.array([x, y, z]) - example.centre


def _vary_scanner(sources: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Give each crop and contrast another contrast curve, gain and residual bias field."""
    count, _, size, _, contrasts = sources.shape
    gamma, gain, tilt_x, tilt_y = strength * rng.standard_normal((4, count, 1, 1, 1, contrasts), np.float32)
    ramp = np.linspace(-1, 1, size, dtype=np.float32)[:, None]
    field = np.exp(0.03 * gain + 0.02 * tilt_x * ramp[:, None] + 0.02 * tilt_y * ramp)
    return np.exp(np.log(sources.clip(0) + 1e-6) * np.exp(0.1 * gamma)) * field


def draw_batch(
    examples: Sequence[Example],
    sources: int,
    settings: SynthesisSettings,
    rng: np.random.Generator,
    augment: bool = True,
) -> Batch:
    """Random crops of examples whose first ``sources`` channels are the network's input."""
    chosen = [examples[index] for index in rng.integers(len(examples), size=settings.batch_size)]
    slabs, corners = (np.stack(part) for part in zip(*(_crop(e, settings, rng) for e in chosen), strict=True))
    if augment:
        stripped = rng.random(len(slabs)) < _STRIPPED_SHARE  # A model of whole heads also learns stripped ones.
        slabs[stripped] *= slabs[stripped, ..., -1:] == BRAIN
        slabs[..., :sources] = _vary_scanner(slabs[..., :sources], settings.augmentation, rng)
    targets, region = slabs[..., sources:-1], slabs[..., -1:]
    inputs = network_input(slabs[..., [*range(sources), -1]], corners, np.stack([e.spacing for e in chosen]))
    weights = (region > OUTSIDE) * np.float32(_HEAD_WEIGHT) + (region == BRAIN) * np.float32(1 - _HEAD_WEIGHT)
    crops = inputs, as_channels(targets), as_channels(np.broadcast_to(weights, targets.shape))
    if augment:  # Only left and right are exchanged: contrasts are offset in ways that other turns would hide.
        for part in crops:
            part[::2] = part[::2, ::-1]
    return Batch(*crops)
