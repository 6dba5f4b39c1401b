"""Predicting a momentum in stages, coarse to fine: shoot, pull the subject back, predict what remains, add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import ceil

import numpy as np
from scipy.ndimage import binary_dilation

from .. import separable
from ..backend import Array, inner, like
from ..lddmm.registration import Match
from ..lddmm.space import Space
from ..lddmm.subject import Subject
from ..lddmm.template import brain_of
from ..store import Progress, silent
from .coupled import learn_scdl
from .patches import Patches
from .settings import PredictionSettings

type Regressor = Callable[[Array], Array]
type Learner = Callable[[Array, Array, PredictionSettings, np.random.Generator], Regressor]


@dataclass(frozen=True)
class Stage:
    """Patches are divided by ``input_scale`` for the regressor, and its average is multiplied by ``gain``.

    ``halvings`` says how far below the finest level the stage works.
    """

    regressor: Regressor
    input_scale: float
    gain: float
    halvings: int = 0


class _Level:
    """What the stages at one level share. Estimates are whitened momenta on that level's grid."""

    def __init__(self, space: Space, settings: PredictionSettings) -> None:
        self.space, self.settings = space, settings
        flat = space.template.is_slice
        self.size, stride = (settings.patch_2d, settings.stride_2d) if flat else (settings.patch_3d, settings.stride_3d)
        self.brain = binary_dilation(brain_of(space.momentum_grid), iterations=2)
        if not self.brain[::stride, ::stride, ::stride].any():  # A grid of a few nodes has blurred the brain away.
            self.brain[...] = True
        self.patches = Patches(self.brain, self.size, stride)
        self.axes = 2 if flat else 3
        self.channels = 1 if space.scalar else self.axes

    @cached_property
    def every_patch(self) -> Patches:
        return Patches(self.brain, self.size, 1)

    def estimate_of(self, momentum: Array) -> Array:
        return self.space.whitened(self.space.resized(momentum))

    def momentum_of(self, estimate: Array) -> Array:
        return self.space.whitened(estimate, -1)

    def appearance(self, match: Match, estimate: Array) -> Array:
        """How the subject, pulled back by the estimate so far, still differs from the template.

        That is the paper's subject minus template, or the force with which the similarity pulls on each
        voxel; both are zero where the subject has no data. Either is given the grid and the smoothness of
        what is to be predicted.
        """
        space, template = self.space, self.space.image.data
        nodes = space.nodes(self.momentum_of(estimate))
        warped, _ = match.warp(nodes)
        if self.settings.appearance == "difference":
            weight = match.weight_at(nodes)
            difference = warped - template if weight is None else (warped - template) * weight
            if space.scalar:
                return difference[None]
            return space.whitened(space.coarsened(difference * space.normal[: self.axes]))
        pull = match.similarity(nodes)(warped)[1]() * warped.size
        forces = [edges * pull for edges in separable.gradient(warped + template)[: self.axes]]
        if space.scalar:
            return (space.xp.stack(forces) * space.normal[: self.axes]).sum(0, keepdims=True)
        return space.whitened(space.xp.stack([space.coarsened(force) for force in forces]))

    def correction(self, stage: Stage, appearance: Array) -> Array:
        correction = self.space.zero()
        correction[: self.channels] = stage.gain * self.patches.map(stage.regressor, appearance / stage.input_scale)
        return correction

    def fit(self, seen: list[Array], left: list[Array], learner: Learner, rng: np.random.Generator) -> Stage:
        """A stage that predicts what is ``left`` from what is ``seen``, with a gain of 1."""
        chosen = [self.every_patch.draw(ceil(self.settings.samples / len(seen)), rng) for _ in seen]
        inputs, outputs = (
            self.space.xp.concatenate([self.every_patch.read(*case) for case in zip(fields, chosen, strict=True)])
            for fields in (seen, left)
        )
        input_scale, output_scale = ((inner(rows, rows) / len(rows)) ** 0.5 + 1e-12 for rows in (inputs, outputs))
        return Stage(learner(inputs / input_scale, outputs / output_scale, self.settings, rng), input_scale, 1.0)


class Cascade:
    """Stages that predict a subject's initial momentum in one template's space.

    Parameters
    ----------
    space : Space
        The template's finest level.
    settings : PredictionSettings
        The patches and dictionaries.
    stages : sequence of Stage
        Those of a stored model. Without any, call `learn`.
    """

    def __init__(self, space: Space, settings: PredictionSettings, stages: Sequence[Stage] = ()) -> None:
        self.space = space
        self.settings = settings
        self.stages = list(stages)
        self._levels: dict[int, _Level] = {}

    def _level(self, halvings: int) -> _Level:
        if halvings not in self._levels:
            self._levels[halvings] = _Level(self.space.level(halvings), self.settings)
        return self._levels[halvings]

    def __call__(self, subject: Subject) -> Array:
        """The subject's predicted initial momentum."""
        momentum = self.space.zero()
        for halvings, stages in groupby(self.stages, lambda stage: stage.halvings):
            level = self._level(halvings)
            match, estimate = Match(level.space, subject), level.estimate_of(momentum)
            for stage in stages:
                estimate += level.correction(stage, level.appearance(match, estimate))
            momentum = level.momentum_of(estimate)
        return self.space.resized(momentum)

    def learn(
        self,
        subjects: Sequence[Callable[[], Subject]],
        momenta: Sequence[Array],
        rng: np.random.Generator,
        learner: Learner = learn_scdl,
        progress: Progress = silent,
    ) -> None:
        """Add the stages, each trained on what the earlier ones leave of the subjects' optimised ``momenta``.

        Where there are fewer subjects than ``cases``, they come again under a deformation drawn from the
        span of the study's own, which the cascade must undo as well.
        """
        momenta = [like(momentum, self.space.template.data) for momentum in momenta]
        count = max(self.settings.cases_for(self.space.template.data.size), len(momenta))
        owners = [case % len(momenta) for case in range(count)]
        current = [self.space.zero() for _ in momenta]
        for _ in owners[len(momenta) :]:
            mixture = rng.normal(0, 0.5 / len(momenta) ** 0.5, len(momenta)).tolist()
            current.append(sum(share * momentum for share, momentum in zip(mixture, momenta, strict=True)))
        schedule = self.settings.schedule()
        for halvings, stages in groupby(schedule):
            level = self._level(halvings)
            goals = [level.estimate_of(momentum) for momentum in momenta]
            estimates = [level.estimate_of(momentum) for momentum in current]
            matches = [Match(level.space, subject()) for subject in subjects]
            for _ in stages:
                cases = list(zip(owners, estimates, strict=True))
                seen = [level.appearance(matches[owner], estimate) for owner, estimate in cases]
                left = [(goals[owner] - estimate)[: level.channels] for owner, estimate in cases]
                stage = level.fit(seen, left, learner, rng)
                # Averaging shrinks a prediction, so its gain is fitted on whole fields.
                corrections = [level.correction(stage, appearance) for appearance in seen]
                pairs = zip(corrections, left, strict=True)
                agreement = sum(inner(made[: level.channels], rest) for made, rest in pairs)
                gain = agreement / (sum(inner(made, made) for made in corrections) + 1e-20)
                for estimate, correction in zip(estimates, corrections, strict=True):
                    estimate += gain * correction
                self.stages.append(replace(stage, gain=gain, halvings=halvings))
                progress(f"predictor: stage {len(self.stages)} of {len(schedule)}")
            current = [level.momentum_of(estimate) for estimate in estimates]
