"""What scanners and people do to a flawless image: bias, thick slices, noise, cutting and stripping."""

from dataclasses import dataclass

import numpy as np

from .. import separable
from ..anatomy.structures import MEMBERS
from ..volume import Volume
from .materials import NO_STRUCTURE
from .people import Person, smooth_noise
from .signals import paint

_STRIPPED_CHANCE, _ZEROED_AIR_CHANCE, _CUT_CHANCE, _UNIFORM_CHANCE = 0.4, 0.2, 0.45, 0.1
_LEAST_NOISE, _MOST_NOISE = 0.012, 0.12
_SLICE_DIRECTIONS = (0.17, 0.17, 0.66)  # Sagittal, coronal and axial.


@dataclass(frozen=True)
class SimulatedScan:
    """``log_bias`` lies on the person's grid, and ``image`` on the part of it in ``view``, at its own resolution."""

    image: Volume
    view: tuple[slice, ...]
    log_bias: Volume
    contrast: str


def _voxel_sizes(rng: np.random.Generator) -> np.ndarray:
    kind = rng.random()
    if kind < 0.35:
        return np.ones(3)
    if kind < 0.52:
        return np.full(3, rng.choice([rng.uniform(1, 2.2), rng.uniform(2, 4.2)]))
    sizes = np.full(3, max(rng.uniform(0.7, 1.4), 1))
    sizes[rng.choice(3, p=_SLICE_DIRECTIONS)] = rng.choice([3, rng.uniform(1.5, 6.5)])
    if rng.random() < 0.3:  # Resampled into axial slices afterwards.
        sizes[2] = max(sizes[2], 3)
    return sizes


def _log_bias(person: Person, rng: np.random.Generator) -> np.ndarray:
    """A smooth random field, plus the bright or dark centre that head coils give."""
    coarse = person.structures.holding(np.zeros(person.structures.shape, np.float32)).resized(12.0)
    centre = person.pose[:3, 3] + rng.normal([0, -18, 10], 15)
    radius = np.linalg.norm(coarse.positions() - centre.reshape(3, 1, 1, 1), axis=0) / 80
    field = rng.uniform(0, 0.16) * smooth_noise(coarse.shape, rng.uniform(5, 10), rng)
    field += rng.normal(0, 0.35) * np.exp(-1.5 * radius**2)
    return separable.resize(field * np.float32(rng.choice([0.3, 1])), person.structures.shape)


def _field_of_view(person: Person, rng: np.random.Generator) -> tuple[slice, ...]:
    """Clinical slices mostly end near the brain's top and bottom, and now and then well inside it."""
    view = [slice(0, size) for size in person.structures.shape]
    if rng.random() < _CUT_CHANCE:
        axis = rng.choice(3, p=[0.1, 0.1, 0.8])
        brain = person.brain_box[axis]
        low, high = rng.uniform(-20, 45 if rng.random() < 0.3 else 12, 2).astype(int)
        view[axis] = slice(max(brain.start + low, 0), min(brain.stop - high, view[axis].stop))
    return tuple(view)


def stripping_mask(person: Person, rng: np.random.Generator) -> np.ndarray:
    """Tools differ: some keep only grey and white matter, and others the fluid and a little bone."""
    structures = person.structures.data
    inside = (structures != NO_STRUCTURE).astype(np.float32)
    if rng.random() < 0.5:
        wobble = 0.12 * smooth_noise(inside.shape, 25, rng)
        return separable.smooth(inside, [2.5] * 3) > (rng.uniform(0.25, 0.8) + wobble).clip(0.1, 0.9)
    tissue = np.append(1 - MEMBERS[2], np.float32(0))[structures]
    core = separable.smooth(inside, [6.0] * 3) > 0.97
    return core | (separable.smooth(tissue, [rng.uniform(0.6, 3)] * 3) > rng.uniform(0.2, 0.5))


def _with_noise(image: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Rician noise, which reconstruction may have smoothed."""
    noise = separable.smooth(rng.standard_normal((2, *image.shape), np.float32), [rng.uniform(0, 0.9)] * 3)
    noise *= deviation / float(noise[0, ::4].std())
    return np.sqrt((image + noise[0]) ** 2 + noise[1] ** 2)


def recorded(data: np.ndarray, sizes: np.ndarray, most_noise: float, rng: np.random.Generator) -> np.ndarray:
    """Sharpened or blurred, and noisy. ``sizes`` are the voxel's edges in mm."""
    sharpness = rng.uniform(-0.8, 1.0)  # Below zero it blurs, as motion and resampling do.
    data = data + sharpness * (data - separable.smooth(data, np.where(sizes < 2.2, 1.0, 0.5)))
    deviation = np.exp(rng.uniform(np.log(_LEAST_NOISE), np.log(most_noise))) / sizes.prod() ** 0.12
    return _with_noise(data, float(deviation), rng)


def acquire(person: Person, contrast: str, rng: np.random.Generator) -> SimulatedScan:
    """One scan of a person, in which white matter is about 1."""
    flawless = person.placed(paint(person.materials, contrast, rng))
    log_bias, view, sizes = _log_bias(person, rng), _field_of_view(person, rng), _voxel_sizes(rng)
    biased = flawless.holding(flawless.data ** np.float32(np.exp(rng.normal(0, 0.08))) * np.exp(log_bias))
    image = biased.cropped(view).resized(sizes)
    tissue = flawless.cropped(view).resized(sizes).data
    data = recorded(image.data, sizes, _MOST_NOISE, rng)

    kind = rng.random()
    if kind < _STRIPPED_CHANCE:
        mask = flawless.holding(stripping_mask(person, rng).astype(np.float32))
        data *= mask.cropped(view).resized(sizes).data > 0.5
    elif kind < _STRIPPED_CHANCE + _ZEROED_AIR_CHANCE:
        data *= separable.smooth(tissue, rng.uniform(0, 3) / sizes) > rng.uniform(0.02, 0.2)
    elif contrast == "T1w" and rng.random() < _UNIFORM_CHANCE:  # MP2RAGE turns whatever is dark into bright noise.
        data = np.where(tissue < 0.15, rng.random(data.shape, np.float32) * np.float32(1.3), data)
    return SimulatedScan(image.holding(data), view, flawless.holding(log_bias), contrast)
