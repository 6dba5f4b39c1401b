"""How the bundled networks learn: first all the targets together, from simulated and real sessions, then one each."""

from collections.abc import Sequence
from dataclasses import replace

from ..contrasts import CONTRASTS
from .network import Weights
from .settings import SynthesisSettings
from .sharing import arranged, mixture, subsets, with_sources, with_target
from .slicing import Example
from .training import Run, Trained, train

type Taught = tuple[Example, Sequence[str]]
"""A session, and the contrasts that it has."""

SETTINGS = SynthesisSettings(steps=20000, learning_rate=0.01, structure_weight=0.1, augmentation=1.0)
_OWN_SHARE, _OWN_RATE, _OWN_STRUCTURE = 0.15, 0.7, 0.3
_FROM_ONE_SOURCE = 3  # So much more often than from several, which is easier and rarer.


def _questions(sessions: Sequence[Taught], sources: Sequence[str], targets: Sequence[str]) -> list[Example]:
    """Each session once for each choice of its sources, with those of the targets that are not among them."""
    examples = []
    for example, has in sessions:
        known = [contrast for contrast in sources if contrast in has]
        for shown in subsets(known):
            asked = [c if c in has and c not in shown else None for c in targets]
            if any(asked):
                question = arranged(example, has, [*(c if c in shown else None for c in sources), *asked])
                examples += [question] * (_FROM_ONE_SOURCE if len(shown) == 1 else 1)
    return examples


def learn_all_targets(groups: Sequence[Sequence[Taught]], settings: SynthesisSettings, run: Run) -> Weights:
    """Each group of sessions is met equally often."""
    examples = mixture(*(_questions(sessions, CONTRASTS, CONTRASTS) for sessions in groups))
    return train(examples, [], len(CONTRASTS), settings, run, "all").weights


def own_settings(settings: SynthesisSettings) -> SynthesisSettings:
    """Those of `learn_one_target`."""
    steps, rate = round(_OWN_SHARE * settings.steps), _OWN_RATE * settings.learning_rate
    return replace(settings, steps=steps, learning_rate=rate, structure_weight=_OWN_STRUCTURE)


def learn_one_target(
    shared: Weights, groups: Sequence[Sequence[Taught]], settings: SynthesisSettings, run: Run, target: str
) -> Trained:
    """From the result of `learn_all_targets`: a network whose sources are the other contrasts."""
    sources = [contrast for contrast in CONTRASTS if contrast != target]
    start = with_target(with_sources(shared, CONTRASTS, sources, settings), CONTRASTS, target, settings)
    examples = mixture(*(_questions(sessions, sources, [target]) for sessions in groups))
    return train(examples, [], len(sources), own_settings(settings), run, target, start)
