"""From volumes to stacks of axial slices at the model's resolution, and from stacks to training crops."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..store import Loader
from ..volume import Volume, bounding_box
from .settings import SynthesisSettings

OUTSIDE, HEAD, BRAIN = 0, 1, 2
"""The values of a region map."""

_PIXEL_TOLERANCE = 0.1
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


def slice_stack(images: Sequence[Volume], region: Volume, pixel_mm: float) -> Volume:
    """Aligned images and their region map as the channels of one volume, cropped to the region."""
    covered = region.data > OUTSIDE
    layers = [*(image.data * covered for image in images), covered, region.data == BRAIN]
    box = bounding_box(covered, np.array([4, 4, 0]))
    resized = at_resolution(region.holding(np.stack(layers, dtype=np.float32)).cropped(box), pixel_mm)
    labels = (resized.data[-2:] > 0.5).sum(0, keepdims=True)
    return resized.holding(np.concatenate([resized.data[:-2].clip(0), labels], dtype=np.float32))


def neighbours(centres: np.ndarray, count: int, slice_mm: float, settings: SynthesisSettings) -> np.ndarray:
    """The slices that the network sees around each of ``centres``, in a stack of ``count``."""
    offsets = np.arange(-settings.context_slices, settings.context_slices + 1)
    return (centres[..., None] + offsets * max(1, round(settings.context_mm / slice_mm))).clip(0, count - 1)


def as_channels(slabs: np.ndarray) -> np.ndarray:
    """(count, depth, x, y, contrasts) as (count, x, y, depth · contrasts)."""
    count, _, height, width, _ = slabs.shape
    return np.ascontiguousarray(slabs.transpose(0, 2, 3, 1, 4)).reshape(count, height, width, -1)


@dataclass(frozen=True)
class Example:
    """A stack (z, x, y, channels) of sources, then targets, then the region map; and its grid."""

    load: Loader
    affine: np.ndarray

    @property
    def slice_mm(self) -> float:
        return float(np.linalg.norm(self.affine[:3, 2]))

    def volume(self) -> Volume:
        return Volume(from_stack(self.load()), self.affine)


@dataclass(frozen=True)
class Batch:
    """Crops (count, x, y, channels). ``weights`` says how much each target pixel counts."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _crop(example: Example, settings: SynthesisSettings, rng: np.random.Generator) -> np.ndarray:
    """A slab around a random voxel of the region: (depth, crop, crop, channels)."""
    stack = example.load()
    centres = rng.integers(stack.shape[:3], size=(32, 3))
    z, *centre = centres[np.argmax(stack[*centres.T, -1] > OUTSIDE)]
    x, y = (
        int(np.clip(at - settings.crop // 2, 0, max(size - settings.crop, 0)))
        for at, size in zip(centre, stack.shape[1:3], strict=True)
    )
    slices = neighbours(np.array(z), len(stack), example.slice_mm, settings)
    part = stack[slices, x : x + settings.crop, y : y + settings.crop]
    slab = np.zeros((settings.depth, settings.crop, settings.crop, stack.shape[3]), np.float32)
    slab[:, : part.shape[1], : part.shape[2]] = part
    return slab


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
    slabs = []
    for index in rng.integers(len(examples), size=settings.batch_size):
        slab = _crop(examples[index], settings, rng)
        if augment:
            if rng.random() < _STRIPPED_SHARE:  # A model of whole heads also learns stripped ones.
                slab *= slab[..., -1:] == BRAIN
            slab = np.flip(slab, tuple(np.flatnonzero(rng.random(3) < 0.5)))
            slab = slab.swapaxes(1, 2) if rng.random() < 0.5 else slab
        slabs.append(slab)
    crops = np.stack(slabs)
    inputs, targets, region = crops[..., :sources], crops[..., sources:-1], crops[..., -1:]
    if augment:
        inputs = _vary_scanner(inputs, settings.augmentation, rng)
    weights = (region > OUTSIDE) * np.float32(_HEAD_WEIGHT) + (region == BRAIN) * np.float32(1 - _HEAD_WEIGHT)
    return Batch(as_channels(inputs), as_channels(targets), as_channels(np.broadcast_to(weights, targets.shape)))
