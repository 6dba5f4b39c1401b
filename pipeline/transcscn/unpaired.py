"""Learning from sessions that have only the source or only the target, by making pairs of them.

A network that is asked to predict a mere translation learns its faults. So real targets are translated *back* into
rough sources, and real sources into rough targets mainly for the backward network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np

from .inference import apply_network
from .pseudo_pairs import couples, registered, remembering, translated
from .settings import SynthesisSettings
from .sharing import arranged, every_choice, mixture
from .slicing import Example
from .synthesizer import SKETCH, Synthesizer, hedged
from .training import Run, Trained, train
from .translators import Translator, tissue_translators

_TIMES_AS_OFTEN = 6  # In adaptation without pairs: examples with a real target, over each other kind.


@dataclass(frozen=True)
class Cohort:
    """Sessions, by what they give.

    Attributes
    ----------
    pairs : sequence of Example
        With the sources and then the target.
    sources, targets : sequence of Example
        With one side only. Where the last source is the sketch, a lone target has its own before it.
    """

    pairs: Sequence[Example] = ()
    sources: Sequence[Example] = ()
    targets: Sequence[Example] = ()


@dataclass(frozen=True)
class Guides:
    """Networks from elsewhere: the ``start`` to adapt, and for each source one that makes it ``backward``.

    The start translates as `hedged` has it, given its ``general`` network and the study's ``foreignness`` to it.
    """

    start: Synthesizer
    backward: Sequence[Synthesizer]
    general: Synthesizer | None = None
    foreignness: float = 0


def _limited(settings: SynthesisSettings, real_pairs: int = 0) -> SynthesisSettings:
    """Longer training would learn the few pairs by heart, and the flaws of the made-up ones."""
    return replace(settings, steps=min(settings.steps, settings.unpaired_steps * max(real_pairs, 1)))


def _swapped(pair: Example) -> Example:
    """With its target first. A source that the session lacks is not to be predicted as blank."""
    *sources, _ = pair.has
    return pair.only(len(sources), *(at if has else None for at, has in enumerate(sources)))


class _Teacher:
    """Makes the examples for the final network. Each method also gives a forward translation."""

    def __init__(
        self, cohort: Cohort, contrasts: Sequence[str], settings: SynthesisSettings, run: Run, name: str
    ) -> None:
        self.contrasts, self.run, self.name = contrasts, run, name
        self.inputs = len(contrasts) - 1
        self.brief = _limited(settings)
        self.pairs = cohort.pairs
        self.sources = cohort.sources or [pair.only(*range(self.inputs)) for pair in cohort.pairs]
        self.target_side = range(self.inputs - (SKETCH in contrasts), len(contrasts))
        self.targets = cohort.targets or [pair.only(*self.target_side) for pair in cohort.pairs]

    def _helper(self, examples: Sequence[Example], inputs: int, name: str) -> Translator:
        weights = train(examples, [], inputs, self.brief, self.run, f"{self.name}-{name}").weights
        return Translator(partial(apply_network, weights, settings=self.brief, device=self.run.device))

    def _ahead(self, forward: Translator, name: str) -> list[Example]:
        return translated(self.sources, forward, self.run, f"{self.name}-{name}-source", are_sources=True)

    def _backward(self, pairs: Sequence[Example], forward: Translator, name: str) -> Translator:
        swapped = [_swapped(pair) for pair in mixture(pairs, self._ahead(forward, name))]
        return self._helper(swapped, 1, f"{name}-backward")

    def _back(self, backward: Translator, name: str) -> list[Example]:
        return translated(self.targets, backward, self.run, f"{self.name}-{name}-target", are_sources=False)

    def _registered(self, forward: Translator, turn: int) -> list[Example]:
        matches = couples(self.sources, self.targets, self.brief.partners, turn)
        return registered(matches, forward, self.run, f"{self.name}-round-{turn + 1}")

    def with_pairs(self) -> tuple[list[Example], Translator]:
        """The real pairs teach a helper network each way."""
        forward = self._helper(self.pairs, self.inputs, "pairs-forward")
        learned = self._backward(self.pairs, forward, "pairs")
        sources = [*self.sources, *(pair.only(*range(self.inputs)) for pair in self.pairs)]
        _, by_tissues = tissue_translators(sources, self.targets, self.contrasts)
        return mixture(self.pairs, self._back(learned, "pairs"), self._back(by_tissues, "tissues")), forward

    def without_pairs(self) -> tuple[list[Example], Translator]:
        """Registered subjects stand in for pairs, and the first round translates by tissues."""
        forward, backward = tissue_translators(self.sources, self.targets, self.contrasts)
        for turn in range(self.brief.matching_rounds):
            name, pairs = f"round-{turn + 1}", self._registered(forward, turn)
            examples = mixture(pairs, self._back(backward, name))
            if turn + 1 < self.brief.matching_rounds:
                backward = self._backward(pairs, forward, name)
                forward = self._helper(examples, self.inputs, f"{name}-forward")
        return examples, forward

    def _by_each(self, backward: Sequence[Synthesizer]) -> Translator:
        target, device = [self.contrasts[at] for at in self.target_side], self.run.device
        return Translator(
            lambda side: np.concatenate([one.apply(side, target, device) for one in backward]), blotches=True
        )

    def _adapted(self, backward: Synthesizer, source: int, examples: Sequence[Example]) -> Synthesizer:
        """A backward network learns to draw one source as the study's scanner does."""
        swapped = [example.only(self.inputs, source) for example in examples if example.has[source]]
        if not swapped:  # A rare source may be among none of the sessions that were translated.
            return backward
        steps, rate = ceil(self.brief.steps / 2), self.brief.learning_rate
        settings = replace(backward.settings, steps=steps, learning_rate=rate, augmentation=self.brief.augmentation)
        target, name = self.contrasts[-1], f"{self.name}-backward-{self.contrasts[source]}"
        weights = train(swapped, [], 1, settings, self.run, name, backward.taking([target])).weights
        return Synthesizer(weights, (target,), settings, float(swapped[0].spacing[:2].mean()))

    def guided(self, guides: Guides) -> tuple[list[Example], Translator]:
        """Networks from elsewhere translate both ways: the backward ones as they came, and again once adapted.

        With no real pair, the start's own translations keep the image sharp, which registered targets would blur.
        """
        how = self.contrasts[:-1], guides.foreignness, self.run.device
        forward = Translator(lambda side: hedged(guides.start, guides.general, side, *how, with_errors=False))
        forward = remembering(forward, self.run, f"{self.name}-start")
        pairs = self.pairs or self._registered(forward, 0)
        rough = self._ahead(replace(forward, blotches=True), "rough")
        lessons = mixture(pairs, rough, rough)
        adapted = [self._adapted(one, source, lessons) for source, one in enumerate(guides.backward)]
        back = self._back(self._by_each(guides.backward), "guided") + self._back(self._by_each(adapted), "adapted")
        if self.pairs:
            return mixture(pairs, back), forward
        return mixture(pairs, self._ahead(replace(forward, noise=0), "own"), *[back] * _TIMES_AS_OFTEN), forward


def train_unpaired(
    training: Cohort,
    validation: Cohort,
    contrasts: Sequence[str],
    settings: SynthesisSettings,
    run: Run,
    guides: Guides | None = None,
    any_source: bool = False,
    name: str = "network",
) -> Trained:
    """Train as `train` does, from a cohort with few pairs or none.

    Parameters
    ----------
    training : Cohort
        The sessions to learn from.
    validation : Cohort
        They choose the checkpoint. With no pair among them, they are registered to each other.
    contrasts : sequence of str
        The sources' names and then the target's, such as ``["T1w", "T2w"]``. With ``guides``, the last source may be
        ``"sketch"``.
    settings : SynthesisSettings
        The network and its optimiser.
    run : Run
        The seed, the device and the store.
    guides : Guides, optional
        With them, a network is adapted. By default training starts afresh.
    any_source : bool
        Whether the network should do without any of its sources. It then takes no sketch.
    name : str
        What the store holds under this name is not redone.

    Returns
    -------
    Trained
        As from `train`.
    """
    teacher = _Teacher(training, contrasts, settings, run, name)
    if guides:
        examples, forward = teacher.guided(guides)
    else:
        examples, forward = teacher.with_pairs() if training.pairs else teacher.without_pairs()
    held = validation.pairs
    if not held and validation.sources and validation.targets:
        matches = couples(validation.sources, validation.targets, settings.partners)
        held = registered(matches, forward, run, f"{name}-validation")
    inputs = [source for source in contrasts[:-1] if not (any_source and source == SKETCH)]
    if any_source:
        examples, held = ([arranged(e, contrasts, [*inputs, contrasts[-1]]) for e in some] for some in (examples, held))
        examples, held = every_choice(examples, len(inputs)), every_choice(held, len(inputs))
    start = guides.start.taking(inputs) if guides else None
    return train(examples, held, len(inputs), _limited(settings, len(training.pairs)), run, name, start)
