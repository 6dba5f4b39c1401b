"""Aligned pairs, made up from sessions that have one side only. Each is made once, and kept in the run's store."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from hashlib import sha256

import numpy as np

from .. import separable
from ..anatomy.regions import BRAIN, OUTSIDE
from ..backend import device_module, to_numpy
from ..lddmm.maps import pull
from ..lddmm.registration import Registration
from ..lddmm.settings import PLAIN
from ..lddmm.template import place
from ..volume import Volume
from .slicing import Example, to_stack
from .training import Run
from .translators import Translator

type Couple = tuple[Example, Example]

_MOST_PAIRS = 40
_MATCHING_MM = 2.0
_MATCHING = replace(PLAIN, window_mm=8, iterations=(15, 12))
_LARGEST_SURPRISE = 0.3  # A registered target that strays further from the rough one shows a lesion or a mismatch.
_BLOTCHES = {12: 0.2, 36: 0.3}  # For each size in mm, their strength as a share of the brain's spread.


def _brain(stack: Volume, image: np.ndarray | float) -> Volume:
    return stack.holding(((stack.data[-1] == BRAIN) * image).astype(np.float32))


def _by_outline(source: Volume, target: Volume) -> np.ndarray:
    return place(_brain(source, 1), _brain(target, 1), np.eye(4)).affine


def _paired(own: Volume, other: np.ndarray, own_first: bool, region: np.ndarray) -> np.ndarray:
    sides = (own.data[:-1], other) if own_first else (other, own.data[:-1])
    return to_stack(np.concatenate([*(side * (region > OUTSIDE) for side in sides), region[None]], dtype=np.float32))


def remembering(translator: Translator, run: Run, name: str) -> Translator:
    """For a slow translator that meets each session several times."""

    def apply(side: Volume) -> np.ndarray:
        key = sha256(side.data.tobytes() + side.affine.tobytes()).hexdigest()[:16]
        return np.asarray(run.store.keep(f"{name}-{key}", partial(translator.apply, side))())

    return replace(translator, apply=apply)


def couples(sources: Sequence[Example], targets: Sequence[Example], partners: int, turn: int = 0) -> list[Couple]:
    """Couples in which every session takes part about ``partners`` times, with others in each ``turn``."""
    most = max(len(sources), len(targets))
    count = min(most * partners, len(sources) * len(targets), _MOST_PAIRS)
    first = turn * count
    return [(sources[i % len(sources)], targets[(i + i // most) % len(targets)]) for i in range(first, first + count)]


def _register(couple: Couple, forward: Translator, device: str) -> np.ndarray:
    xp = device_module(device)
    source, target = (example.volume() for example in couple)
    expected = forward.apply(source)
    rough = _brain(source, expected[0]).coarsened(_MATCHING_MM)
    subject = place(rough, _brain(target, target.data[-2]), _by_outline(source, target))
    registration = Registration(rough.holding(xp.asarray(rough.data)), _MATCHING)
    field = rough.holding(to_numpy(registration.space.displacement(registration(subject)).data))
    warped = pull(target, field.onto(source, extend=True), subject.affine).data
    limit = np.where(source.data[-1] == BRAIN, _LARGEST_SURPRISE, np.inf)  # Nothing is expected of the scalp.
    surprise = (warped[-2] - expected).clip(-limit, limit)
    return _paired(source, expected + surprise, True, source.data[-1] * (warped[-1] > 0.5))


def registered(matches: Sequence[Couple], forward: Translator, run: Run, name: str) -> list[Example]:
    """Each target, registered to its source's translation: real on both sides, but blurred by what that missed."""
    made = []
    for index, couple in enumerate(matches, 1):
        load = run.store.keep(f"{name}-{index}", partial(_register, couple, forward, run.device))
        made.append(Example(load, couple[0].affine))
        run.progress(f"{name}: match {index} of {len(matches)}")
    return made


def _blotches(translation: np.ndarray, original: Volume, rng: np.random.Generator) -> np.ndarray:
    spread = translation[:, original.data[-1] == BRAIN].std(1).reshape(-1, 1, 1, 1)
    total = np.zeros_like(translation)
    for size_mm, strength in _BLOTCHES.items():
        knots = np.ceil(original.spacing * original.shape / size_mm).astype(int).clip(2, original.shape)
        total += strength * separable.resize(rng.standard_normal((len(total), *knots), np.float32), original.shape)
    return spread * total


def translated(
    examples: Sequence[Example], translator: Translator, run: Run, name: str, *, are_sources: bool
) -> list[Example]:
    """Each session beside its own translation: sharp and exactly aligned, but rough on one side."""

    def make(index: int) -> np.ndarray:
        own = examples[index].volume()
        other, region = translator.apply(own), own.data[-1]
        rng = np.random.default_rng([run.seed, index])
        noise = rng.normal(0, translator.noise, other.shape)
        if translator.blotches:
            noise += _blotches(other, own, rng)
        if not translator.knows_scalp:
            region = region * (region == BRAIN)
        return _paired(own, (other + noise).clip(0), are_sources, region)

    chosen = enumerate(examples[:_MOST_PAIRS])
    return [Example(run.store.keep(f"{name}-{i}", partial(make, i)), example.affine) for i, example in chosen]
