"""The `train` level: prepare the training scans, then learn each planned model from those that are usable."""

import logging
import shutil
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..interfaces.derivatives import PublishModel
from ..interfaces.files import digest, file_digest, file_stamp, read_json, remove_partial_files
from ..interfaces.images import Header
from ..interfaces.models import Model
from ..interfaces.preprocess import Coregister, LocateBrain
from ..interfaces.stored import MODEL_FILE
from ..interfaces.study import Context, Part, PreparedScan
from ..interfaces.template import FEWEST_SUBJECTS
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import InputError, require
from ..pipeline.looks import sample_of
from ..workflows.preprocess import init_preparation_wf
from ..workflows.training import init_template_wf, init_train_synthesis_wf
from ..workflows.wiring import Workflow
from .config import Settings, load_settings
from .launch import choose_context, launched
from .layout import describe, find_study, report_faults
from .memory import gigabytes_for, too_large
from .parser import command_for
from .plan import ModelPlan, Use, plan_training
from .prepared import prepared_scan
from .progress import Progress
from .runner import Outcome, Runner
from .spaces import asked_templates
from .starts import start_for
from .workspace import locked

log = logging.getLogger("sparsebrain")


def unfinished_note(options: Namespace) -> Path:
    """Exists while `participant` trains for itself, so that its rerun is not content with the first model."""
    return options.output_dir / "logs" / "training-is-unfinished"


_content = cache(lambda path, stamp: file_digest(path) if stamp != "absent" else None)


def _digest(path: Path | None) -> str | None:
    return _content(path, file_stamp(path)) if path else None


def _resting_on(use: Use) -> list[str]:
    """Its own contrasts, and the one that gives their mask."""
    return list(dict.fromkeys([*use.contrasts, use.session.reference]))


def _with_start(plan: ModelPlan, settings: Settings, options: Namespace) -> ModelPlan:
    if not plan.task:
        return plan
    digests = {_digest(scan.path) for use in plan.uses for scan in use.session.scans.values()}
    return replace(
        plan, start=start_for(plan.task, digests, settings.synthesis, options), may_restart=not options.init_from
    )


def _recipe(plan: ModelPlan, settings: Settings, seed: int) -> str:
    """Equal recipes make equal models, wherever the data lies."""
    scans = [(use, use.session.scans[contrast]) for use in plan.uses for contrast in _resting_on(use)]
    data: list[Any] = [(u.role, u.split, scan.path.name, _digest(scan.path), _digest(scan.mask)) for u, scan in scans]
    data += [_digest(scan.lesion) for _, scan in scans if scan.lesion and not plan.task]
    data += [plan.start.hash, plan.may_restart] if plan.start else []
    sections: list[Any] = [settings.synthesis] if plan.task else [settings.registration, settings.prediction]
    return digest(plan.name, data, [asdict(section) for section in sections], seed)


def _model_file(plan: ModelPlan, options: Namespace) -> Path:
    return options.output_dir / "models" / plan.name / MODEL_FILE


def _needs_training(plan: ModelPlan, recipe: str, options: Namespace) -> bool:
    """A model that is damaged, or that another recipe made, is replaced only on request."""
    path = _model_file(plan, options)
    if not path.exists():
        return True
    try:
        is_same = Model.load(path).about.get("recipe") == recipe
    except InputError as error:
        require(options.overwrite, f"{error}; add --overwrite to train it again")
        return True
    if is_same:
        log.info("%s is up to date", path.parent)
        return False
    require(options.overwrite, f"{path.parent}: was trained on other data or settings; add --overwrite to replace it")
    return True


def _prepare(plans: list[ModelPlan], runner: Runner) -> dict[str, Outcome]:
    uses: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
    with_looks = any(plan.task for plan in plans)
    for use in (use for plan in plans for use in plan.uses):
        uses[use.session.subject][use.session.name].append(use)
    outcomes: dict[str, Outcome] = {}
    with Progress("Preparing", sum(map(len, uses.values()))) as progress:

        def ended(name: str, outcome: Outcome) -> None:
            progress.advance(f"{name.replace('__', '+')}: {'FAILED' if outcome.errors else 'prepared'}")

        for batch in runner.batches(sorted(uses)):
            sessions = [same for subject in batch for same in uses[subject].values()]
            workflows = [_preparation(same, runner, runner.threads(len(sessions)), with_looks) for same in sessions]
            with locked(runner.options, [f"sub-{subject}" for subject in batch]):
                outcomes |= runner.run(workflows, ended)
    return outcomes


def _preparation(uses: list[Use], runner: Runner, threads: int, with_looks: bool) -> Workflow:
    """Of one session. Too little memory is no reason to train on fewer subjects, so it stops the run."""
    session, granted = uses[0].session, runner.options.mem
    contrasts = {contrast for use in uses for contrast in _resting_on(use)}
    needed = gigabytes_for([session.scans[contrast] for contrast in contrasts])
    require(needed <= granted or not runner.is_local, too_large(session.name, needed, granted))
    workflow = init_preparation_wf(session, (use.contrasts for use in uses), threads, with_looks)
    workflow.reserve(needed)
    return workflow


@dataclass(frozen=True)
class _Ready:
    """A use whose scans are all prepared. ``aligned`` holds `Coregister`'s outputs for each scan after the first."""

    use: Use
    scans: dict[str, PreparedScan]
    aligned: list[dict[str, Any]]

    @property
    def first(self) -> PreparedScan:
        return self.scans[self.use.contrasts[0]]


def _ready(use: Use, outcome: Outcome) -> _Ready | None:
    first, *others = use.contrasts
    alignments = [Part("alignment", f"{contrast}:{first}") for contrast in others]
    inputs = [Part("input", contrast) for contrast in use.contrasts]
    if not outcome.is_done(*inputs, *alignments):
        return None
    if any(outcome.outputs(LocateBrain, part)["is_misnamed"] for part in inputs):
        return None
    scans = {contrast: prepared_scan(use.session.scans[contrast], outcome) for contrast in use.contrasts}
    return _Ready(use, scans, [outcome.outputs(Coregister, part) for part in alignments])


def _known_looks(usable: list[_Ready], contrast: str) -> list[dict[str, Any]]:
    paths = sample_of([ready.scans[contrast].looks for ready in usable if contrast in ready.scans])
    return [looks for path in paths if path and (looks := read_json(Path(path)))]


def _slicing(usable: list[_Ready], finest_mm: float) -> dict[str, Any]:
    """The sessions as `init_train_synthesis_wf` takes them, with the resolution and coverage that all will share."""
    pixels = [Header(ready.first.image).spacing[:2].mean() for ready in usable]
    pixel_mm = max(round(float(np.median(pixels)), 3), finest_mm)
    whole_head = not any(scan.stripped for ready in usable for scan in ready.scans.values())
    return {
        "in_files": [[ready.first.image, *(step["out_file"] for step in ready.aligned)] for ready in usable],
        "coverage_files": [[step["coverage_file"] for step in ready.aligned] for ready in usable],
        "region_file": [ready.first.region for ready in usable],
        "outline_file": [ready.first.outline for ready in usable],
        "contrasts": [list(ready.use.contrasts) for ready in usable],
        "looks_files": [[scan.looks for scan in ready.scans.values()] for ready in usable],
        "session": [ready.use.session.name for ready in usable],
        "label": [ready.first.raw.path.name for ready in usable],
        "role": [ready.use.role for ready in usable],
        "split": [ready.use.split for ready in usable],
        "pixel_mm": pixel_mm,
        "whole_head": whole_head,
        "known_looks": {c: _known_looks(usable, c) for c in CONTRASTS},
    }


def _cohort(brains: list[PreparedScan]) -> dict[str, Any]:
    """The subjects as `init_template_wf` takes them."""
    return {
        "in_file": [brain.image for brain in brains],
        "mask_file": [brain.mask for brain in brains],
        "pose": [brain.pose for brain in brains],
        "lesion_file": [brain.raw.lesion and str(brain.raw.lesion) for brain in brains],
        "label": [brain.raw.path.name for brain in brains],
    }


def _native_scans(usable: list[_Ready], contrasts: list[str], is_template: bool) -> dict[str, Any]:
    """The inputs of each contrast's `LearnReference`. A template has no validation subjects, so a quarter stand in."""
    scans: dict[str, Any] = {}
    for contrast in contrasts:
        having = sorted((r for r in usable if contrast in r.scans), key=lambda ready: ready.use.split != "validation")
        validating = min(sum(ready.use.split == "validation" for ready in having), len(having) - 1)
        scans[f"{contrast}_in_files"] = [ready.scans[contrast].image for ready in having]
        scans[f"{contrast}_mask_files"] = [ready.scans[contrast].mask for ready in having]
        scans[f"{contrast}_validation"] = len(having) // 4 if is_template else validating
    return scans


def _provenance(recipe: str, usable: list[_Ready], left_out: list[str]) -> dict[str, Any]:
    uses = [ready.use for ready in usable]
    raw = [scan.raw for ready in usable for scan in ready.scans.values()]
    return {
        "recipe": recipe,
        "subjects": {s: sorted({u.session.subject for u in uses if u.split == s}) for s in ("training", "validation")},
        "left_out": left_out,
        "training_scans": {f"{scan.folder}/{scan.path.name}": _digest(scan.path) for scan in raw},
    }


def _workflow(
    plan: ModelPlan, recipe: str, outcomes: dict[str, Outcome], settings: Settings, checkpoints: Path, context: Context
) -> Workflow | None:
    found = [_ready(use, outcomes[use.session.workflow_name]) for use in plan.uses]
    usable = [ready for ready in found if ready]
    left_out = [use.session.name for use, ready in zip(plan.uses, found, strict=True) if not ready]
    if left_out:
        log.warning("%s: training goes on without %s", plan.title, ", ".join(left_out))
    if len(usable) < (1 if plan.task else FEWEST_SUBJECTS):
        log.error("Failed: %s: too few usable scans are left", plan.title)
        return None
    name, contrasts = f"{plan.name}_{recipe}", sorted({contrast for ready in usable for contrast in ready.scans})
    if plan.task:
        own = checkpoints / digest(left_out, context.device)
        shaped = replace(settings.synthesis, **(plan.start.settings("synthesis").shape if plan.start else {}))
        workflow = init_train_synthesis_wf(name, plan.task, contrasts, shaped, own, context)
        workflow.give(try_afresh=plan.may_restart, cross_validate=plan.cross_validate)
        workflow.give(**{"start_file": str(plan.start.path)} if plan.start else {})
        workflow.give(**_slicing(usable, settings.synthesis.finest_pixel_mm))
    else:
        [contrast] = contrasts
        workflow = init_template_wf(name, contrast, len(usable), settings.registration, settings.prediction, context)
        workflow.give(**_cohort([ready.first for ready in usable]))
    scans = _native_scans(usable, contrasts, plan.task is None)
    workflow.give(provenance=_provenance(recipe, usable, left_out), **scans)
    return workflow


def _train(
    plans: list[ModelPlan], recipes: dict[str, str], settings: Settings, context: Context, runner: Runner
) -> bool:
    outcomes = _prepare(plans, runner)
    context = replace(context, threads=runner.threads())
    folders = {plan.name: runner.folder / "checkpoints" / recipes[plan.name] for plan in plans}
    for warning in (warning for outcome in outcomes.values() for warning in outcome.gathered("warnings")):
        log.warning("Warning: %s", warning)
    workflows = {p.name: _workflow(p, recipes[p.name], outcomes, settings, folders[p.name], context) for p in plans}
    for plan in plans:
        remove_partial_files(context.output_dir / "models" / plan.name)
    trained = runner.run(ready) if (ready := [workflow for workflow in workflows.values() if workflow]) else {}
    for name, workflow in workflows.items():
        if workflow and (outcome := trained[workflow.name]).is_done(None):
            for warning in outcome.gathered("warnings"):
                log.warning("Warning: %s", warning)
            log.info("Wrote %s", outcome.outputs(PublishModel)["model_file"])
            runner.tidy(workflow.name)
            shutil.rmtree(folders[name], ignore_errors=True)
    return all(workflows.values()) and not any(outcome.errors for outcome in (*outcomes.values(), *trained.values()))


def run(options: Namespace) -> bool:
    """Whether every model was trained, from every scan planned for it."""
    require(not options.models, "train always writes into OUT/models; --models is for participant and group")
    settings = load_settings(options.preset, options.config)
    study = find_study(options)
    asked_templates(options)  # A missing one is refused before the training, not after it.
    plans = plan_training(study.sessions, options, settings)
    if options.init_from or not options.dry_run:  # A dry run reads no scan that it can do without.
        plans = [_with_start(plan, settings, options) for plan in plans]
    context = choose_context(options, settings)
    if options.dry_run:
        print(*describe(study), sep="\n")
    print(*(line for plan in plans for line in plan.describe()), sep="\n", flush=True)
    if options.dry_run:
        return report_faults(study.faults)

    recipes = {plan.name: _recipe(plan, settings, options.random_seed) for plan in plans}
    with (
        launched(options, settings, context) as runner,
        locked(options, [f"model-{name}-{recipe}" for name, recipe in recipes.items()]),
    ):
        stale = [plan for plan in plans if _needs_training(plan, recipes[plan.name], options)]
        if options.analysis_level == "participant":
            unfinished_note(options).touch()
        succeeded = not stale or _train(stale, recipes, settings, context, runner)
        unfinished_note(options).unlink(missing_ok=True)
        stored = [path for plan in plans if (path := _model_file(plan, options)).exists()]
        left_out = sorted({name for path in stored for name in read_json(path).get("left_out", ())})
        if left_out:
            log.error("Left out of training: %s", ", ".join(left_out))
        is_whole = report_faults(study.faults)
        if options.analysis_level == "train":
            log.info("Models: %d of %d are in %s", len(stored), len(plans), options.output_dir / "models")
            log.info("Next: %s", command_for("participant", options))
        return succeeded and is_whole and not left_out
