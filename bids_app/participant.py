"""The `participant` level: apply the models to each session that is not done yet."""

import logging
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..interfaces.derivatives import publish_file
from ..interfaces.files import digest, remove_partial_files, write_text
from ..interfaces.images import write
from ..interfaces.models import Model, load_models
from ..pipeline.errors import require
from ..workflows.jobs import Jobs, task_of
from ..workflows.participant import init_session_wf
from ..workflows.registration import TEMPLATE_PATH
from ..workflows.study import Execution, Task
from . import train
from .config import load_settings
from .dataset import methods_text
from .launch import choose_execution, launched
from .layout import describe, find_study
from .records import Record, load_records
from .reports.subject import report_path, write_subject_report
from .runner import Outcome, Runner, code_digest

log = logging.getLogger("sparsebrain")


def _asked_for(models: list[Model], options: Namespace, folder: Path) -> list[Model]:
    """All the models, unless --synthesize or --register names some."""
    names = {m.about["contrast"] if m.about["kind"] == "template" else str(task_of(m)): m for m in models}
    wanted = [str(Task(*task)) for task in options.synthesize or ()]
    if options.register:
        wanted.append(options.register)
    known = ", ".join(names)
    for name in wanted:
        require(name in names, f"{folder}: has no model for {name}, only for {known}; run train for it first")
    return [model for name, model in names.items() if name in wanted or not wanted]


def _method(template: Model | None, wanted: str) -> str:
    if template and not template.about["stages"] and wanted != "optimize":
        log.warning(
            "The template has no predictor, as too few subjects were there to learn from; deformations are optimised"
        )
        return "optimize"
    return wanted


def _summary(jobs: Jobs) -> str:
    steps = []
    for task in jobs.syntheses:
        steps.append(f"synthesize {task} and score it" if jobs.session.has(task.target) else f"synthesize {task}")
    if jobs.template:
        kind = "synthetic " if jobs.stand_in else ""
        steps.append(f"register {kind}{jobs.template.about['contrast']} ({jobs.method})")
    return f"{jobs.session.name}: {'; '.join(steps) or 'skipped, as no model applies to its contrasts'}"


def _stamp(jobs: Jobs, run: Execution) -> str:
    scans = [jobs.session.scans[contrast].fingerprint for contrast in jobs.contrasts]
    models = [model.hash for model in (*jobs.syntheses.values(), jobs.template) if model]
    return digest(code_digest(), scans, models, jobs.template and jobs.method, run.segmenter, asdict(run.segmentation))


def _publish_template(model: Model, run: Execution) -> None:
    sidecar = {
        "Description": f"The mean of {model.about['scans']} subjects, each scaled to a mean of 1 in the brain.",
        "SkullStripped": True,
        "TemplateHash": model.hash,
    }
    with TemporaryDirectory() as scratch:
        path = run.output_dir / TEMPLATE_PATH.format(contrast=model.about["contrast"])
        publish_file(write(Path(scratch) / "template.nii", model.template), path, sidecar)


def _record(jobs: Jobs, outcome: Outcome, methods: str, earlier: Record | None, run: Execution) -> Record:
    """This run's findings, with those of tasks that only an earlier run was asked for."""
    rows = outcome.gathered("scores")
    files = [Path(path) for path in outcome.gathered("published")]
    if earlier and not outcome.errors:
        renewed = {(row["job"], row["task"]) for row in rows}
        rows += [row for row in earlier.scores if (row["job"], row["task"]) not in renewed]
        files += [path for name in earlier.files if (path := run.output_dir / name).exists()]
    sizes = {path.relative_to(run.output_dir).as_posix(): path.stat().st_size for path in sorted(files)}
    warnings = list(dict.fromkeys(outcome.gathered("warnings")))
    errors = sorted(outcome.errors)
    return Record(jobs.session.subject, jobs.session.label, _stamp(jobs, run), errors, warnings, rows, sizes, methods)


def _is_due(jobs: Jobs, earlier: Record | None, run: Execution) -> bool:
    return not (earlier and earlier.is_current(_stamp(jobs, run), run.output_dir))


def _run_batch(subjects: dict[str, list[Jobs]], run: Execution, runner: Runner) -> list[Record]:
    out = run.output_dir
    records = {record.name: record for subject in subjects for record in load_records(out, subject)}
    sessions = [jobs for same in subjects.values() for jobs in same]
    due = [jobs for jobs in sessions if _is_due(jobs, records.get(jobs.session.name), run)]
    changed = {jobs.session.subject for jobs in due}
    active = [jobs for jobs in due if jobs.contrasts]
    for subject in changed:
        report_path(out, subject).unlink(missing_ok=True)
        remove_partial_files(out / f"sub-{subject}")
    for jobs in active:
        if earlier := records.get(jobs.session.name):  # Its files are about to change, and the run may be killed.
            replace(earlier, errors=["its last run did not finish"]).save(out)

    run = replace(run, threads=runner.threads(max(len(active), 1)))
    workflows = {jobs.session.name: init_session_wf(jobs, run) for jobs in active}
    outcomes = runner.run(list(workflows.values())) if workflows else {}
    for jobs in due:
        name = jobs.session.name
        workflow = workflows.get(jobs.session.name)
        outcome, methods = (outcomes[workflow.name], workflow.visit_desc()) if workflow else (Outcome(), "")
        records[name] = _record(jobs, outcome, methods, records.get(name), run)
        records[name].save(out)
        if workflow and not outcome.errors:
            runner.tidy(workflow)
    for subject in subjects:
        if not report_path(out, subject).exists():
            write_subject_report(out, load_records(out, subject))
    for jobs in sessions:
        record = records[jobs.session.name]
        log.info("%s: %s", _summary(jobs), "FAILED" if record.errors else "done" if jobs in due else "up to date")
        for warning in record.warnings:
            log.warning("  Warning: %s", warning)
    return [records[jobs.session.name] for jobs in sessions]


def run(options: Namespace) -> bool:
    """Whether every session succeeded."""
    folder = options.models or options.output_dir / "models"
    trained = True
    settings = load_settings(options.preset, options.config)
    study = find_study(options)
    models = load_models(folder)
    may_train = not (options.participant_label or options.models)
    require(models or may_train, f"{folder}: holds no model; run the train level first")
    if may_train and (not models or train.unfinished_note(options).exists()):
        log.info("The models are not trained yet, so training comes first")
        trained, models = train.run(options), load_models(folder)
        if not models:
            return trained
    models = _asked_for(models, options, folder) if trained else models
    execution = choose_execution(options, settings)
    template = next((model for model in models if model.about["kind"] == "template"), None)
    if settings.segmentation.priors:
        require(template, "segmentation.priors needs a template; train one with --register")
    method = _method(template, options.deformation)
    subjects: dict[str, list[Jobs]] = defaultdict(list)
    for session in study.sessions:
        subjects[session.subject].append(Jobs.choose(session, models, method))
    if options.dry_run:
        summaries = (f"  {_summary(jobs)}" for same in subjects.values() for jobs in same)
        print(*describe(study), "Sessions:", *summaries, sep="\n")
        return True

    with launched(options, settings, execution) as runner:
        log.info("Segmenting with %s", "FSL FAST" if execution.segmenter == "fsl" else "the built-in segmenter")
        if template:
            _publish_template(template, execution)
        failed, methods = [], ""
        for batch in runner.batches(list(subjects)):
            with runner.locked(f"sub-{subject}" for subject in batch):
                records = _run_batch({subject: subjects[subject] for subject in batch}, execution, runner)
            failed += [record.name for record in records if record.errors]
            methods = max(methods, *(record.methods for record in records), key=len)
        if methods:
            write_text(options.output_dir / "logs" / "CITATION.md", methods_text(methods))
        if failed:
            log.error("Failed sessions: %s", ", ".join(failed))
        return trained and not failed
