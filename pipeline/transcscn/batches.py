"""Random crops of examples, as other scanners might have shown them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from numba import njit, prange

from ..anatomy.regions import BRAIN, OUTSIDE
from ..backend import kernel
from .settings import SynthesisSettings
from .slicing import Example, as_channels, neighbours, network_input

_LACKING = -2
_HEAD_WEIGHT = 0.15
_SCANNER_SPREADS = np.array([0.2, 0.03, 0.02, 0.02], np.float32)  # Of the curve's bend, the gain, and both tilts.
_STRIPPED_SHARE = 0.2
_PLACE_NOISE_MM = 24  # Shared among the examples: a network learns a few by their places, but not many.


class Batch(NamedTuple):
    """Crops (count, x, y, channels). ``weights`` says how much each target pixel counts."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _channels(example: Example) -> list[int]:
    """Which of its stack's channels an example shows. The last is the region map."""
    if example.images is None:
        return list(range(example.shape[3]))
    return [*(_LACKING if image is None else image for image in example.images), -1]


@njit(cache=True)
def _copy(part: np.ndarray, channels: np.ndarray, slab: np.ndarray) -> None:
    """From a stack's (z, x, y, channels) to a slab's (channels, z, x, y)."""
    depth, height, width, _ = part.shape
    for place, channel in enumerate(channels):
        for z in range(depth if channel != _LACKING else 0):
            for x in range(height):
                for y in range(width):
                    slab[place, z, x, y] = part[z, x, y, channel]


def _crop(
    example: Example, place: np.ndarray, channels: np.ndarray, slab: np.ndarray, settings: SynthesisSettings
) -> tuple[int, int, int]:
    """Fill a slab from around a place, and give its corner."""
    crop, (z, *centre), (count, *sizes, _) = settings.crop, place.tolist(), example.shape
    x, y = (max(min(at - crop // 2, size - crop), 0) for at, size in zip(centre, sizes, strict=True))
    rows = example.rows(neighbours(z, count, example.spacing[2], settings), x, x + crop)
    _copy(rows[:, :, y : y + crop], channels, slab)
    return x, y, z


def _mirror(slabs: np.ndarray, corners: np.ndarray) -> None:
    """Only left and right are exchanged: contrasts are offset in ways that other turns would hide."""
    slabs[...] = slabs[..., ::-1, :]
    corners[:, 0] = 1 - slabs.shape[3] - corners[:, 0]


@kernel
def _vary_scanner(slabs: np.ndarray, changes: np.ndarray) -> None:
    """Give each crop's first contrasts, in place, another curve, gain and bias field: a row of ``changes`` each."""
    count, _, depth, size, _ = slabs.shape
    one, ramp = np.float32(1), np.linspace(-1, 1, size).astype(np.float32)
    for item in prange(count):
        for contrast in range(changes.shape[1]):
            bend, gain, tilt_x, tilt_y = changes[item, contrast]
            for z in range(depth):
                for x in range(size):
                    for y in range(size):
                        value = max(slabs[item, contrast, z, x, y], np.float32(0))
                        curve = one + bend * (value - one) / (value + one)  # Like a power, and far quicker.
                        field = one + gain + tilt_x * ramp[x] + tilt_y * ramp[y]
                        slabs[item, contrast, z, x, y] = value * curve * field


@kernel
def _weights(slabs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How much each pixel of the slabs' targets counts, which is nothing unless that target is ``known``."""
    count, _, depth, size, _ = slabs.shape
    out = np.empty((count, known.shape[1], depth, size, size), np.float32)
    for item in prange(count):
        regions = slabs[item, -1].ravel()
        for target in range(known.shape[1]):
            weights = out[item, target].ravel()
            for i in range(len(regions)):
                weights[i] = known[item, target] * (1 if regions[i] == BRAIN else _HEAD_WEIGHT * (regions[i] > OUTSIDE))
    return out


def draw_batch(
    examples: Sequence[Example],
    sources: int,
    settings: SynthesisSettings,
    rng: np.random.Generator,
    augment: bool = True,
) -> Batch:
    """Random crops of examples whose first ``sources`` channels are the network's input."""
    chosen = [examples[index] for index in rng.integers(len(examples), size=settings.batch_size)]
    places = [example.places[rng.integers(len(example.places))] for example in chosen]
    channels = np.array([_channels(example) for example in chosen])
    slabs = np.zeros((*channels.shape, settings.depth, settings.crop, settings.crop), np.float32)
    corners = np.array([_crop(*one, settings) for one in zip(chosen, places, channels, slabs, strict=True)], float)
    corners -= [example.centre for example in chosen]
    spacings = np.array([example.spacing for example in chosen])
    if augment:
        for slab in compress(slabs, rng.random(len(slabs)) < _STRIPPED_SHARE):  # A model of heads learns brains too.
            slab *= slab[-1] == BRAIN
        changes = np.moveaxis(rng.standard_normal((4, len(slabs), sources), np.float32), 0, -1)
        _vary_scanner(slabs, settings.augmentation * _SCANNER_SPREADS * changes)
        _mirror(slabs[::2], corners[::2])
        corners += rng.normal(0, _PLACE_NOISE_MM / len(examples), corners.shape) / spacings
    weights = _weights(slabs, channels[:, sources:-1] != _LACKING)
    images, weights = np.moveaxis(slabs, 1, -1), np.moveaxis(weights, 1, -1)
    return Batch(
        network_input(images[..., :sources], images[..., -1], corners, spacings),
        as_channels(images[..., sources:-1], 0),
        as_channels(weights, 0),
    )
