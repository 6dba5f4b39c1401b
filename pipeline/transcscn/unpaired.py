"""Learning from sessions that have only the source or only the target, by making pairs of them.

1. Overlay source and target subjects by their brains' outlines. Regressing one intensity on the other
   gives a map that is flat but ordered rightly; matching quantiles restores its contrast.
2. With that rough synthesis, register targets to sources. Those pairs are real on both sides, but blurred.
3. Translate real targets back into rough sources. Those pairs are sharp and exactly aligned.
4. Train on both kinds, and repeat from 2 with the networks in place of the intensity maps.

A few real pairs, if there are any, replace step 1 and join every training set.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ..backend import device_module, to_numpy
from ..lddmm.maps import pull, with_affine
from ..lddmm.registration import Registration, Subject
from ..lddmm.settings import RegistrationSettings
from ..lddmm.template import place
from ..volume import Volume
from .inference import apply_network
from .settings import SynthesisSettings
from .slicing import BRAIN, OUTSIDE, Example, to_stack
from .training import Run, Trained, shortened, train

type Translator = Callable[[Volume], np.ndarray]
"""From images (channels, x, y, z) to the other side's images."""

_MOST_MATCHES = 40
_MATCHING_MM = 2.0
_MATCHING = RegistrationSettings(iterations=(15, 15))
_HELPER_SHARE = 0.2
_LEVELS = np.linspace(0, 4, 129)
SHARP=1


@dataclass(frozen=True)
class Cohort:
    """Sessions by what they give. Each stack holds its images, then the region map."""

    pairs: Sequence[Example] = ()
    sources: Sequence[Example] = ()
    targets: Sequence[Example] = ()


def lookup_table(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The mean target at each source intensity, for samples of mean about 1."""
    bins = np.rint(source / _LEVELS[1]).clip(0, len(_LEVELS) - 1).astype(int)
    counts, sums = (gaussian_filter1d(np.bincount(bins, w, len(_LEVELS)).astype(float), 1) for w in (None, target))
    known = counts > 1e-4 * counts.sum()
    return np.interp(_LEVELS, _LEVELS[known], sums[known] / counts[known]).astype(np.float32)


def look_up(table: np.ndarray, source: np.ndarray) -> np.ndarray:
    return np.interp(source, _LEVELS, table).astype(np.float32)


def _sharp_table(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """A look-up table from loosely aligned samples, stretched to the target's distribution."""
    table, quantiles = lookup_table(source, target), np.linspace(1, 99, 99)
    flat = np.percentile(look_up(table, source), quantiles)
    return np.interp(table, flat, np.percentile(target, quantiles))


def _images(stack: Volume) -> Volume:
    return stack.holding(stack.data[:-1])


def _brain(stack: Volume, image: np.ndarray | float) -> Volume:
    return stack.holding(((stack.data[-1] == BRAIN) * image).astype(np.float32))


def _by_outline(source: Volume, target: Volume) -> np.ndarray:
    return place(_brain(source, 1), _brain(target, 1), np.eye(4)).affine


def _intensity_maps(matches: Sequence[tuple[Example, Example]]) -> tuple[Translator, Translator]:
    """Step 1, in both directions."""
    samples = []
    for source, target in ((first.volume(), second.volume()) for first, second in matches):
        overlaid = target.onto(source, _by_outline(source, target)).data
        shared = (source.data[-1] == BRAIN) & (overlaid[-1] > BRAIN - 0.01)
        samples.append(np.concatenate([source.data[:-1, shared], overlaid[:1, shared]])[:, ::16])
    *sources, targets = np.concatenate(samples, axis=1)

    def translator(tables: list[np.ndarray]) -> Translator:
        return lambda images: np.stack([look_up(table, images.data[0]) for table in tables])

    return translator([_sharp_table(sources[0], targets)]), translator([_sharp_table(targets, s) for s in sources])


def _paired(own: Volume, other: np.ndarray, own_first: bool, region: np.ndarray) -> np.ndarray:
    sides = (own.data[:-1], other) if own_first else (other, own.data[:-1])
    return to_stack(np.concatenate([*(side * (region > OUTSIDE) for side in sides), region[None]], dtype=np.float32))


def _reversed(example: Example, sources: int) -> Example:
    """The same pair with its two sides exchanged."""

    def load() -> np.ndarray:
        return example.load()[..., [sources, *range(sources), -1]]

    return Example(load, example.affine)


class _Matcher:
    """Makes one round's pseudo-pairs, each once: they are kept in the run's store."""

    def __init__(self, forward: Translator, backward: Translator, run: Run, name: str, brain_only: bool) -> None:
        self.forward, self.backward, self.run, self.name, self.brain_only = forward, backward, run, name, brain_only

    def _keep(self, label: str, make: Callable[[], np.ndarray], grid: Example) -> Example:
        return Example(self.run.store.keep(f"{self.name}-{label}", make), grid.affine)

    def _register(self, source: Volume, target: Volume) -> np.ndarray:
        xp = device_module(self.run.device)
        rough = _brain(source, self.forward(_images(source))[0]).coarsened(_MATCHING_MM)
        subject = place(rough, _brain(target, target.data[0]), _by_outline(source, target))
        registration = Registration(rough.holding(xp.asarray(rough.data)), _MATCHING)
        field = rough.holding(to_numpy(registration.space.displacement(registration(subject)).data))
        warped = pull(target, field.onto(source, extend=True), subject.affine).data
        return _paired(source, warped[:-1], True, source.data[-1] * (warped[-1] > 0.5))

    def registered(self, label: str, matches: Sequence[tuple[Example, Example]]) -> list[Example]:
        """Step 2."""
        made = []
        for index, (source, target) in enumerate(matches):
            made.append(self._keep(f"{label}-{index}", lambda: self._register(source.volume(), target.volume()), source))  # noqa: B023
            self.run.progress(f"{self.name}: {label} match {index + 1} of {len(matches)}")
        return made

    def _translate(self, example: Example, is_source: bool) -> np.ndarray:
        own = example.volume()
        region = own.data[-1] * (own.data[-1] == BRAIN) if self.brain_only else own.data[-1]
        return _paired(own, (self.forward if is_source else self.backward)(_images(own)), is_source, region)

    def translated(self, examples: Sequence[Example], is_source: bool) -> list[Example]:
        """Step 3: real on one side, and its translation on the other."""
        label = "source" if is_source else "target"
        return [self._keep(f"{label}-{i}", partial(self._translate, e, is_source), e) for i, e in enumerate(examples)]


def _match(sources: Sequence[Example], targets: Sequence[Example], partners: int, turn: int) -> list[tuple[Example, Example]]:
    """Couples in which every session takes part about ``partners`` times, with others in each ``turn``."""
    most = max(len(sources), len(targets))
    count = min(most * partners, len(sources) * len(targets), _MOST_MATCHES)
    first = turn * count
    return [(sources[i % len(sources)], targets[(i + i // most) % len(targets)]) for i in range(first, first + count)]


def _side(example: Example, channels: list[int]) -> Example:
    return Example(lambda: example.load()[..., [*channels, -1]], example.affine)


def _mixture(*groups: tuple[Sequence[Example], float]) -> list[Example]:
    """A list from which a uniform draw meets each group about as often as its weight says."""
    most = 4 * max(len(group) for group, _ in groups)
    return [example for group, weight in groups if group for example in list(group) * round(weight * most / len(group))]


def train_unpaired(training: Cohort, validation: Cohort, sources: int, settings: SynthesisSettings, run: Run) -> Trained:
    """Train as `train` does, from a cohort with few pairs or none.

    With no real validation pair, the checkpoint is chosen on registered validation subjects.
    """
    real = list(training.pairs)
    own_sources = [*training.sources, *(_side(pair, list(range(sources))) for pair in real)]
    own_targets = [*training.targets, *(_side(pair, [sources]) for pair in real)]
    brief = shortened(settings, _HELPER_SHARE)

    def helpers(forward: list[Example], backward: list[Example], name: str) -> tuple[Translator, Translator]:
        ahead = train(forward, [], sources, brief, run, f"{name}-forward").weights
        back = train([_reversed(pair, sources) for pair in backward], [], 1, brief, run, f"{name}-backward").weights
        options = {"settings": settings, "device": run.device}
        return partial(apply_network, ahead, **options), partial(apply_network, back, **options)

    translators = helpers(real, real, "pairs") if real else _intensity_maps(_match(own_sources, own_targets, 1, 0))
    for turn in range(settings.matching_rounds):
        matcher = _Matcher(*translators, run, f"round-{turn + 1}", brain_only=not (turn or real))
        blurred = matcher.registered("training", _match(own_sources, own_targets, settings.partners, turn))
        examples = _mixture((real, 1), (blurred, 1), (matcher.translated(training.targets[:_MOST_MATCHES], False), SHARP))
        if turn + 1 < settings.matching_rounds:
            mirrored = matcher.translated(training.sources[:_MOST_MATCHES], True)
            translators = helpers(examples, _mixture((real, 1), (blurred, 1), (mirrored, SHARP)), matcher.name)

    held = list(validation.pairs)
    if not held and validation.sources and validation.targets:
        held = matcher.registered("validation", _match(validation.sources, validation.targets, settings.partners, 0))
    return train(examples, held, sources, settings, run)
