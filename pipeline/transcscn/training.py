"""Training on aligned examples: layer by layer with ADMM, then as a whole with Adam."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil, isfinite

import numpy as np

from ..backend import Array, device_module, to_numpy, uploaded
from ..csc.learning import learn_filters, ridge, unit_norm
from ..errors import require
from ..store import Progress, Store, silent
from .autodiff import Node, split_phases
from .batches import Batch, draw_batch
from .descent import Descent
from .network import DOUBT, Network, Weights, initial_weights
from .objective import image_error, loss
from .settings import SynthesisSettings
from .slicing import Example

_CHECKPOINTS = 20
_TRIAL_STEPS = 20
_VALIDATION_CROPS = 128
_VALIDATION_NOISE = 0.05


@dataclass(frozen=True)
class Run:
    """How to train, as opposed to what: the seed, the device, and where checkpoints and progress go.

    Attributes
    ----------
    seed : int
        Seeds the starting filters and the crops.
    device : {"cpu", "cuda"}
        Where to train.
    store : Store
        Keeps checkpoints; by default in memory.
    progress : callable
        Is given a line of text at each checkpoint.
    """

    seed: int = 0
    device: str = "cpu"
    store: Store = field(default_factory=Store)
    progress: Progress = silent


@dataclass(frozen=True)
class Trained:
    """The chosen checkpoint, and a row for each candidate: step, training loss, validation error."""

    weights: Weights
    curve: np.ndarray


def chosen_row(curve: np.ndarray) -> int:
    """The latest checkpoint that is as good as the best, since an early one can lead by chance."""
    errors = curve[:, 2]
    return int(np.flatnonzero(~(errors > (1 + _VALIDATION_NOISE) * errors.min()))[-1])


def pretrain(network: Network, sources: Array, targets: Array, settings: SynthesisSettings) -> None:
    """Stage 1: learn each layer's filters on the codes below it, then its projector by ridge regression."""
    codes = {"source": Node(sources), "target": Node(targets)}
    for layer, stride in enumerate(settings.strides):
        for domain, below in codes.items():
            name = f"{domain}.{layer}.filters"
            phases = split_phases(below, stride).value
            centred = phases - phases.mean((0, 1, 2))  # Batch normalisation discards the mean too.
            network.weights[name][...] = learn_filters(
                centred / (centred.std() + 1e-6),
                network.weights[name],
                settings.sparsity,
                non_negative=True,
                rounds=settings.pretraining_rounds,
            ).filters
            codes[domain] = Node(network.code(below, domain, layer).value)
        source, target = (node.value.reshape(-1, settings.filters[layer]) for node in codes.values())
        projector = ridge(source, target, settings.projector_penalty * len(source))
        network.weights[f"decoder.{layer}.projector"][0, 0] = unit_norm(projector)


class _Trainer:
    """Training's whole state is ``state``, so a run that resumes from it ends exactly as one never stopped."""

    def __init__(self, sources: int, settings: SynthesisSettings, run: Run) -> None:
        self.sources, self.settings, self.run = sources, settings, run
        self.xp = device_module(run.device)
        self.state: Weights = {}

    def batch(self, examples: Sequence[Example], *key: int, augment: bool = True) -> Batch:
        return draw_batch(examples, self.sources, self.settings, np.random.default_rng([self.run.seed, *key]), augment)

    def start(self, examples: Sequence[Example], known: Weights | None) -> None:
        sources, targets, _ = uploaded(self.batch(examples, 0, 0), self.xp)
        rng = np.random.default_rng(self.run.seed)
        weights = initial_weights(sources.shape[3], targets.shape[3], self.settings, rng)
        weights[DOUBT] = np.zeros_like(weights["target.0.filters"][:1, :1])
        self.state = {name: self.xp.array(array) for name, array in (weights | (known or {})).items()}
        if self.settings.pretraining_rounds and not known:
            pretrain(Network(self.state, self.settings.strides, training=True), sources, targets, self.settings)

    def descent(self, steps: int) -> Descent:
        return Descent(self.state, partial(loss, settings=self.settings), self.settings, steps)

    def validate(self, examples: Sequence[Example], by_own_statistics: bool = False) -> float:
        """The mean squared error on crops that are the same each time. Running statistics lag in the first steps."""
        network, errors = Network(dict(self.state), self.settings.strides, training=by_own_statistics), []
        for index in range(ceil(_VALIDATION_CROPS / self.settings.batch_size)):
            sources, targets, weights = uploaded(self.batch(examples, 1, index, augment=False), self.xp)
            errors.append(float(image_error(network.synthesize(sources), targets, weights)[0]))
        return float(np.mean(errors))


def is_better_start(
    start: Weights,
    examples: Sequence[Example],
    validation: Sequence[Example],
    sources: int,
    settings: SynthesisSettings,
    run: Run,
) -> bool:
    """Whether a few steps from ``start`` leave a smaller error than as many from a new network."""
    errors = []
    for known in (start, None):
        trainer = _Trainer(sources, settings, run)
        trainer.start(examples, known)
        descent = trainer.descent(_TRIAL_STEPS)
        for step in range(1, _TRIAL_STEPS + 1):
            descent.step(step, trainer.batch(examples, 0, step))
        errors.append(trainer.validate(validation, by_own_statistics=True))
    return errors[0] <= errors[1]


def step_count(examples: Sequence[Example], settings: SynthesisSettings) -> int:
    """``steps``, or where ``epochs`` is set, that many passes of one crop for each slice."""
    if not settings.epochs:
        return settings.steps
    return ceil(settings.epochs * sum(example.shape[0] for example in examples) / settings.batch_size)


def train(
    examples: Sequence[Example],
    validation: Sequence[Example],
    sources: int,
    settings: SynthesisSettings,
    run: Run | None = None,
    name: str = "network",
    start: Weights | None = None,
) -> Trained:
    """Learn a network from aligned pairs.

    Parameters
    ----------
    examples : sequence of Example
        From `example_of`, each with its sources first and its target last.
    validation : sequence of Example
        They choose the checkpoint. With none, the last is kept.
    sources : int
        How many of an example's images are sources.
    settings : SynthesisSettings
        The network and its optimiser.
    run : Run, optional
        The seed, the device and the store.
    name : str
        Training resumes from whatever the store holds under this name.
    start : dict of numpy.ndarray, optional
        The weights of a network of the same shape, to adapt. By default training starts afresh.

    Returns
    -------
    Trained
        The chosen ``weights``, and the ``curve`` of losses.
    """
    run = run or Run()
    trainer = _Trainer(sources, settings, run)
    steps = step_count(examples, settings)
    saved = dict(run.store.load(name) or {})
    curve = saved.pop("curve", np.empty((0, 3))).tolist()
    best = {key.removeprefix("best/"): saved.pop(key) for key in list(saved) if key.startswith("best/")}
    if saved:
        trainer.state = {key: trainer.xp.array(array) for key, array in saved.items()}
        run.progress(f"{name}: resuming after step {curve[-1][0]:.0f}")
    else:
        trainer.start(examples, start)

    descent, every = trainer.descent(steps), max(ceil(steps / _CHECKPOINTS), 100)
    for done in range(int(curve[-1][0]) if curve else 0, steps, every):
        end = min(done + every, steps)
        losses = (descent.step(step, trainer.batch(examples, 0, step)) for step in range(done + 1, end + 1))
        mean_loss = float(sum(losses)) / (end - done)
        require(isfinite(mean_loss), f"training diverged before step {end}; lower synthesis.learning_rate")
        error = trainer.validate(validation) if validation else np.nan
        state = {key: to_numpy(array) for key, array in trainer.state.items()}
        curve.append([end, mean_loss, error])
        if chosen_row(np.array(curve)) == len(curve) - 1:
            best = {key: array.copy() for key, array in state.items() if "/" not in key}
        run.store.save(name, state | {f"best/{key}": array for key, array in best.items()} | {"curve": np.array(curve)})
        checked = f", validation error {error:.4f}" if validation else ""
        run.progress(f"{name}: step {end} of {steps}, loss {mean_loss:.4f}{checked}")
    return Trained(best, np.array(curve))
