"""Applying one synthesis model to a session, and judging the result."""

from typing import Any

from ..interfaces.figures import DrawSynthesis
from ..interfaces.jobs import Jobs
from ..interfaces.models import SynthesisModel
from ..interfaces.naming import image_path
from ..interfaces.scoring import ScoreImage
from ..interfaces.study import Context, Task
from ..interfaces.synthesis import Synthesize
from .outputs import SEGMENTERS, add_segmentation, add_tissues, describe_origin, publish_figures
from .wiring import Needs, Port, Workflow

_TERMS = ("reconstruction", "association", "normalisation", "mmd", "laplacian", "subspace")


def _describe(model: SynthesisModel) -> str:
    task, sessions = model.task, model.sessions
    singles = sessions["sources"] + sessions["targets"]
    settings = model.settings("synthesis")
    layers, has_terms = len(settings.filters), any(getattr(settings, f"{term}_weight") for term in _TERMS)
    return (
        f"{task.target} was synthesized from {' and '.join(task.sources)} by a {layers}-layer "
        f"convolutional sparse coding network (TransCSCN [Huang 2022]), trained on {sessions['pairs']} paired"
        f"{f' and {singles} unpaired' if singles else ''} sessions. "
        f"{'' if has_terms else 'Training minimised the error of the image alone, without the terms of its Eq. 6. '}"
    )


def init_synthesis_wf(jobs: Jobs, task: Task, context: Context) -> Workflow:
    """Make and write the synthetic image.

    Inputs, on the first source's grid: ``sources``, ``coverages``, ``stripped`` and ``region``.
    Outputs: ``image``, ``lookup`` and ``stripped``.
    """
    session, model = jobs.session, jobs.syntheses[task]
    workflow = Workflow(f"make_{task.name}")
    first = session.scans[task.sources[0]]
    workflow.__desc__ = _describe(model) + describe_origin(jobs, model)
    given = workflow.inputnode("sources", "coverages", "stripped", "region")
    path = context.output_dir / image_path(first, task.target, desc=f"synthFrom{''.join(task.sources)}")
    made = workflow.step(
        Synthesize,
        "synthesize",
        Needs(context.threads, 1),
        in_files=given.sources,
        coverage_files=given.coverages,
        stripped=given.stripped,
        region_file=given.region,
        model_file=str(model.path),
        fingerprint=model.hash,
        device=context.device,
        baseline=session.has(task.target),
        label=path.name,
    )
    sidecar = {
        "Description": f"Synthetic {task.target}, not acquired. For research only.",
        "Synthetic": True,
        "Sources": [session.scans[contrast].uri for contrast in task.sources],
        "Model": task.name,
        "ModelHash": model.hash,
        "Accuracy": "learned from paired scans" if model.is_paired else "unverified: learned with no paired scans",
        "SubjectSplit": jobs.splits[model.name],
    }
    workflow.publish(made.out_file, path, sidecar, stripped=made.stripped)
    workflow.outputnode(image=made.out_file, lookup=made.lookup_file, stripped=made.stripped)
    return workflow


def init_evaluation_wf(jobs: Jobs, task: Task, context: Context) -> Workflow:
    """Segment and draw a synthetic image. With the real target, score it beside two baselines.

    Inputs, on the first source's grid: ``image``, ``lookup``, ``source``, ``source_labels``, ``real``,
    ``mask``, ``outline`` and ``priors``.
    """
    session, model = jobs.session, jobs.syntheses[task]
    workflow = Workflow(f"judge_{task.name}")
    first = session.scans[task.sources[0]]
    given = workflow.inputnode("image", "lookup", "source", "source_labels", "real", "mask", "outline", "priors")
    sidecar = {
        "Synthetic": True,
        "Sources": [session.scans[c].uri for c in task.sources],
        "ModelHash": model.hash,
    }
    alike: dict[str, Any] = {"contrast": task.target, "mask_file": given.mask, "priors_file": given.priors}
    alike |= {"outline_file": given.outline, "is_own_outline": False}
    labels = add_tissues(workflow, task.name, first, context, sidecar, in_file=given.image, **alike).labels_file
    shown = {"in_file": given.image, "labels": labels, "source_file": given.source, "real_file": given.real}
    figure = workflow.step(DrawSynthesis, "draw", mask_file=given.mask, **shown)
    publish_figures(workflow, figure, session, task.name, context)
    if not session.has(task.target):
        return workflow

    def judged(name: str, image: Port, **inputs: Any) -> Port:
        return add_segmentation(workflow, name, first, context, in_file=image, **alike | inputs).labels_file

    real = {"real_file": given.real, "real_labels": judged("real", given.real)}
    methods = {"synthetic": (given.image, labels), "copy": (given.source, given.source_labels)}
    if context.judge != context.segmenter:
        methods["synthetic"] = given.image, judged("synthetic", given.image, checked=False)
        methods["copy"] = given.source, judged("copy", given.source, contrast=task.sources[0], checked=False)
        workflow.__desc__ = f"The tissues of synthetic and real images were compared with {SEGMENTERS[context.judge]}."
    if model.has_baseline:
        methods["lookup"] = given.lookup, judged("lookup", given.lookup, checked=False)
    row = {"job": "synthesis", "task": str(task), "model": model.hash, "input": "real", "segmenter": context.judge}
    for method, (image, tissues) in methods.items():
        columns = row | {"method": method, "split": jobs.splits[model.name]}
        workflow.step(
            ScoreImage, f"score_{method}", in_file=image, labels=tissues, mask_file=given.mask, context=columns, **real
        )
    return workflow
