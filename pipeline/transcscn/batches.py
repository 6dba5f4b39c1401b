"""Random crops of examples, as other scanners might have shown them."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..anatomy.regions import BRAIN, OUTSIDE
from .settings import SynthesisSettings
from .slicing import Example, as_channels, neighbours, network_input

_HEAD_WEIGHT = 0.15
_STRIPPED_SHARE = 0.2
_PLACE_NOISE_MM = 24  # Shared among the examples: a network learns a few by their places, but not many.


class Batch(NamedTuple):
    """Crops (count, x, y, channels). ``weights`` says how much each target pixel counts."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def _channels(example: Example) -> Sequence[int | None]:
    """Which of its stack's channels an example shows. The last is the region map."""
    return range(example.load().shape[3]) if example.images is None else (*example.images, -1)


def _empty_slabs(channels: int, settings: SynthesisSettings) -> np.ndarray:
    """(count, depth, crop, crop, channels). Each channel lies apart in memory, as NumPy is slow along a short axis."""
    shape = channels, settings.batch_size, settings.depth, settings.crop, settings.crop
    return np.moveaxis(np.zeros(shape, np.float32), 0, -1)


def _crop(example: Example, place: np.ndarray, slab: np.ndarray, settings: SynthesisSettings) -> tuple[int, int, int]:
    """Fill a slab from around a place, and give its corner."""
    stack, crop, (z, *centre) = np.asarray(example.load()), settings.crop, place.tolist()
    x, y = (max(min(at - crop // 2, size - crop), 0) for at, size in zip(centre, stack.shape[1:3], strict=True))
    part = stack[neighbours(place[0], len(stack), example.spacing[2], settings), x : x + crop, y : y + crop]
    for channel, image in enumerate(_channels(example)):
        if image is not None:
            slab[:, : part.shape[1], : part.shape[2], channel] = part[..., image]
    return x, y, z


def _mirror(slabs: np.ndarray, corners: np.ndarray) -> None:
    """Only left and right are exchanged: contrasts are offset in ways that other turns would hide."""
    slabs[...] = slabs[:, :, ::-1]
    corners[:, 0] = 1 - slabs.shape[2] - corners[:, 0]


def _vary_scanner(sources: np.ndarray, strength: float, rng: np.random.Generator) -> None:
    """Give each crop and contrast, in place, another contrast curve, gain and residual bias field."""
    count, _, size, _, contrasts = sources.shape
    gamma, gain, tilt_x, tilt_y = strength * rng.standard_normal((4, count, 1, 1, 1, contrasts), np.float32)
    ramp = np.linspace(-1, 1, size, dtype=np.float32)[:, None]
    field = np.exp(0.03 * gain + 0.02 * tilt_x * ramp[:, None] + 0.02 * tilt_y * ramp)
    for contrast, images in enumerate(np.moveaxis(sources, -1, 0)):
        logs = np.log(np.maximum(images, 0) + 1e-6)
        images[...] = np.exp(logs * np.exp(0.1 * gamma[..., contrast])) * field[..., contrast]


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
    slabs = _empty_slabs(len(_channels(chosen[0])), settings)
    corners = np.array([_crop(*one, settings) for one in zip(chosen, places, slabs, strict=True)], float)
    corners -= [example.centre for example in chosen]
    spacings, regions = np.array([example.spacing for example in chosen]), slabs[..., -1]
    if augment:
        for slab in compress(slabs, rng.random(len(slabs)) < _STRIPPED_SHARE):  # A model of heads learns brains too.
            slab *= slab[..., -1:] == BRAIN
        _vary_scanner(slabs[..., :sources], settings.augmentation, rng)
        _mirror(slabs[::2], corners[::2])
        corners += rng.normal(0, _PLACE_NOISE_MM / len(examples), corners.shape) / spacings
    weights = (regions > OUTSIDE) * np.float32(_HEAD_WEIGHT) + (regions == BRAIN) * np.float32(1 - _HEAD_WEIGHT)
    known = np.array([[image is not None for image in _channels(e)[sources:-1]] for e in chosen])
    return Batch(
        network_input(slabs[..., :sources], regions, corners, spacings),
        as_channels(slabs[..., sources:-1], 0),
        as_channels(weights[..., None] * known[:, None, None, None], 0),
    )
