"""Applying one synthesis model to a session, and judging the result."""

from typing import Any

from ..interfaces.figures import DrawSynthesis
from ..interfaces.models import Model
from ..interfaces.scoring import ScoreImage
from ..interfaces.synthesis import Synthesize
from .jobs import task_of
from .outputs import add_tissues, figure_path
from .study import Execution, Session
from .wiring import Needs, Workflow


def _describe(model: Model) -> str:
    task, sessions = task_of(model), model.about["sessions"]
    singles = sessions["sources"] + sessions["targets"]
    layers = len(model.settings("synthesis").filters)
    return (
        f"{task.target} was synthesized from {' and '.join(task.sources)} by a {layers}-layer "
        f"convolutional sparse coding network (TransCSCN [Huang 2022]), trained on {sessions['pairs']} paired"
        f"{f' and {singles} unpaired' if singles else ''} sessions. "
    )


def init_synthesis_wf(session: Session, model: Model, run: Execution) -> Workflow:
    """Make and write the synthetic image.

    Inputs, on the first source's grid: ``sources``, ``coverages``, ``stripped`` and ``region``.
    Outputs: ``image``, ``lookup`` and ``stripped``.
    """
    task = task_of(model)
    workflow = Workflow(f"make_{task.name}")
    first = session.scans[task.sources[0]]
    workflow.__desc__ = _describe(model)
    given = workflow.inputnode("sources", "coverages", "stripped", "region")
    path = run.anat_folder(first) / f"{first.stem}_desc-synthFrom{''.join(task.sources)}_{task.target}.nii.gz"
    made = workflow.step(
        Synthesize,
        "synthesize",
        Needs(run.threads, 1),
        in_files=given.sources,
        coverage_files=given.coverages,
        stripped=given.stripped,
        region_file=given.region,
        model_file=str(model.path),
        fingerprint=model.hash,
        device=run.device,
        baseline=session.has(task.target),
        label=path.name,
    )
    paired = model.about["sessions"]["pairs"] > 0
    sidecar = {
        "Description": f"Synthetic {task.target}, not acquired. For research only.",
        "Synthetic": True,
        "Sources": [run.source_uri(session.scans[contrast]) for contrast in task.sources],
        "Model": task.name,
        "ModelHash": model.hash,
        "Accuracy": "learned from paired scans" if paired else "unverified: learned with no paired scans",
        "SubjectSplit": model.split_of(session.subject),
    }
    workflow.publish(made.out_file, path, sidecar, stripped=made.stripped)
    workflow.outputnode(image=made.out_file, lookup=made.lookup_file, stripped=made.stripped)
    return workflow


def init_evaluation_wf(session: Session, model: Model, run: Execution) -> Workflow:
    """Segment and draw a synthetic image. With the real target, score it beside two baselines.

    Inputs, on the first source's grid: ``image``, ``lookup``, ``source``, ``source_labels``, ``real``,
    ``mask`` and ``priors``. Output: ``labels``.
    """
    task = task_of(model)
    workflow = Workflow(f"judge_{task.name}")
    first = session.scans[task.sources[0]]
    given = workflow.inputnode("image", "lookup", "source", "source_labels", "real", "mask", "priors")
    sidecar = {
        "Synthetic": True,
        "Sources": [run.source_uri(session.scans[c]) for c in task.sources],
        "ModelHash": model.hash,
    }
    alike: dict[str, Any] = {"contrast": task.target, "mask_file": given.mask, "priors_file": given.priors}
    labels = add_tissues(workflow, task.name, first, run, sidecar, in_file=given.image, **alike)
    shown = {"in_file": given.image, "labels": labels, "source_file": given.source, "real_file": given.real}
    figure = workflow.step(DrawSynthesis, "draw", mask_file=given.mask, **shown)
    workflow.publish(figure.out_file, figure_path(session, task.name, run))
    workflow.outputnode(labels=labels)
    if not session.has(task.target):
        return workflow

    real = {
        "real_file": given.real,
        "real_labels": add_tissues(workflow, "real", first, run, in_file=given.real, **alike),
    }
    methods = {"synthetic": (given.image, labels), "copy": (given.source, given.source_labels)}
    if "lookup_table" in model.arrays:
        methods["lookup"] = (given.lookup, add_tissues(workflow, "lookup", first, run, in_file=given.lookup, **alike))
    row = {"job": "synthesis", "task": str(task), "model": model.hash, "input": "real", "segmenter": run.segmenter}
    for method, (image, tissues) in methods.items():
        context = row | {"method": method, "split": model.split_of(session.subject)}
        workflow.step(
            ScoreImage, f"score_{method}", in_file=image, labels=tissues, mask_file=given.mask, context=context, **real
        )
    return workflow
