"""Learning from sessions that have only the source or only the target, by making pairs of them.

1. Make a rough translation each way, which sends every tissue's intensity in one contrast to its
   intensity in the other.
2. With that rough synthesis, register target subjects to source subjects. Those pairs are real on both
   sides, but blurred by what the registration missed.
3. Translate each real scan. Those pairs are sharp and exactly aligned, but rough on one side.
4. Train on all of them. Further rounds repeat from 2, with networks in place of the first translations.

A few real pairs teach more than step 2 can. They are joined only by step 3's real targets.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..anatomy.regions import BRAIN, OUTSIDE
from ..backend import device_module, to_numpy
from ..contrasts import DARK_TO_BRIGHT, SHARES
from ..lddmm.maps import pull
from ..lddmm.registration import Registration
from ..lddmm.settings import RegistrationSettings
from ..lddmm.template import place
from ..volume import Volume
from .inference import apply_network
from .settings import SynthesisSettings
from .slicing import Example, to_stack
from .training import Run, Trained, shortened, train

type Translator = Callable[[Volume], np.ndarray]
"""From one side's images and region map to the other side's images."""

_MOST_MATCHES = 40
_MATCHING_MM = 2.0
_MATCHING = RegistrationSettings(window_mm=8, iterations=(15, 12))
_HELPER_SHARE = 0.2

_PURE_FLUID = 0.03  # Most of the fluid's share is mixed with tissue; pure fluid lies at this quantile.
_OEDEMA_IN_FLAIR, _FLUID_IN_OEDEMA = 1.6, 0.3
_LARGEST_SURPRISE = 0.3  # A registered target that strays further from the rough one shows a lesion or a mismatch.
_TRANSLATION_NOISE = 0.04  # Keeps a network from decoding a translation's faintest traces of its original.


@dataclass(frozen=True)
class Cohort:
    """Sessions by what they give. Each stack holds its images, then the region map."""

    pairs: Sequence[Example] = ()
    sources: Sequence[Example] = ()
    targets: Sequence[Example] = ()


def _tissue_levels(examples: Sequence[Example], channel: int, contrast: str) -> dict[str, float]:
    """Each tissue's typical intensity: the quantile at the middle of its share, in the contrast's order."""
    order = DARK_TO_BRIGHT[contrast]
    shares = np.array([SHARES[tissue] for tissue in order])
    middles = np.cumsum(shares) - shares / 2
    middles[order.index("CSF")] = _PURE_FLUID if order[0] == "CSF" else 1 - _PURE_FLUID
    stacks = (example.volume().data for example in examples[:_MOST_MATCHES])
    levels = np.median([np.quantile(stack[channel, stack[-1] == BRAIN], middles) for stack in stacks], axis=0)
    return dict(zip(order, levels.tolist(), strict=True))


def _tissue_map(given: dict[str, float], wanted: list[dict[str, float]]) -> Translator:
    """Step 1: send each tissue's intensity in the first image to its intensity in each wanted contrast."""
    knots = list(given.values())
    values = [[levels[tissue] for tissue in given] for levels in wanted]
    if list(given) == list(DARK_TO_BRIGHT["FLAIR"]):  # What is far brighter than cortex there is oedema.
        knots.append(_OEDEMA_IN_FLAIR * given["GM"])
        for row, levels in zip(values, wanted, strict=True):
            row.append(levels["GM"] + _FLUID_IN_OEDEMA * (levels["CSF"] - levels["GM"]))
    return lambda side: np.stack([np.interp(side.data[0], knots, row) for row in values])


def _brain(stack: Volume, image: np.ndarray | float) -> Volume:
    return stack.holding(((stack.data[-1] == BRAIN) * image).astype(np.float32))


def _by_outline(source: Volume, target: Volume) -> np.ndarray:
    return place(_brain(source, 1), _brain(target, 1), np.eye(4)).affine


def _paired(own: Volume, other: np.ndarray, own_first: bool, region: np.ndarray) -> np.ndarray:
    sides = (own.data[:-1], other) if own_first else (other, own.data[:-1])
    return to_stack(np.concatenate([*(side * (region > OUTSIDE) for side in sides), region[None]], dtype=np.float32))


class _Matcher:
    """Makes one round's pseudo-pairs, each once: they are kept in the run's store."""

    def __init__(self, forward: Translator, backward: Translator, run: Run, name: str, brain_only: bool) -> None:
        self.forward = forward
        self.backward = backward
        self.run = run
        self.name = name
        self.brain_only = brain_only

    def _keep(self, label: str, make: Callable[[], np.ndarray], grid: Example) -> Example:
        return Example(self.run.store.keep(f"{self.name}-{label}", make), grid.affine)

    def _register(self, first: Example, second: Example) -> np.ndarray:
        xp = device_module(self.run.device)
        source = first.volume()
        target = second.volume()
        expected = self.forward(source)
        rough = _brain(source, expected[0]).coarsened(_MATCHING_MM)
        subject = place(rough, _brain(target, target.data[0]), _by_outline(source, target))
        registration = Registration(rough.holding(xp.asarray(rough.data)), _MATCHING)
        field = rough.holding(to_numpy(registration.space.displacement(registration(subject)).data))
        warped = pull(target, field.onto(source, extend=True), subject.affine).data
        limit = np.where(source.data[-1] == BRAIN, _LARGEST_SURPRISE, np.inf)  # Nothing is expected of the scalp.
        surprise = (warped[:-1] - expected).clip(-limit, limit)
        return _paired(source, expected + surprise, True, source.data[-1] * (warped[-1] > 0.5))

    def registered(self, label: str, matches: Sequence[tuple[Example, Example]]) -> list[Example]:
        """Step 2."""
        made = []
        for index, (source, target) in enumerate(matches, 1):
            made.append(self._keep(f"{label}-{index}", partial(self._register, source, target), source))
            self.run.progress(f"{self.name}: {label} match {index} of {len(matches)}")
        return made

    def _translate(self, example: Example, is_source: bool) -> np.ndarray:
        own = example.volume()
        region = own.data[-1] * (own.data[-1] == BRAIN) if self.brain_only else own.data[-1]
        other = (self.forward if is_source else self.backward)(own)
        noise = np.random.default_rng([self.run.seed, *own.shape]).normal(0, _TRANSLATION_NOISE, other.shape)
        return _paired(own, (other + noise).clip(0), is_source, region)

    def translated(self, examples: Sequence[Example], is_source: bool) -> list[Example]:
        """Step 3: real on one side, and its translation on the other."""
        label = "source" if is_source else "target"
        chosen = enumerate(examples[:_MOST_MATCHES])
        return [self._keep(f"{label}-{i}", partial(self._translate, e, is_source), e) for i, e in chosen]


def _match(
    sources: Sequence[Example], targets: Sequence[Example], partners: int, turn: int
) -> list[tuple[Example, Example]]:
    """Couples in which every session takes part about ``partners`` times, with others in each ``turn``."""
    most = max(len(sources), len(targets))
    count = min(most * partners, len(sources) * len(targets), _MOST_MATCHES)
    first = turn * count
    return [(sources[i % len(sources)], targets[(i + i // most) % len(targets)]) for i in range(first, first + count)]


def _mixture(*groups: tuple[Sequence[Example], float]) -> list[Example]:
    """A list from which a uniform draw meets each group about as often as its weight says."""
    most = 4 * max(len(group) for group, _ in groups)
    return [example for group, weight in groups if group for example in list(group) * round(weight * most / len(group))]


def _tissue_translators(sides: Cohort, contrasts: Sequence[str]) -> tuple[Translator, Translator]:
    given = [_tissue_levels(sides.sources, *channel) for channel in enumerate(contrasts[:-1])]
    wanted = _tissue_levels(sides.targets, 0, contrasts[-1])
    return _tissue_map(given[0], [wanted]), _tissue_map(wanted, given)


def _pseudo_pairs(
    matcher: _Matcher, sides: Cohort, sources: int, settings: SynthesisSettings, run: Run
) -> list[Example]:
    """Steps 2 to 4. The pairs that count double are those whose real side is the one to be predicted."""

    def translator(examples: list[Example], inputs: int, direction: str) -> Translator:
        trained = train(examples, [], inputs, shortened(settings, _HELPER_SHARE), run, f"{matcher.name}-{direction}")
        return partial(apply_network, trained.weights, settings=settings, device=run.device)

    for turn in range(1, settings.matching_rounds + 1):
        blurred = matcher.registered("training", _match(sides.sources, sides.targets, settings.partners, turn - 1))
        ahead = matcher.translated(sides.sources, True)
        back = matcher.translated(sides.targets, False)
        examples = _mixture((blurred, 1), (back, 2), (ahead, 1))
        if turn < settings.matching_rounds:
            swapped = [pair.only(sources, *range(sources)) for pair in _mixture((blurred, 1), (ahead, 2), (back, 1))]
            networks = translator(examples, sources, "forward"), translator(swapped, 1, "backward")
            matcher = _Matcher(*networks, run, f"round-{turn + 1}", brain_only=False)
    return examples


def train_unpaired(
    training: Cohort, validation: Cohort, contrasts: Sequence[str], settings: SynthesisSettings, run: Run
) -> Trained:
    """Train as `train` does, from a cohort with few pairs or none.

    With no real validation pair, the checkpoint is chosen on registered validation subjects.
    """
    real, sources = training.pairs, len(contrasts) - 1
    sides = Cohort(
        sources=[*training.sources, *(pair.only(*range(sources)) for pair in real)],
        targets=[*training.targets, *(pair.only(sources) for pair in real)],
    )
    matcher = _Matcher(*_tissue_translators(sides, contrasts), run, "round-1", brain_only=True)
    if real:
        examples = _mixture((real, 2), (matcher.translated(sides.targets, False), 1))
    else:
        examples = _pseudo_pairs(matcher, sides, sources, settings, run)
    held = validation.pairs
    if not held and validation.sources and validation.targets:
        held = matcher.registered("validation", _match(validation.sources, validation.targets, settings.partners, 0))
    return train(examples, held, sources, settings, run)
