"""Learning from sessions that have only the source or only the target, by making pairs of them.

No network is asked to predict a mere translation, whose faults it would learn. So real targets are
translated *back* into rough sources, and real sources into rough targets only for the backward network.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from .inference import apply_network
from .pseudo_pairs import couples, registered, translated
from .settings import SynthesisSettings
from .slicing import Example
from .training import Run, Trained, train
from .translators import Translator, tissue_translators


@dataclass(frozen=True)
class Cohort:
    """Sessions, by what they give.

    Attributes
    ----------
    pairs : sequence of Example
        With the sources and then the target.
    sources, targets : sequence of Example
        With one side only.
    """

    pairs: Sequence[Example] = ()
    sources: Sequence[Example] = ()
    targets: Sequence[Example] = ()


def _mixture(*groups: Sequence[Example]) -> list[Example]:
    """A list from which a uniform draw meets each group about equally often."""
    most = 4 * max(map(len, groups))
    return [example for group in groups for example in list(group) * round(most / len(group))]


def _limited(settings: SynthesisSettings, real_pairs: int = 0) -> SynthesisSettings:
    """Longer training would learn the few pairs by heart, and the flaws of the made-up ones."""
    return replace(settings, steps=min(settings.steps, settings.unpaired_steps * max(real_pairs, 1)))


class _Teacher:
    """Makes the examples for the final network, with helper networks that translate each way."""

    def __init__(self, cohort: Cohort, contrasts: Sequence[str], settings: SynthesisSettings, run: Run) -> None:
        self.contrasts, self.run = contrasts, run
        self.inputs = len(contrasts) - 1
        self.brief = _limited(settings)
        self.pairs = cohort.pairs
        self.sources = cohort.sources or [pair.only(*range(self.inputs)) for pair in cohort.pairs]
        self.targets = cohort.targets or [pair.only(self.inputs) for pair in cohort.pairs]

    def _helper(self, examples: Sequence[Example], inputs: int, name: str) -> Translator:
        weights = train(examples, [], inputs, self.brief, self.run, name).weights
        return Translator(partial(apply_network, weights, settings=self.brief, device=self.run.device))

    def _backward(self, pairs: Sequence[Example], forward: Translator, name: str) -> Translator:
        ahead = translated(self.sources, forward, self.run, f"{name}-source", are_sources=True)
        swapped = [pair.only(self.inputs, *range(self.inputs)) for pair in _mixture(pairs, ahead)]
        return self._helper(swapped, 1, f"{name}-backward")

    def _back(self, backward: Translator, name: str) -> list[Example]:
        return translated(self.targets, backward, self.run, f"{name}-target", are_sources=False)

    def with_pairs(self) -> tuple[list[Example], Translator]:
        """The real pairs teach both helpers. Gives the examples, and the forward translation."""
        forward = self._helper(self.pairs, self.inputs, "pairs-forward")
        learned = self._backward(self.pairs, forward, "pairs")
        _, by_tissues = tissue_translators(self.sources, self.targets, self.contrasts)
        return _mixture(self.pairs, self._back(learned, "pairs"), self._back(by_tissues, "tissues")), forward

    def without_pairs(self) -> tuple[list[Example], Translator]:
        """The same, where registered subjects stand in for pairs, and the first round translates by tissues."""
        forward, backward = tissue_translators(self.sources, self.targets, self.contrasts)
        for turn in range(self.brief.matching_rounds):
            name = f"round-{turn + 1}"
            pairs = registered(couples(self.sources, self.targets, self.brief.partners, turn), forward, self.run, name)
            examples = _mixture(pairs, self._back(backward, name))
            if turn + 1 < self.brief.matching_rounds:
                backward = self._backward(pairs, forward, name)
                forward = self._helper(examples, self.inputs, f"{name}-forward")
        return examples, forward


def train_unpaired(
    training: Cohort, validation: Cohort, contrasts: Sequence[str], settings: SynthesisSettings, run: Run
) -> Trained:
    """Train as `train` does, from a cohort with few pairs or none.

    Parameters
    ----------
    training : Cohort
        The sessions to learn from.
    validation : Cohort
        They choose the checkpoint. With no pair among them, they are registered to each other.
    contrasts : sequence of str
        The sources' names and then the target's, such as ``["T1w", "T2w"]``.
    settings : SynthesisSettings
        The network and its optimiser.
    run : Run
        The seed, the device and the store.

    Returns
    -------
    Trained
        As from `train`.
    """
    teacher = _Teacher(training, contrasts, settings, run)
    examples, forward = teacher.with_pairs() if training.pairs else teacher.without_pairs()
    held = validation.pairs
    if not held and validation.sources and validation.targets:
        matches = couples(validation.sources, validation.targets, settings.partners)
        held = registered(matches, forward, run, "validation")
    return train(examples, held, teacher.inputs, _limited(settings, len(training.pairs)), run)
