"""Predicting a momentum in stages: shoot, pull the subject back, predict what remains, add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.ndimage import binary_dilation

from .. import separable
from ..backend import Array, inner, like
from ..lddmm.registration import Space, Subject, Warp
from ..lddmm.template import brain_of
from ..store import Progress, silent
from .coupled import learn_scdl
from .patches import Patches
from .settings import PredictionSettings

type Regressor = Callable[[Array], Array]
type Learner = Callable[[Array, Array, PredictionSettings, np.random.Generator], Regressor]


@dataclass(frozen=True)
class Stage:
    """Patches are divided by ``input_scale`` for the regressor, and its average is multiplied by ``gain``."""

    regressor: Regressor
    input_scale: float
    gain: float


class Cascade:
    """Stages that predict a whitened momentum (see `Space.whitened`) in one template's space."""

    def __init__(self, space: Space, settings: PredictionSettings, stages: Sequence[Stage] = ()) -> None:
        self.space = space
        self.settings = settings
        self.stages = list(stages)
        flat = space.template.is_slice
        size, stride = (settings.patch_2d, settings.stride_2d) if flat else (settings.patch_3d, settings.stride_3d)
        brain = binary_dilation(brain_of(space.momentum_grid), iterations=2)
        self.patches, self.every_patch = Patches(brain, size, stride), Patches(brain, size, 1)
        self.channels = 1 if space.scalar else 2 if flat else 3

    def appearance(self, warp: Warp, estimate: Array) -> Array:
        """How the subject, pulled back by the estimate so far, still differs from the template.

        That is the paper's subject minus template, or the force with which the similarity pulls on each
        voxel. Either is given the grid and the smoothness of what is to be predicted.
        """
        space = self.space
        warped, _ = warp(space.shooter.shoot(space.as_vector(space.whitened(estimate, -1)))[0])
        if self.settings.appearance == "difference":
            difference = warped - space.template.data
            vectors = difference * space.normal[: self.channels]
            return difference[None] if space.scalar else space.whitened(space.coarsened(vectors))
        edges = space.xp.stack(separable.gradient(warped + space.template.data)[: 2 if space.template.is_slice else 3])
        forces = edges * (space.similarity(warped)[1]() * warped.size)
        if space.scalar:
            return (forces * space.normal[: len(forces)]).sum(0, keepdims=True)
        return space.whitened(space.coarsened(forces))

    def _correction(self, stage: Stage, appearance: Array) -> Array:
        correction = self.space.zero()
        correction[: self.channels] = stage.gain * self.patches.map(stage.regressor, appearance / stage.input_scale)
        return correction

    def __call__(self, subject: Subject) -> Array:
        """The subject's predicted initial momentum."""
        warp, estimate = self.space.warper(subject), self.space.zero()
        for stage in self.stages:
            estimate += self._correction(stage, self.appearance(warp, estimate))
        return self.space.whitened(estimate, -1)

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
        goals = [self.space.whitened(like(momentum, self.space.template.data)) for momentum in momenta]
        cases = [(index, self.space.zero()) for index in range(len(goals))]
        for extra in range(self.settings.cases - len(goals)):
            mixture = rng.normal(0, 0.5 / len(goals) ** 0.5, len(goals)).tolist()
            cases.append((extra % len(goals), sum(share * goal for share, goal in zip(mixture, goals, strict=True))))
        for number in range(1, self.settings.stages + 1):
            seen = [self.appearance(self.space.warper(subjects[index]()), estimate) for index, estimate in cases]
            left = [(goals[index] - estimate)[: self.channels] for index, estimate in cases]
            stage = self._fit(seen, left, learner, rng)
            # Averaging shrinks a prediction, so its gain is fitted on whole fields.
            corrections = [self._correction(stage, appearance) for appearance in seen]
            agreement = sum(inner(made[: self.channels], rest) for made, rest in zip(corrections, left, strict=True))
            gain = agreement / (sum(inner(made, made) for made in corrections) + 1e-20)
            for (_, estimate), correction in zip(cases, corrections, strict=True):
                estimate += gain * correction
            self.stages.append(Stage(stage.regressor, stage.input_scale, gain))
            progress(f"predictor: stage {number} of {self.settings.stages}")

    def _fit(self, seen: list[Array], left: list[Array], learner: Learner, rng: np.random.Generator) -> Stage:
        chosen = [self.every_patch.draw(ceil(self.settings.samples / len(seen)), rng) for _ in seen]
        inputs, outputs = (
            self.space.xp.concatenate([self.every_patch.read(*case) for case in zip(fields, chosen, strict=True)])
            for fields in (seen, left)
        )
        input_scale, output_scale = ((inner(rows, rows) / len(rows)) ** 0.5 + 1e-12 for rows in (inputs, outputs))
        return Stage(learner(inputs / input_scale, outputs / output_scale, self.settings, rng), input_scale, 1.0)
