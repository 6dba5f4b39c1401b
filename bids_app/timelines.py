"""With --longitudinal: building a subject's template, before any of their sessions is registered."""

from dataclasses import replace

from ..interfaces.jobs import Jobs, Timeline
from ..interfaces.longitudinal import BuildSubjectTemplate
from ..interfaces.models import TemplateModel
from ..interfaces.registration import Register
from ..interfaces.study import Context
from ..workflows.longitudinal import init_subject_wf
from ..workflows.preprocess import init_preparation_wf
from .prepared import prepared_scan
from .runner import Runner


def built_timeline(jobs: Jobs, context: Context, runner: Runner, gigabytes: float) -> tuple[Timeline | None, list[str]]:
    """The subject's timeline with its template, or else the errors that prevented it.

    A space that its template could not be registered to is left out of ``onward``.
    """
    timeline = jobs.timeline
    assert timeline
    threads = runner.threads(len(timeline.sessions))
    preparations = [init_preparation_wf(s, [(timeline.scan_of(s).contrast,)], threads) for s in timeline.sessions]
    for preparation in preparations:
        preparation.reserve(gigabytes)
    outcomes = list(runner.run(preparations).values())
    if errors := [error for outcome in outcomes for error in outcome.errors]:
        return None, errors
    scans = [prepared_scan(scan, outcome) for scan, outcome in zip(timeline.scans, outcomes, strict=True)]
    spaces = [(model, jobs.method_for(model)) for model in jobs.spaces]
    workflow = init_subject_wf(f"sub-{jobs.session.subject}", scans, spaces, replace(context, threads=runner.threads()))
    workflow.reserve(gigabytes)
    outcome = runner.run([workflow])[workflow.name]
    if not outcome.is_done(None):
        return None, outcome.errors
    built = outcome.outputs(BuildSubjectTemplate)
    parts = [model.space.part for model in jobs.spaces]
    onward = {part.name: outcome.outputs(Register, part) for part in parts if outcome.is_done(part)}
    model = TemplateModel.load(built["model_file"])
    return replace(timeline, model=model, template_file=built["template_file"], onward=onward), outcome.errors
