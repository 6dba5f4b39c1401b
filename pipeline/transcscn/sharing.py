"""One network for several sources or targets: showing it each choice of them, and cutting it down to some."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .network import DOUBT, Weights
from .settings import SynthesisSettings
from .slicing import Example


def arranged(example: Example, has: Sequence[str], wanted: Sequence[str | None]) -> Example:
    """An example that ``has`` these contrasts, with a channel for each ``wanted`` one."""
    return example.only(*(has.index(contrast) if contrast in has else None for contrast in wanted))


def subsets[T](items: Sequence[T]) -> list[tuple[T, ...]]:
    """All but the empty one."""
    return [subset for size in range(1, len(items) + 1) for subset in combinations(items, size)]


def _choices(example: Example, sources: int) -> list[Example]:
    images = example.has
    has, targets = np.flatnonzero(images[:sources]).tolist(), range(sources, len(images))
    return [example.only(*(at if at in subset else None for at in range(sources)), *targets) for subset in subsets(has)]


def every_choice(examples: Sequence[Example], sources: int) -> list[Example]:
    """Each example once for each subset of the sources that it has, with the others hidden."""
    return [choice for example in examples for choice in _choices(example, sources)]


def mixture(*groups: Sequence[Example]) -> list[Example]:
    """A list from which a uniform draw meets each group about equally often, unless it is empty."""
    most = 4 * max(map(len, groups))
    return [example for group in groups if group for example in list(group) * round(most / len(group))]


def _picked(bank: np.ndarray, has: Sequence[str], wanted: Sequence[str], settings: SynthesisSettings) -> np.ndarray:
    """The lowest filters' taps on the ``wanted`` contrasts, which are zero for a new one; and those on the place."""
    phases = bank.reshape(*bank.shape[:2], settings.strides[0] ** 2, -1, bank.shape[3])
    images, places = np.split(phases, [settings.depth * len(has)], axis=3)
    images = images.reshape(*phases.shape[:3], settings.depth, len(has), -1)
    choice = np.array([[new == old for old in has] for new in wanted], np.float32)
    images = (choice @ images).reshape(*phases.shape[:3], -1, bank.shape[3])
    return np.concatenate([images, places], axis=3).reshape(*bank.shape[:2], -1, bank.shape[3])


def with_sources(weights: Weights, has: Sequence[str], wanted: Sequence[str], settings: SynthesisSettings) -> Weights:
    """A network that ``has`` these sources, made to take the ``wanted`` ones. Those that it loses count as absent."""
    return weights | {"source.0.filters": _picked(weights["source.0.filters"], has, wanted, settings)}


def with_target(weights: Weights, has: Sequence[str], wanted: str, settings: SynthesisSettings) -> Weights:
    """A network that makes several targets, cut down to one."""
    return weights | {name: _picked(weights[name], has, [wanted], settings) for name in ("target.0.filters", DOUBT)}
