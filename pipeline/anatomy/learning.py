"""Training one of the anatomy model's networks on its lessons."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..contrasts import CONTRASTS
from ..phantoms.materials import NO_STRUCTURE
from ..store import Progress, silent
from ..transcscn.autodiff import Node, scalar
from ..transcscn.descent import Descent
from ..transcscn.network import Network, Weights, initial_weights
from ..transcscn.settings import SynthesisSettings
from . import stages
from .lessons import Lesson
from .views import VIEWS, Scene, across, rectangle, softmax

type Part = tuple[float, np.ndarray]
"""A loss, and its gradient for some of the output's channels."""

_REPORTS = 20
_PLACE_TOLERANCE = 0.05  # Of the atlas's radius. Past it, an error counts linearly.
_PLACE_WEIGHT, _REVERSAL_WEIGHT = 2.0, 0.4
_SIDE_WEIGHT, _CONTRAST_WEIGHT = 0.1, 0.3


@dataclass(frozen=True)
class Crops:
    """Arrays of (count, height, width, ...). ``seen`` is 0 where a crop reaches past its scan."""

    inputs: np.ndarray
    truth: np.ndarray
    seen: np.ndarray
    places: np.ndarray
    kinds: np.ndarray


def draw_crops(lessons: Sequence[Lesson], settings: SynthesisSettings, rng: np.random.Generator) -> Crops:
    """Random windows in random views, each with its own gain and contrast curve."""
    size = (settings.crop, settings.crop)
    truth = np.zeros((settings.batch_size, *size, lessons[0].truth.shape[3]), np.uint8)
    seen = np.zeros(truth.shape[:3], np.float32)
    inputs, places, kinds = [], [], []
    for item in range(settings.batch_size):
        lesson, view = lessons[int(rng.integers(len(lessons)))], int(rng.integers(len(VIEWS)))
        centre = lesson.centres[rng.integers(len(lesson.centres))]
        corner = (centre - settings.crop // 2).clip(0, (np.array(lesson.truth.shape[:3]) - settings.crop).clip(0))
        corner[view] = centre[view]
        known = rectangle(lesson.truth, view, corner, size)[corner[view]]
        truth[item, : known.shape[0], : known.shape[1]] = known
        seen[item, : known.shape[0], : known.shape[1]] = 1
        window = lesson.scene.window(view, corner, size)
        gain, power = np.exp(rng.normal(0, 0.05, 2)).tolist()
        window[..., : Scene.DEPTH] = gain * window[..., : Scene.DEPTH] ** power
        inputs.append(window)
        places.append(across(lesson.places, view, corner, size))
        kinds.append(lesson.kind)
    return Crops(np.stack(inputs), truth, seen, np.stack(places), np.reshape(kinds, (-1, 1, 1)))


def cross_entropy(logits: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> Part:
    """Between the softmax of the last axis and the true ``shares``, as a weighted mean over all pixels."""
    predicted = np.moveaxis(softmax(np.moveaxis(logits, -1, 0)), 0, -1)
    weights = weights[..., None] / weights.size
    return -float((weights * shares * np.log(predicted)).sum()), (predicted - shares) * weights


def _one_hot(labels: np.ndarray, count: int) -> np.ndarray:
    return np.eye(count, dtype=np.float32)[labels]


def _survey_loss(outputs: np.ndarray, crops: Crops) -> list[Part]:
    brain = crops.truth[..., 0]
    errors = outputs[..., stages.PLACE] - crops.places
    lengths = np.sqrt(errors**2 + _PLACE_TOLERANCE**2)
    weights = (brain * (crops.kinds == 0))[..., None] * np.float32(_PLACE_WEIGHT / brain.size)
    reversals = _one_hot(crops.kinds, len(stages.REVERSED_AXES))
    return [
        cross_entropy(outputs[..., stages.INSIDE], _one_hot(brain, 2), crops.seen),
        (float((lengths * weights).sum()), errors / lengths * weights),
        cross_entropy(outputs[..., stages.REVERSAL], reversals, _REVERSAL_WEIGHT * crops.seen * brain),
    ]


def _outline_loss(outputs: np.ndarray, crops: Crops) -> list[Part]:
    structures, side = crops.truth[..., 0], crops.truth[..., 1]
    brain = crops.seen * (structures != NO_STRUCTURE)
    return [
        cross_entropy(outputs[..., stages.CLASSES], _one_hot(structures, NO_STRUCTURE + 1), crops.seen),
        cross_entropy(outputs[..., stages.SIDE], _one_hot(side // 2, 2), _SIDE_WEIGHT * brain * (side != 1)),
        cross_entropy(outputs[..., stages.CONTRAST], _one_hot(crops.kinds, len(CONTRASTS)), _CONTRAST_WEIGHT * brain),
    ]


def _detail_loss(outputs: np.ndarray, crops: Crops) -> list[Part]:
    tissues = crops.truth / np.float32(255)
    return [cross_entropy(outputs, np.concatenate([tissues, 1 - tissues.sum(3, keepdims=True)], 3), crops.seen)]


_LOSSES = {"survey": _survey_loss, "outline": _outline_loss, "detail": _detail_loss}


def loss(stage: str, crops: Crops, outputs: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """The loss of a network's ``outputs``, and its gradient."""
    values, gradients = zip(*_LOSSES[stage](outputs, crops), strict=True)
    return sum(values), [np.concatenate(gradients, axis=3)]


def learn(
    stage: str, lessons: Sequence[Lesson], settings: SynthesisSettings, seed: int = 0, progress: Progress = silent
) -> Weights:
    """The weights of the network ``stage``."""
    rng = np.random.default_rng(seed)
    state = initial_weights(draw_crops(lessons, settings, rng).inputs.shape[3], stages.OUTPUTS[stage], settings, rng)

    def objective(network: Network, crops: Crops) -> Node:
        return scalar(partial(loss, stage, crops), network.translate(crops.inputs))

    descent, losses = Descent(state, objective, settings, settings.steps), []
    for step in range(1, settings.steps + 1):
        losses.append(descent.step(step, [draw_crops(lessons, settings, rng)]))
        if step % max(settings.steps // _REPORTS, 1) == 0:
            progress(f"{stage}: step {step} of {settings.steps}, loss {np.mean(losses):.4f}")
            losses = []
    return {name: array for name, array in state.items() if "/" not in name}
