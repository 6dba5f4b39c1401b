"""The `train` level: prepare the training scans, then learn each planned model from those that are usable."""

import logging
import shutil
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ..interfaces.files import digest, file_digest, read_json, remove_partial_files
from ..interfaces.images import Stored
from ..interfaces.models import MODEL_FILE
from ..interfaces.template import FEWEST_SUBJECTS
from ..pipeline.errors import require
from ..workflows.preprocess import init_preparation_wf
from ..workflows.study import Execution
from ..workflows.training import init_template_wf, init_train_synthesis_wf
from ..workflows.wiring import Workflow
from .config import Settings, load_settings
from .launch import choose_execution, launched
from .layout import describe, find_study
from .plan import ModelPlan, Use, plan_training
from .runner import Outcome, Runner

log = logging.getLogger("sparsebrain")


def unfinished_note(options: Namespace) -> Path:
    """Exists while `participant` trains for itself, so that its rerun is not content with the first model."""
    return options.output_dir / "logs" / "training-is-unfinished"


def _recipe(plan: ModelPlan, settings: Settings, seed: int) -> str:
    """Equal recipes make equal models, wherever the data lies."""
    content = cache(lambda path: file_digest(path) if path and path.exists() else None)
    scans = [(use, use.session.scans[contrast]) for use in plan.uses for contrast in use.contrasts]
    data: list[Any] = [
        (use.role, use.split, scan.path.name, content(scan.path), content(scan.mask)) for use, scan in scans
    ]
    data += [content(scan.lesion) for _, scan in scans if scan.lesion and not plan.task]
    sections: list[Any] = [settings.synthesis] if plan.task else [settings.registration, settings.prediction]
    return digest(plan.name, data, [asdict(section) for section in sections], seed)


def _stored(plan: ModelPlan, options: Namespace) -> dict[str, Any]:
    path = options.output_dir / "models" / plan.name / MODEL_FILE
    return read_json(path) if path.exists() else {}


def _needs_training(plan: ModelPlan, recipe: str, options: Namespace) -> bool:
    """A model that another recipe made is replaced only on request."""
    folder = options.output_dir / "models" / plan.name
    stored = _stored(plan, options)
    if stored.get("recipe") == recipe:
        log.info("%s is up to date", folder)
        return False
    may_write = not stored or options.overwrite
    require(may_write, f"{folder}: was trained on other data or settings; add --overwrite to replace it")
    return True


def _prepare(plans: list[ModelPlan], runner: Runner) -> dict[str, Outcome]:
    uses: dict[str, dict[str, list[Use]]] = defaultdict(lambda: defaultdict(list))
    for use in (use for plan in plans for use in plan.uses):
        uses[use.session.subject][use.session.name].append(use)
    outcomes: dict[str, Outcome] = {}
    for done, batch in enumerate(batches := list(runner.batches(sorted(uses)))):
        log.info("Preparing scans, batch %d of %d", done + 1, len(batches))
        sessions = [same for subject in batch for same in uses[subject].values()]
        workflows = [init_preparation_wf(same[0].session, (use.contrasts for use in same)) for same in sessions]
        with runner.locked(f"sub-{subject}" for subject in batch):
            outcomes |= runner.run(workflows)
    return outcomes


def _prepared(use: Use, outcomes: dict[str, Outcome]) -> dict[str, Any] | None:
    """The outputs of the steps that a use needs, or ``None`` if one of them failed."""
    outputs = outcomes[use.session.workflow_name].outputs
    first, *others = use.contrasts
    if f"prepare_{first}.extract" not in outputs or any(f"align_{c}_to_{first}" not in outputs for c in others):
        return None
    aligned = [outputs[f"align_{contrast}_to_{first}"] for contrast in others]
    return outputs[f"prepare_{first}.extract"] | {
        "in_files": [step["out_file"] for step in (outputs[f"prepare_{first}.correct"], *aligned)],
        "coverage_files": [step["coverage_file"] for step in aligned] or None,
        "pose": outputs[f"prepare_{first}.locate"]["pose"],
        "stripped": any(outputs[f"prepare_{contrast}.locate"]["stripped"] for contrast in use.contrasts),
        "lesion_file": (lesion := use.session.scans[first].lesion) and str(lesion),
        "label": use.session.scans[first].path.name,
    }


def _slicing(usable: list[tuple[Use, dict[str, Any]]], finest_mm: float) -> dict[str, dict[str, Any]]:
    """The inputs of each session's `SliceSession`, with the resolution and coverage that all will share."""
    pixels = [Stored(files["in_files"][0]).spacing[:2].mean() for _, files in usable]
    shared = {
        "pixel_mm": max(round(float(np.median(pixels)), 3), finest_mm),
        "whole_head": not any(files["stripped"] for _, files in usable),
    }
    fields = ("in_files", "region_file", "coverage_files", "label")
    return {
        use.session.workflow_name: {name: files[name] for name in fields}
        | {"role": use.role, "split": use.split}
        | shared
        for use, files in usable
    }


def _native_scans(uses: list[Use], outcomes: dict[str, Outcome], is_template: bool) -> dict[str, dict[str, Any]]:
    """The inputs of each contrast's `LearnReference`. A template has no validation subjects, so a quarter stand in."""
    scans = {}
    for contrast in sorted({contrast for use in uses for contrast in use.contrasts}):
        having = sorted((use for use in uses if contrast in use.contrasts), key=lambda use: use.split != "validation")
        outputs = [outcomes[use.session.workflow_name].outputs for use in having]
        validating = min(sum(use.split == "validation" for use in having), len(having) - 1)
        scans[contrast] = {
            "in_files": [steps[f"prepare_{contrast}.correct"]["out_file"] for steps in outputs],
            "mask_files": [steps[f"prepare_{contrast}.extract"]["mask_file"] for steps in outputs],
            "validation": len(having) // 4 if is_template else validating,
        }
    return scans


def _workflow(
    plan: ModelPlan, recipe: str, outcomes: dict[str, Outcome], settings: Settings, checkpoints: Path, run: Execution
) -> Workflow | None:
    prepared = [(use, _prepared(use, outcomes)) for use in plan.uses]
    usable = [(u, files) for u, files in prepared if files]
    left_out = [u.session.name for u, files in prepared if not files]
    if left_out:
        log.warning("%s: training goes on without %s", plan.title, ", ".join(left_out))
    if len(usable) < (1 if plan.task else FEWEST_SUBJECTS):
        log.error("Failed: %s: too few usable scans are left", plan.title)
        return None
    subjects = {
        split: sorted({u.session.subject for u, _ in usable if u.split == split})
        for split in ("training", "validation")
    }
    name = f"{plan.name}_{recipe}"
    provenance = {"recipe": recipe, "subjects": subjects, "left_out": left_out}
    scans = _native_scans([use for use, _ in usable], outcomes, plan.task is None)
    if plan.task:
        sessions = _slicing(usable, settings.synthesis.finest_pixel_mm)
        own = checkpoints / digest(left_out, run.device)
        return init_train_synthesis_wf(name, plan.task, sessions, scans, settings.synthesis, provenance, own, run)
    brains = [
        {"in_file": f["in_files"][0]} | {name: f[name] for name in ("mask_file", "pose", "lesion_file", "label")}
        for _, f in usable
    ]
    [contrast] = plan.uses[0].contrasts
    return init_template_wf(name, contrast, brains, scans, settings.registration, settings.prediction, provenance, run)


def _train(plans: list[ModelPlan], recipes: dict[str, str], settings: Settings, run: Execution, runner: Runner) -> bool:
    outcomes = _prepare(plans, runner)
    run = replace(run, threads=runner.threads())
    folders = {plan.name: runner.folder / "checkpoints" / recipes[plan.name] for plan in plans}
    for warning in (warning for outcome in outcomes.values() for warning in outcome.gathered("warnings")):
        log.warning("Warning: %s", warning)
    workflows = {p.name: _workflow(p, recipes[p.name], outcomes, settings, folders[p.name], run) for p in plans}
    for plan in plans:
        remove_partial_files(run.output_dir / "models" / plan.name)
    trained = runner.run(ready) if (ready := [workflow for workflow in workflows.values() if workflow]) else {}
    for name, workflow in workflows.items():
        if workflow and "publish" in (outcome := trained[workflow.name]).outputs:
            for warning in outcome.outputs["train"]["warnings"]:
                log.warning("Warning: %s", warning)
            log.info("Wrote %s", outcome.outputs["publish"]["published"])
            shutil.rmtree(folders[name], ignore_errors=True)
    return all(workflows.values()) and not any(outcome.errors for outcome in (*outcomes.values(), *trained.values()))


def run(options: Namespace) -> bool:
    """Whether every model was trained, from every scan planned for it."""
    require(not options.models, "train always writes into OUT/models; --models is for participant and group")
    settings = load_settings(options.preset, options.config)
    study = find_study(options)
    plans = plan_training(study.sessions, options, settings)
    execution = choose_execution(options, settings)
    if options.dry_run:
        print(*describe(study), sep="\n")
    print(*(line for plan in plans for line in plan.describe()), sep="\n", flush=True)
    if options.dry_run:
        return True

    recipes = {plan.name: _recipe(plan, settings, options.random_seed) for plan in plans}
    with (
        launched(options, settings, execution) as runner,
        runner.locked(f"model-{name}-{r}" for name, r in recipes.items()),
    ):
        stale = [plan for plan in plans if _needs_training(plan, recipes[plan.name], options)]
        if options.analysis_level == "participant":
            unfinished_note(options).touch()
        succeeded = not stale or _train(stale, recipes, settings, execution, runner)
        unfinished_note(options).unlink(missing_ok=True)
        left_out = sorted({name for plan in plans for name in _stored(plan, options).get("left_out", ())})
        if left_out:
            log.error("Left out of training: %s", ", ".join(left_out))
        return succeeded and not left_out
