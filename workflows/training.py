"""Training a synthesis model or a template, from scans that are already prepared.

In both builders, ``scans`` gives the inputs of `LearnReference` for each contrast.
"""

from pathlib import Path
from typing import Any

from ..interfaces.derivatives import PublishModel
from ..interfaces.models import TEMPLATE_NAME
from ..interfaces.novelty import LearnReference
from ..interfaces.study import Context, PreparedScan, Task
from ..interfaces.synthesis import SliceSession, TrainSynthesis
from ..interfaces.template import MatchTemplate, StartTemplate, TrainPredictor, UpdateTemplate
from ..pipeline.lddmm.rounds import brief
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.settings import SynthesisSettings
from .wiring import Needs, Port, Workflow


def _references(workflow: Workflow, scans: dict[str, dict[str, Any]], context: Context) -> list[Port]:
    return [
        workflow.step(LearnReference, f"reference_{c}", contrast=c, seed=context.seed, **scans[c]).out_file
        for c in scans
    ]


def _publish(workflow: Workflow, model: Port, name: str, context: Context) -> None:
    workflow.step(PublishModel, "publish", model_file=model, out_dir=str(context.output_dir / "models" / name))


def init_train_synthesis_wf(
    name: str,
    task: Task,
    sessions: dict[str, dict[str, Any]],
    scans: dict[str, dict[str, Any]],
    settings: SynthesisSettings,
    provenance: dict[str, Any],
    checkpoints: Path,
    context: Context,
) -> Workflow:
    """Slice each session, given by name as the inputs of `SliceSession`, and train on the slices."""
    workflow = Workflow(name)
    stacks = [workflow.step(SliceSession, f"slice_{key}", **inputs).stack for key, inputs in sessions.items()]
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
        reference_files=_references(workflow, scans, context),
        provenance=provenance,
        checkpoint_dir=str(checkpoints),
        label=str(task),
    )
    _publish(workflow, trained.model_file, task.name, context)
    return workflow


def init_template_wf(
    name: str,
    brains: list[PreparedScan],
    scans: dict[str, dict[str, Any]],
    settings: RegistrationSettings,
    prediction: PredictionSettings,
    provenance: dict[str, Any],
    context: Context,
) -> Workflow:
    """An affine round, then deformable ones, then a last match for the predictor to learn from.

    Every subject is a node of its own in every round.
    """
    workflow, contrast = Workflow(name), brains[0].raw.contrast
    each: dict[str, list[Any]] = {
        "in_file": [brain.image for brain in brains],
        "mask_file": [brain.mask for brain in brains],
        "pose": [brain.pose for brain in brains],
        "lesion_file": [brain.raw.lesion and str(brain.raw.lesion) for brain in brains],
        "label": [brain.raw.path.name for brain in brains],
    }
    cohort = {"in_files": each["in_file"], "mask_files": each["mask_file"], "poses": each["pose"], "settings": settings}
    template = workflow.step(StartTemplate, "start", **cohort).template_file

    def match(name: str, template: Port, **inputs: Any) -> Port:
        inputs |= {"template_file": template, "device": context.device, **each}
        threads = max(1, context.threads // len(brains))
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
        lesion_files=each["lesion_file"],
        seed=context.seed,
        device=context.device,
        reference_files=_references(workflow, scans, context),
        provenance=provenance,
        **cohort,
    )
    _publish(workflow, trained.model_file, TEMPLATE_NAME, context)
    return workflow
