"""The `participant` level: bring each session's results up to date."""

import logging
from argparse import Namespace
from collections import defaultdict
from dataclasses import replace

from ..interfaces import bundled
from ..interfaces.files import remove_partial_files
from ..interfaces.jobs import Jobs, Timeline
from ..interfaces.models import Model, load_models
from ..interfaces.standard import standard_model
from ..interfaces.study import MNI_SPACE, STUDY_SPACE, SUBJECT_SPACE, Context, Session
from ..pipeline.errors import require
from ..workflows.participant import init_session_wf
from ..workflows.wiring import Workflow
from . import train
from .atlases import load_atlases
from .choice import Models
from .config import load_settings
from .currency import TIMELINE, Currency
from .dataset import methods_text
from .launch import choose_context, launched
from .layout import Study, describe, find_study, report_faults, sessions_of
from .memory import gigabytes_for, too_large
from .ownership import delete_own, deliver, write_own
from .parser import command_for, names_study
from .plan import automatic_tasks
from .progress import Progress
from .records import Record, load_records, record_paths
from .reports.subject import report_name, subject_report
from .runner import Outcome, Runner
from .spaces import asked_templates, default_templates, publish_template, stored_model
from .timelines import built_timeline
from .visit import Visit
from .withdrawal import has_left, withdraw, withdraw_absent
from .workspace import locked

log = logging.getLogger("sparsebrain")

_NO_MODEL_ADVICE = "run the train level first, or give --models bundled"
_SEGMENTERS = {"anatomy": "the anatomy model", "builtin": "the built-in segmenter", "fsl": "FSL FAST"}


def _summary(jobs: Jobs) -> str:
    steps = ["anatomy"]
    for task in jobs.syntheses:
        steps.append(f"synthesize {task} and score it" if jobs.session.has(task.target) else f"synthesize {task}")
    if jobs.timeline:
        steps.append(f"register to the template of its subject's {len(jobs.timeline.sessions)} sessions")
    if jobs.template:
        steps.append(f"register {'synthetic ' if jobs.stand_in else ''}{jobs.template.contrast} ({jobs.method})")
    steps += [f"register to {model.space.name}" for model in jobs.standards]
    return f"{jobs.session.name}: {'; '.join(steps)}"


def _timeline(subject: str, study: Study, options: Namespace) -> Timeline | None:
    if not options.longitudinal:
        return None
    sessions = sessions_of(options.bids_dir, subject, options.derivatives or [], study.filters)
    return Timeline(tuple(sessions)) if len(sessions) > 1 else None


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

    def _shortage(self, name: str, needed: float) -> list[str]:
        """The error, if the run has less memory than is needed."""
        if needed <= self.options.mem or not self.runner.is_local:
            return []
        log.error("Failed: %s", error := too_large(name, needed, self.options.mem))
        return [error]

    def _workflow(self, visit: Visit, threads: int) -> Workflow | None:
        session = visit.jobs.session
        needed = gigabytes_for(list(session.scans.values()), visit.jobs.spaces)
        if errors := self._shortage(session.name, needed):
            visit.fail(errors, visit.due)
            return None
        workflow = init_session_wf(visit.jobs, replace(self.context, threads=threads))
        workflow.keep(visit.due)
        workflow.reserve(needed)
        return workflow

    def _build_subject_template(self, visits: list[Visit], timeline: Timeline) -> None:
        """Where a due part rests on it. Those that cannot be reached through it fail."""
        resting = {visit: [part for part in visit.due if TIMELINE in visit.origins[part].inputs] for visit in visits}
        waiting = [visit for visit in visits if resting[visit]]
        if not waiting:
            return
        jobs, built = waiting[0].jobs.only(self.asked, self.context.segmentation.priors), None
        needed = gigabytes_for([scan for session in timeline.sessions for scan in session.scans.values()], jobs.spaces)
        errors = self._shortage(f"sub-{jobs.session.subject}", needed)
        if not errors:
            built, errors = built_timeline(jobs, self.context, self.runner, needed)
        for visit in waiting:
            lost = resting[visit]
            if built:
                visit.jobs = replace(visit.jobs, timeline=built)
                lost = [part for part in lost if part.role == "registration"]
                lost = [part for part in lost if part.name not in (SUBJECT_SPACE, *built.onward)]
            visit.fail(errors, lost)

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
                self.runner.tidy(workflow.name)

    def run_batch(self, subjects: dict[str, list[Session]]) -> None:
        visits = []
        for subject, sessions in subjects.items():
            records = {record.session: record for record in load_records(self.out, subject)}
            timeline = _timeline(subject, self.study, self.options)
            own = [
                Visit(s, records.pop(s.label, None), self.models, self.context, timeline if s.label else None)
                for s in sessions
            ]
            withdraw([record for record in records.values() if has_left(record, self.options)], self.options)
            changes = [visit.settle(self.asked, self.currency, self.study) for visit in own]
            if any(changes):
                delete_own(self.out, report_name(subject))
                remove_partial_files(self.out / f"sub-{subject}")
            if timeline:
                self._build_subject_template(own, timeline)
            visits += own
        self._make(visits)
        for subject in {visit.record.subject for visit in visits if visit.jobs.timeline and visit.jobs.timeline.model}:
            self.runner.tidy(f"sub-{subject}")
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


def _needs_no_model(options: Namespace) -> bool:
    """Whether the options ask for something that anatomy and standard spaces alone can give."""
    asks_for_one = options.synthesize or options.register or names_study(options)
    return options.models == bundled.FOLDER or bool(options.output_spaces and not asks_for_one)


def _stored_models(options: Namespace, study: Study) -> tuple[list[Model], bool]:
    """They are trained first if there are none. Also gives whether that training went well."""
    folder = options.models or options.output_dir / "models"
    stored = load_models(folder)
    may_train = not (options.participant_label or options.models)
    require(stored or may_train or _needs_no_model(options), f"{folder}: holds no model; {_NO_MODEL_ADVICE}")
    has_work = not _needs_no_model(options) or automatic_tasks(study.sessions)
    if may_train and has_work and (not stored or train.unfinished_note(options).exists()):
        log.info("The models are not trained yet, so training comes first")
        trained = train.run(options)
        return load_models(folder), trained
    return stored, True


def _print_plan(study: Study, models: Models, asked: list[Model], priors: bool) -> None:
    timelines = [_timeline(session.subject, study, models.options) for session in study.sessions]
    planned = (
        models.jobs(s, (), timeline).only(asked, priors) for s, timeline in zip(study.sessions, timelines, strict=True)
    )
    print(*describe(study), "Sessions:", *(f"  {_summary(jobs)}" for jobs in planned), sep="\n")


def _apply(level: _Level) -> None:
    subjects: dict[str, list[Session]] = defaultdict(list)
    for session in level.study.sessions:
        subjects[session.subject].append(session)
    with level.progress:
        for batch in level.runner.batches(list(subjects)):
            with locked(level.options, [f"sub-{subject}" for subject in batch]):
                level.run_batch({subject: subjects[subject] for subject in batch})


def run(options: Namespace) -> bool:
    """Whether every session succeeded."""
    settings, out = load_settings(options.preset, options.config), options.output_dir
    study, priors = find_study(options), settings.segmentation.priors
    templates = asked_templates(options)
    possible = [name for name, _ in options.output_spaces or ()] or [STUDY_SPACE, MNI_SPACE]
    load_atlases(options.atlas, possible)  # So that a wrong one is refused before any training.
    stored, trained = _stored_models(options, study)
    if not stored and not (trained and _needs_no_model(options)):  # Training failed, or was only planned.
        return trained
    models = Models(stored, options)
    asked = models.asked_for() if trained else stored
    context = choose_context(options, settings)
    require(models.template or not priors, "segmentation.priors needs a template; train one with --register")
    own = [models.template] if models.template and (priors or any(one is models.template for one in asked)) else []
    if not options.output_spaces:
        templates = default_templates(options, any(not model.template.is_slice for model in own))
    atlases = load_atlases(options.atlas, [model.space.name for model in own] + [one.space.name for one in templates])
    if options.dry_run:
        models.standards = tuple(standard_model(template, settings.registration) for template in templates)
        _print_plan(study, models, asked, priors)
        return report_faults(study.faults)

    with launched(options, settings, context) as runner:
        maker, judge = _SEGMENTERS[context.segmenter], _SEGMENTERS[context.judge]
        log.info("Tissue maps come from %s, and Dice scores from %s", maker, judge)
        for name in sorted(models.borrowed):
            log.info("%s comes from another study, so every subject here is unseen", name)
        models.standards = tuple(stored_model(template, settings.registration, options) for template in templates)
        published = [publish_template(model, out) for model in (*own, *models.standards)]
        if not all([*published, *(atlas.publish(out) for atlas in atlases)]):
            return False
        if not (options.participant_label or options.session_label or options.bids_filter_file):
            _withdraw_absent_subjects(study, options)
        level = _Level(study, models, asked, context, runner)
        _apply(level)
        is_whole = report_faults(study.faults)
        return not _conclude(level, options) and trained and is_whole and level.reports_are_whole
