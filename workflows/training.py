"""Training a synthesis model or a template, from scans that are already prepared.

In both builders, ``scans`` gives the inputs of `LearnReference` for each contrast.
"""

from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any

from ..interfaces.derivatives import PublishModel
from ..interfaces.models import TEMPLATE_NAME
from ..interfaces.novelty import LearnReference
from ..interfaces.synthesis import SliceSession, TrainSynthesis
from ..interfaces.template import MatchTemplate, StartTemplate, TrainPredictor, UpdateTemplate
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.settings import SynthesisSettings
from .study import Execution, Task
from .wiring import Needs, Port, Workflow


def _references(workflow: Workflow, scans: dict[str, dict[str, Any]], run: Execution) -> list[Port]:
    return [
        workflow.step(LearnReference, f"reference_{c}", contrast=c, seed=run.seed, **scans[c]).out_file for c in scans
    ]


def _publish(workflow: Workflow, model: Port, name: str, run: Execution) -> None:
    workflow.step(PublishModel, "publish", model_file=model, out_dir=str(run.output_dir / "models" / name))


def init_train_synthesis_wf(
    name: str,
    task: Task,
    sessions: dict[str, dict[str, Any]],
    scans: dict[str, dict[str, Any]],
    settings: SynthesisSettings,
    provenance: dict[str, Any],
    checkpoints: Path,
    run: Execution,
) -> Workflow:
    """Slice each session, given by name as the inputs of `SliceSession`, and train on the slices."""
    workflow = Workflow(name)
    stacks = [workflow.step(SliceSession, f"slice_{key}", **inputs).stack for key, inputs in sessions.items()]
    trained = workflow.step(
        TrainSynthesis,
        "train",
        Needs(run.threads, 1.5),
        stacks=stacks,
        sources=list(task.sources),
        target=task.target,
        settings=settings,
        seed=run.seed,
        device=run.device,
        reference_files=_references(workflow, scans, run),
        provenance=provenance,
        checkpoint_dir=str(checkpoints),
        label=str(task),
    )
    _publish(workflow, trained.model_file, task.name, run)
    return workflow


def init_template_wf(
    name: str,
    contrast: str,
    brains: list[dict[str, Any]],
    scans: dict[str, dict[str, Any]],
    settings: RegistrationSettings,
    prediction: PredictionSettings,
    provenance: dict[str, Any],
    run: Execution,
) -> Workflow:
    """An affine round, then deformable ones, then a last match for the predictor to learn from.

    Each of ``brains`` holds the ``in_file``, ``mask_file``, ``pose``, ``lesion_file`` and ``label`` of one
    subject. Every subject is a node of its own in every round.
    """
    workflow = Workflow(name)
    each = {field: [brain[field] for brain in brains] for field in brains[0]}
    cohort = {"in_files": each["in_file"], "mask_files": each["mask_file"], "poses": each["pose"], "settings": settings}
    template = workflow.step(StartTemplate, "start", **cohort).template_file

    def match(name: str, template: Port, **inputs: Any) -> Port:
        inputs |= {"template_file": template, "device": run.device, **each}
        threads = max(1, run.threads // len(brains))
        return workflow.step(MatchTemplate, name, Needs(threads, 1.5, tuple(each)), **inputs).match_file

    brief = replace(settings, iterations=tuple(ceil(count / 3) for count in settings.iterations))
    for index in range(settings.template_rounds + 1):
        matches = match(f"match_{index}", template, settings=brief, deformable=index > 0)
        label = f"template, round {index + 1} of {settings.template_rounds + 1}"
        inputs = {"template_file": template, "match_files": matches, "settings": settings, "label": label}
        template = workflow.step(UpdateTemplate, f"update_{index}", **inputs).template_file
    trained = workflow.step(
        TrainPredictor,
        "train",
        Needs(run.threads, 3),
        template_file=template,
        match_files=match("match_last", template, settings=settings, contrast=contrast),
        contrast=contrast,
        prediction=prediction,
        lesion_files=each["lesion_file"],
        seed=run.seed,
        device=run.device,
        reference_files=_references(workflow, scans, run),
        provenance=provenance,
        **cohort,
    )
    _publish(workflow, trained.model_file, TEMPLATE_NAME, run)
    return workflow
