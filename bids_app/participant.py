"""The `participant` level: bring each session's results up to date."""

import logging
from argparse import Namespace
from collections import defaultdict
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from ..interfaces.derivatives import pack
from ..interfaces.files import json_text, remove_partial_files, sidecar_of
from ..interfaces.images import write
from ..interfaces.jobs import Jobs
from ..interfaces.models import Model, TemplateModel, load_models
from ..interfaces.naming import template_path
from ..interfaces.study import Context, Session
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..workflows.participant import init_session_wf
from ..workflows.wiring import Workflow
from . import train
from .choice import Models
from .config import load_settings
from .currency import Currency
from .dataset import methods_text
from .launch import choose_context, launched
from .layout import Study, describe, find_study, report_faults
from .memory import gigabytes_for, too_large
from .ownership import delete_own, deliver, write_own
from .parser import command_for
from .progress import Progress
from .records import Record, load_records, record_paths
from .reports.subject import report_name, subject_report
from .runner import Outcome, Runner
from .visit import Visit
from .withdrawal import has_left, withdraw, withdraw_absent
from .workspace import locked

log = logging.getLogger("sparsebrain")


def _summary(jobs: Jobs) -> str:
    steps = []
    for task in jobs.syntheses:
        steps.append(f"synthesize {task} and score it" if jobs.session.has(task.target) else f"synthesize {task}")
    if jobs.template:
        steps.append(f"register {'synthetic ' if jobs.stand_in else ''}{jobs.template.contrast} ({jobs.method})")
    return f"{jobs.session.name}: {'; '.join(steps) or 'skipped, as no model applies to its contrasts'}"


def _publish_template(model: TemplateModel, out: Path) -> bool:
    sidecar = {
        "Description": f"The mean of {model.scans} subjects, each scaled to a mean of 1 in the brain.",
        "SkullStripped": True,
        "SpatialReference": "orig",
        "TemplateHash": model.hash,
    }
    for other in (template_path(replace(model.space, contrast=c)) for c in CONTRASTS if c != model.contrast):
        delete_own(out, other.as_posix())
        delete_own(out, sidecar_of(other).as_posix())
    path, packed = template_path(model.space), BytesIO()
    with TemporaryDirectory() as scratch, write(Path(scratch) / "template.nii", model.template).open("rb") as file:
        pack(file, packed, path)
    files = {path: packed.getvalue(), sidecar_of(path): json_text(sidecar).encode()}
    return all(deliver(out, name.as_posix(), content) for name, content in files.items())


class _Level:
    """What all the batches of one run share."""

    def __init__(self, study: Study, models: Models, asked: list[Model], context: Context, runner: Runner) -> None:
        self.study, self.models, self.asked, self.context, self.runner = study, models, asked, context, runner
        self.options, self.out = models.options, context.output_dir
        self.currency = Currency(self.options)
        self.progress = Progress("Sessions", len(study.sessions))
        self.made = 0
        self.failed: list[str] = []
        self.methods, self.reports_are_whole = "", True

    def _tell(self, visit: Visit) -> None:
        state = "FAILED" if visit.record.errors else "done" if visit.due else "up to date"
        jobs = visit.jobs.only(self.asked, self.context.segmentation.priors)
        self.methods = max(self.methods, visit.record.methods, key=len)
        self.progress.advance(f"{_summary(jobs)}: {state}", bool(visit.due))
        for warning in visit.record.warnings:
            log.warning("  Warning: %s", warning)

    def _workflow(self, visit: Visit, threads: int) -> Workflow | None:
        session = visit.jobs.session
        needed = gigabytes_for([session.scans[contrast] for contrast in visit.jobs.contrasts])
        if needed > self.options.mem and self.runner.is_local:
            log.error("Failed: %s", error := too_large(session.name, needed, self.options.mem))
            visit.fail([error])
            return None
        workflow = init_session_wf(visit.jobs, replace(self.context, threads=threads))
        workflow.keep(visit.due)
        workflow.reserve(needed)
        return workflow

    def _make(self, visits: list[Visit]) -> None:
        threads = self.runner.threads(max(sum(bool(visit.due) for visit in visits), 1))
        work: dict[str, tuple[Visit, Workflow]] = {}
        for visit in visits:
            if visit.due and (workflow := self._workflow(visit, threads)):
                work[workflow.name] = visit, workflow
            else:
                self._tell(visit)

        def ended(name: str, outcome: Outcome) -> None:
            visit, workflow = work[name]
            visit.commit(outcome, workflow.methods)
            self._tell(visit)

        if work:
            self.runner.run([workflow for _, workflow in work.values()], ended)
        for visit, workflow in work.values():
            if not visit.record.errors:
                self.runner.tidy(workflow)

    def run_batch(self, subjects: dict[str, list[Session]]) -> None:
        visits = []
        for subject, sessions in subjects.items():
            records = {record.session: record for record in load_records(self.out, subject)}
            own = [Visit(session, records.pop(session.label, None), self.models, self.context) for session in sessions]
            withdraw([record for record in records.values() if has_left(record, self.options)], self.options)
            changes = [visit.settle(self.asked, self.currency, self.study) for visit in own]
            if any(changes):
                delete_own(self.out, report_name(subject))
                remove_partial_files(self.out / f"sub-{subject}")
            visits += own
        self._make(visits)
        self.made += sum(bool(visit.due) and not visit.record.errors for visit in visits)
        self.failed += [visit.record.name for visit in visits if visit.record.errors]
        for subject in subjects:
            if not (self.out / report_name(subject)).exists() or any(
                v.due for v in visits if v.record.subject == subject
            ):
                page = subject_report(load_records(self.out, subject))
                self.reports_are_whole &= deliver(self.out, report_name(subject), page)


def _withdraw_absent_subjects(study: Study, options: Namespace) -> None:
    present = {f"sub-{session.subject}" for session in study.sessions}
    others = [Record.load(path) for path in record_paths(options.output_dir) if path.stem.split("_")[0] not in present]
    withdraw_absent({record.subject for record in others if has_left(record, options)}, options)


def _conclude(level: _Level, options: Namespace) -> list[str]:
    """Say what was made and what comes next, and give the sessions that failed."""
    made, failed = level.made, level.failed
    untouched = len(level.study.sessions) - made - len(failed)
    if level.methods:
        write_own(options.output_dir, "logs/CITATION.md", methods_text(level.methods))
    log.info("Sessions: %d made, %d with nothing to do, %d failed", made, untouched, len(failed))
    if failed:
        log.error("Failed sessions: %s", ", ".join(failed))
    subjects = {session.subject for session in level.study.sessions}
    log.info("Reports: %s", options.output_dir / report_name(subjects.pop() if len(subjects) == 1 else "*"))
    log.info("Next: %s", command_for("group", options))
    return failed


def run(options: Namespace) -> bool:
    """Whether every session succeeded."""
    folder = options.models or options.output_dir / "models"
    trained = True
    settings = load_settings(options.preset, options.config)
    study = find_study(options)
    stored = load_models(folder)
    may_train = not (options.participant_label or options.models)
    require(stored or may_train, f"{folder}: holds no model; run the train level first")
    if may_train and (not stored or train.unfinished_note(options).exists()):
        log.info("The models are not trained yet, so training comes first")
        trained, stored = train.run(options), load_models(folder)
        if not stored:
            return trained
    models = Models(stored, options)
    asked = models.asked_for() if trained else stored
    context = choose_context(options, settings)
    if settings.segmentation.priors:
        require(models.template, "segmentation.priors needs a template; train one with --register")
    if options.dry_run:
        planned = (models.jobs(session).only(asked, settings.segmentation.priors) for session in study.sessions)
        summaries = (f"  {_summary(jobs)}" for jobs in planned)
        print(*describe(study), "Sessions:", *summaries, sep="\n")
        return report_faults(study.faults)

    subjects: dict[str, list[Session]] = defaultdict(list)
    for session in study.sessions:
        subjects[session.subject].append(session)
    with launched(options, settings, context) as runner:
        log.info("Segmenting with %s", "FSL FAST" if context.segmenter == "fsl" else "the built-in segmenter")
        for name in sorted(models.borrowed):
            log.info("%s comes from another study, so every subject here is unseen", name)
        registers = models.template and (settings.segmentation.priors or any(m is models.template for m in asked))
        if models.template and registers and not _publish_template(models.template, options.output_dir):
            return False
        if not (options.participant_label or options.session_label or options.bids_filter_file):
            _withdraw_absent_subjects(study, options)
        level = _Level(study, models, asked, context, runner)
        with level.progress:
            for batch in runner.batches(list(subjects)):
                with locked(options, [f"sub-{subject}" for subject in batch]):
                    level.run_batch({subject: subjects[subject] for subject in batch})
        is_whole = report_faults(study.faults)
        return not _conclude(level, options) and trained and is_whole and level.reports_are_whole
