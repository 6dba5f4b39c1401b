"""Training a synthesis model or a template, from scans that are already prepared.

Both workflows take their data through an ``inputnode``. Beside the inputs that each builder lists, it has
``provenance``, for ``model.json``, and these of `LearnReference` for each contrast, such as T1w:
``T1w_in_files``, ``T1w_mask_files`` and ``T1w_validation``.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..interfaces.derivatives import PublishModel
from ..interfaces.models import TEMPLATE_NAME
from ..interfaces.novelty import LearnReference
from ..interfaces.study import Context, Task
from ..interfaces.synthesis import SliceSession, TrainSynthesis
from ..interfaces.template import MatchTemplate, StartTemplate, TrainPredictor, UpdateTemplate
from ..pipeline.lddmm.rounds import brief
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.settings import SynthesisSettings
from .wiring import Needs, Outputs, Port, Workflow

_OF_A_REFERENCE = ("in_files", "mask_files", "validation")


def _inputnode(workflow: Workflow, contrasts: Sequence[str], *fields: str) -> Outputs:
    references = [f"{contrast}_{field}" for contrast in contrasts for field in _OF_A_REFERENCE]
    return workflow.inputnode("provenance", *references, *fields)


def _references(workflow: Workflow, given: Outputs, contrasts: Sequence[str], context: Context) -> list[Port]:
    files = []
    for contrast in contrasts:
        scans = {field: getattr(given, f"{contrast}_{field}") for field in _OF_A_REFERENCE}
        learned = workflow.step(LearnReference, f"reference_{contrast}", contrast=contrast, seed=context.seed, **scans)
        files.append(learned.out_file)
    return files


def _publish(workflow: Workflow, model: Port, name: str, context: Context) -> None:
    workflow.step(PublishModel, "publish", model_file=model, out_dir=str(context.output_dir / "models" / name))


def init_train_synthesis_wf(
    name: str, task: Task, contrasts: Sequence[str], settings: SynthesisSettings, checkpoints: Path, context: Context
) -> Workflow:
    """Slice each session, and train on the slices. ``contrasts`` are those of the task that any session has.

    Inputs, as `SliceSession` takes them: ``pixel_mm``, ``whole_head`` and ``known_looks``; and lists with an entry for
    each session, ``in_files``, ``coverage_files``, ``region_file``, ``outline_file``, ``contrasts``, ``looks_files``,
    ``session``, ``label``, ``role`` and ``split``. As `TrainSynthesis` takes them: ``start_file``, ``try_afresh`` and
    ``cross_validate``.
    """
    workflow = Workflow(name)
    each = (
        "in_files",
        "coverage_files",
        "region_file",
        "outline_file",
        "contrasts",
        "looks_files",
        "session",
        "label",
        "role",
        "split",
    )
    fields = (*each, "pixel_mm", "whole_head", "known_looks")
    given = _inputnode(workflow, contrasts, *fields, "start_file", "try_afresh", "cross_validate")
    sessions = {field: getattr(given, field) for field in fields}
    stacks = workflow.step(SliceSession, "slice", Needs(each=each), **sessions).stack
    trained = workflow.step(
        TrainSynthesis,
        "train",
        Needs(context.threads, 1.5),
        stacks=stacks,
        sources=list(task.sources),
        target=task.target,
        settings=settings,
        seed=context.seed,
        device=context.device,
        reference_files=_references(workflow, given, contrasts, context),
        provenance=given.provenance,
        start_file=given.start_file,
        try_afresh=given.try_afresh,
        cross_validate=given.cross_validate,
        checkpoint_dir=str(checkpoints),
        label=str(task),
    )
    _publish(workflow, trained.model_file, task.name, context)
    return workflow


def init_template_wf(
    name: str,
    contrast: str,
    subjects: int,
    settings: RegistrationSettings,
    prediction: PredictionSettings,
    context: Context,
) -> Workflow:
    """An affine round, then deformable ones, then a last match for the predictor to learn from.

    Every subject is a node of its own in every round, and the threads are shared among that many ``subjects``.

    Inputs, as `MatchTemplate` takes them, are lists with an entry for each subject: ``in_file``, ``mask_file``,
    ``pose``, ``lesion_file`` and ``label``.
    """
    workflow = Workflow(name)
    fields = ("in_file", "mask_file", "pose", "lesion_file", "label")
    given = _inputnode(workflow, [contrast], *fields)
    each = {field: getattr(given, field) for field in fields}
    cohort = {"in_files": given.in_file, "mask_files": given.mask_file, "poses": given.pose, "settings": settings}
    template = workflow.step(StartTemplate, "start", **cohort).template_file

    def match(name: str, template: Port, **inputs: Any) -> Port:
        inputs |= {"template_file": template, "device": context.device, **each}
        threads = max(1, context.threads // subjects)
        return workflow.step(MatchTemplate, name, Needs(threads, 1.5, tuple(each)), **inputs).match_file

    for index in range(settings.template_rounds + 1):
        matches = match(f"match_{index}", template, settings=brief(settings), deformable=index > 0)
        label = f"template, round {index + 1} of {settings.template_rounds + 1}"
        inputs = {"template_file": template, "match_files": matches, "settings": settings, "label": label}
        template = workflow.step(UpdateTemplate, f"update_{index}", **inputs).template_file
    trained = workflow.step(
        TrainPredictor,
        "train",
        Needs(context.threads, 3),
        template_file=template,
        match_files=match("match_last", template, settings=settings, contrast=contrast),
        contrast=contrast,
        prediction=prediction,
        lesion_files=given.lesion_file,
        seed=context.seed,
        device=context.device,
        reference_files=_references(workflow, given, [contrast], context),
        provenance=given.provenance,
        **cohort,
    )
    _publish(workflow, trained.model_file, TEMPLATE_NAME, context)
    return workflow
