"""From a study's sliced sessions to a synthesis model: where it starts, how long it learns, and how sure it is."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import ceil, log
from typing import Any, Self

import numpy as np

from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..pipeline.looks import STANDARD, sample_of, typical
from ..pipeline.lookup import lookup_table
from ..pipeline.metrics import image_scores, interval_ratios
from ..pipeline.transcscn.settings import SynthesisSettings
from ..pipeline.transcscn.sharing import every_choice, subsets
from ..pipeline.transcscn.synthesizer import SKETCH, Synthesizer
from ..pipeline.transcscn.training import Run, Trained, is_better_start, train
from ..pipeline.transcscn.unpaired import Cohort, Guides, train_unpaired
from . import bundled
from .aligned import SlicedSession
from .models import SynthesisModel, specialist_name
from .stored import MODEL_FILE, under
from .study import ANY, Task

_SPLITS = ("training", "validation")
_TABLE_SAMPLES, _MOST_TABLE_SESSIONS = 400_000, 40
_PAIRS_FOR_FULL_RATE, _LEAST_RATE = 6, 1 / 3
_SPECIALIST_SHARE = 0.5
_COVERED, _MANY = 0.9, 8
_UNCALIBRATED = 1.5 * log(10)  # Laplace noise's 90% interval, and half again for errors that no real pair showed.


def bundled_model(target: str) -> SynthesisModel:
    """The model that comes with the package, and makes ``target`` from any of the other contrasts."""
    return SynthesisModel.load(bundled.FOLDER / Task(ANY, target).name / MODEL_FILE)


def _tables(pairs: Sequence[SlicedSession], target: str) -> dict[str, np.ndarray]:
    """The baselines: for each source, the mean target at each of its intensities."""
    samples: dict[str, list[np.ndarray]] = {}
    for scans in (pair.scans() for pair in pairs):
        voxels = {c: image.data[scans.brain] / scans.mean(c) for c, image in scans.images.items()}
        wanted = voxels.pop(target)
        for contrast, given in voxels.items():
            every = max(1, len(given) * len(pairs) // _TABLE_SAMPLES)
            samples.setdefault(contrast, []).append(np.stack([given[::every], wanted[::every]]))
    return {contrast: lookup_table(*np.hstack(parts)) for contrast, parts in samples.items()}


def described(
    trained: Trained, task: Task, sources: Sequence[str], sessions: Sequence[SlicedSession], settings: SynthesisSettings
) -> SynthesisModel:
    """A network, with what its sessions were like. Its uncertainty is not calibrated yet."""
    first, training = sessions[0], [one for one in sessions if one.split == "training"]
    giving = {c: [(one, one.contrasts.index(c)) for one in sessions if c in one.contrasts] for c in CONTRASTS}
    pairs = [one for one in training if one.role == "pairs" and task.target in one.contrasts]
    about = {
        "kind": "synthesis",
        "sources": list(sources),
        "any_source": task.sources == ANY,
        "target": task.target,
        "pixel_mm": first.pixel_mm,
        "whole_head": first.whole_head,
        "single_slices": first.example.shape[0] == 1,
        "target_mean": float(np.median([one.means[at] for one, at in giving[task.target]] or [1])),
        "sessions": {"pairs": len(pairs)} | {r: sum(one.role == r for one in training) for r in ("sources", "targets")},
        "settings": {"synthesis": asdict(settings)},
        "interval_scale": _UNCALIBRATED,
        "calibration_sessions": 0,
        "subjects": {},
    }
    if all(all(one.looks) for one in sessions):
        looks = {c: [one.looks[at] for one, at in giving[c]] for c in CONTRASTS}
        about["looks"] = {c: sample_of(looks[c]) for c in sources}
        about["target_levels"] = typical(looks[task.target]) if looks[task.target] else STANDARD[task.target]
    tables = under("lookup", _tables(pairs[:_MOST_TABLE_SESSIONS], task.target))
    return SynthesisModel(about, under("network", trained.weights) | {"curve": trained.curve} | tables)


def _tried(model: SynthesisModel, session: SlicedSession, device: str) -> tuple[list[dict[str, Any]], np.ndarray]:
    """A pair's scores, and a sample of its errors as shares of their intervals."""
    scans, target = session.scans(), model.task.target
    given = scans.only(*(contrast for contrast in scans.images if contrast in model.sources))
    real, made = scans.images[target].data, model.make(given, device)
    assert made.uncertainty
    ratios = interval_ratios(real, made.image.data, made.uncertainty.data, scans.brain)
    images = {"synthetic": made.image, "copy": next(iter(given.images.values())), "lookup": model.baseline(given)}
    row = {"session": session.session, "task": str(Task(tuple(given.images), target))}
    rows = [row | {"method": m} | image_scores(real, image.data, scans.brain) for m, image in images.items() if image]
    return rows, np.quantile(ratios, np.linspace(0, 1, 1001))


def _with_scale(model: SynthesisModel, *groups: Sequence[np.ndarray]) -> SynthesisModel:
    """Each group of sessions has an equal say."""
    factors = [float(np.quantile(ratios, _COVERED)) for ratios in groups if ratios]
    if not factors:
        return model
    scale, count = model.about["interval_scale"] * float(np.mean(factors)), sum(map(len, groups))
    return replace(model, about=model.about | {"interval_scale": scale, "calibration_sessions": count})


def _scorable(model: SynthesisModel, sessions: Sequence[SlicedSession]) -> list[SlicedSession]:
    return [one for one in sessions if model.task.target in one.contrasts and {*one.contrasts} & {*model.sources}]


def calibrated(model: SynthesisModel, sessions: Sequence[SlicedSession], device: str) -> SynthesisModel:
    """With intervals that cover 90% of the brains of the validation sessions.

    People differ more than a network flatters those that it learned from, unless they were few. So where there are
    few validation sessions, some of many training sessions have half the say.
    """
    seen, unseen = ([s for s in _scorable(model, sessions) if s.split == split] for split in _SPLITS)
    joining = seen[:: len(seen) // _MANY][:_MANY] if 0 < len(unseen) < _MANY <= len(seen) else []
    return _with_scale(model, *([_tried(model, one, device)[1] for one in group] for group in (unseen, joining)))


@dataclass(frozen=True)
class Course:
    """One model's training. ``start`` is the model to adapt, if any."""

    task: Task
    sessions: Sequence[SlicedSession]
    settings: SynthesisSettings
    run: Run
    start: SynthesisModel | None = None

    @property
    def sources(self) -> list[str]:
        if self.task.sources != ANY:
            return list(self.task.sources)
        learned = {c for one in self.sessions if one.split == "training" for c in one.contrasts}
        return [contrast for contrast in CONTRASTS if contrast in learned and contrast != self.task.target]

    @property
    def _inputs(self) -> list[str]:
        """The sources and their sketch. Pairs that are made up afresh have none."""
        is_suited = self.start or all(one.role == "pairs" for one in self.sessions)
        return [*self.sources, SKETCH] if is_suited and all(one.sketched for one in self.sessions) else self.sources

    def _cohort(self, split: str, inputs: Sequence[str]) -> Cohort:
        target = [SKETCH, self.task.target] if SKETCH in inputs else [self.task.target]
        sides = {"pairs": [*inputs, self.task.target], "sources": inputs, "targets": target}
        roles: dict[str, list[Any]] = {}
        for one in self.sessions:
            if one.split == split:
                roles.setdefault(one.role, []).append(one.showing(sides[one.role]))
        return Cohort(**roles)

    @property
    def _pairs(self) -> int:
        return sum(one.role == "pairs" and one.split == "training" for one in self.sessions)

    @property
    def _patience(self) -> float:
        """From a start, the flaws of made-up pairs are learned sooner, and a trial tells sooner."""
        return self.settings.adaptation_share if self.start else 1

    @property
    def _steps(self) -> int:
        allowed = self.settings.steps_per_pair * self._pairs or ceil(self._patience * self.settings.unpaired_steps)
        return min(self.settings.steps, allowed)

    def _having(self, sources: Sequence[str]) -> list[SlicedSession]:
        return [one for one in self.sessions if one.role == "pairs" and {*sources} <= {*one.contrasts}]

    @property
    def _specialties(self) -> list[tuple[str, ...]]:
        """The choices of sources that enough pairs show to get a network of their own, where there is a choice."""
        choices = subsets(self.sources) if self.task.sources == ANY and len(self.sources) > 1 else []
        return [c for c in choices if sum(one.split == "training" for one in self._having(c)) >= _PAIRS_FOR_FULL_RATE]

    @property
    def _share(self) -> float:
        """Of the steps. Each further source of ``any`` adds half, unless specialists finish all the work."""
        if self.task.sources != ANY:
            return 1
        return _SPECIALIST_SHARE if self._specialties == subsets(self.sources) else (1 + len(self.sources)) / 2

    def _paced(self, share: float) -> SynthesisSettings:
        """Few pairs must not undo a start."""
        settings = self.settings
        gentleness = float(np.interp(self._pairs, [0, _PAIRS_FOR_FULL_RATE], [_LEAST_RATE, 1])) if self.start else 1
        return replace(
            settings,
            steps=ceil(share * self._steps),
            unpaired_steps=ceil(share * self._patience * settings.unpaired_steps),
            learning_rate=gentleness * settings.learning_rate,
        )

    def _starting_network(self, start: SynthesisModel) -> Synthesizer:
        return start.synthesizer if self.task.sources == ANY else start.synthesizer_for(self.sources)

    def _foreignness_to(self, start: SynthesisModel) -> float:
        giving = [dict(zip(one.contrasts, one.looks, strict=True)) for one in self.sessions if one.role != "targets"]
        return float(np.nan_to_num(np.median([start.foreignness(looks) for looks in giving[:_MANY]])))

    def _guides(self, start: SynthesisModel) -> Guides:
        backward = [bundled_model(source).synthesizer for source in self.sources]
        distance = self._foreignness_to(start) if start.general else 0  # It only sets the general network's say.
        return Guides(self._starting_network(start), backward, start.general, distance)

    def with_better_start(self) -> Self:
        """Without its start, if that loses a short race against a new network on the pairs."""
        training, validation = (self._cohort(split, self.sources).pairs for split in _SPLITS)
        if not (self.start and training):
            return self
        weights = self._starting_network(self.start).taking(self.sources)
        if is_better_start(weights, training, validation or training, len(self.sources), self.settings, self.run):
            return self
        self.run.progress("a new network learns faster than the bundled one here, so training starts afresh")
        return replace(self, start=None)

    def _on_pairs(self, inputs: list[str], start: Synthesizer | None, share: float, name: str) -> Trained:
        examples, held = (self._cohort(split, inputs).pairs for split in _SPLITS)
        if self.task.sources == ANY:
            examples, held = every_choice(examples, len(inputs)), every_choice(held, len(inputs))
        weights = start.taking(inputs) if start else None
        return train(examples, held, len(inputs), self._paced(share), self.run, name, weights)

    def _trained(self, name: str) -> SynthesisModel:
        """The network that all the sources of ``any`` share takes no sketch, which would tell of hidden ones."""
        takes_any = self.task.sources == ANY
        inputs = self.sources if takes_any else self._inputs
        roles = {one.role for one in self.sessions if one.split == "training"}
        require("pairs" in roles or {"sources", "targets"} <= roles, "no sources or no targets to learn from")
        if roles == {"pairs"}:
            start = self._starting_network(self.start) if self.start else None
            trained = self._on_pairs(inputs, start, self._share, name)
        else:
            training, validation = (self._cohort(split, self._inputs) for split in _SPLITS)
            guides = self._guides(self.start) if self.start else None
            contrasts, settings = [*self._inputs, self.task.target], self._paced(self._share)
            trained = train_unpaired(training, validation, contrasts, settings, self.run, guides, takes_any, name)
        model = described(trained, self.task, self.sources, self.sessions, self.settings)
        model = model.with_network("network", trained.weights, SKETCH in inputs)
        for choice in self._specialties:
            model = self._with_specialist(model, choice, name)
        return self._inheriting(model)

    def _with_specialist(self, model: SynthesisModel, sources: tuple[str, ...], name: str) -> SynthesisModel:
        """A copy of the shared network goes on with one choice of sources, which gains about half a decibel."""
        own = replace(self, task=Task(sources, self.task.target), sessions=self._having(sources))
        trained = own._on_pairs(own._inputs, model.synthesizer, _SPECIALIST_SHARE, f"{name}-{'+'.join(sources)}")
        return model.with_network(specialist_name(sources), trained.weights, SKETCH in own._inputs)

    def _inheriting(self, model: SynthesisModel) -> SynthesisModel:
        about, arrays, start = model.about | {"seed": self.run.seed}, model.arrays, self.start
        if start:
            origin = "bundled" if "simulated_sessions" in start.about else start.name
            about["started_from"] = {"model": origin, "hash": start.hash}
            about["inherited_scans"] = sorted({*start.training_scans.values(), *start.inherited_scans})
        if start and start.is_standardised and model.is_standardised:
            general = start.general or start.synthesizer
            about["general"] = {"sources": list(general.sources), "pixel_mm": general.pixel_mm}
            arrays = arrays | under("general", general.weights)
            if start.general and not self._pairs:
                about["inherited_foreignness"] = self._foreignness_to(start)
        return SynthesisModel(about, arrays)

    def model(self, cross_validate: bool) -> SynthesisModel:
        """To cross-validate, each subject with a pair is left out in turn. Their errors then calibrate the model."""
        model = self._trained("network")
        if not cross_validate:
            return calibrated(model, [one for one in self.sessions if one.role == "pairs"], self.run.device)
        pairs, trials = [one for one in self.sessions if one.role == "pairs"], []
        subjects = sorted({one.subject for one in pairs})
        for subject in subjects if len(subjects) > 1 else ():
            others = [one for one in self.sessions if one.subject != subject]
            brief = replace(self.settings, steps=ceil(self._patience * self._steps / len(subjects)))
            fold = replace(self, sessions=others, settings=brief)._trained(f"without-{subject}")
            trials += [_tried(fold, one, self.run.device) for one in _scorable(fold, pairs) if one.subject == subject]
        model = _with_scale(model, [ratios for _, ratios in trials])
        return replace(model, about=model.about | {"cross_validation": [row for rows, _ in trials for row in rows]})
