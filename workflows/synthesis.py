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


def _describe(task: Task, model: SynthesisModel) -> str:
    sessions, settings, start = model.sessions, model.settings("synthesis"), model.about.get("started_from")
    others = {"unpaired": sessions["sources"] + sessions["targets"], "simulated": model.about.get("simulated_sessions")}
    counts = " and ".join([f"{sessions['pairs']} paired", *(f"{n} {kind}" for kind, n in others.items() if n)])
    origin = "sparsebrain's bundled one" if start and start["model"] == "bundled" else "one of another study"
    text = (
        f"{task.target} was synthesized from {' and '.join(task.sources)} by a {len(settings.filters)}-layer "
        "convolutional sparse coding network (TransCSCN [Huang 2022]), "
        f"{f'adapted from {origin}' if start else 'trained'} on {counts} sessions. "
    )
    if not settings.regularised:
        text += "Training minimised the error of the image alone, without the terms of that paper's Eq. 6. "
    if start or not settings.pretraining_rounds:
        text += "Its layer-wise first stage was not used. "
    return text


def init_synthesis_wf(jobs: Jobs, task: Task, context: Context) -> Workflow:
    """Make and write the synthetic image.

    Inputs, on the first source's grid: ``sources``, ``coverages``, ``stripped``, ``looks``, ``region`` and ``outline``.
    Outputs: ``image``, ``uncertainty``, ``lookup`` and ``stripped``.
    """
    session, model = jobs.session, jobs.syntheses[task]
    workflow = Workflow(f"make_{task.name}")
    first = session.scans[task.sources[0]]
    workflow.__desc__ = _describe(task, model) + describe_origin(jobs, model)
    given = workflow.inputnode("sources", "coverages", "stripped", "looks", "region", "outline")
    path = context.output_dir / image_path(first, task.target, desc=f"synthFrom{''.join(task.sources)}")
    made = workflow.step(
        Synthesize,
        "synthesize",
        Needs(context.threads, 1),
        in_files=given.sources,
        coverage_files=given.coverages,
        stripped=given.stripped,
        contrasts=list(task.sources),
        looks_files=given.looks,
        region_file=given.region,
        outline_file=given.outline,
        context={"job": "check", "task": str(task), "model": model.hash, "split": jobs.splits[model.name]},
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
    if model.has_uncertainty:
        about = {name: sidecar[name] for name in ("Sources", "Model", "ModelHash")}
        about["Description"] = f"The half-width of the synthetic {task.target}'s 90% interval, in its units."
        about["CalibrationSessions"] = model.about["calibration_sessions"]
        workflow.publish(
            made.uncertainty_file, context.output_dir / image_path(first, "uncertainty", desc=task.name), about
        )
    workflow.outputnode(
        image=made.out_file, uncertainty=made.uncertainty_file, lookup=made.lookup_file, stripped=made.stripped
    )
    return workflow


def init_evaluation_wf(jobs: Jobs, task: Task, context: Context) -> Workflow:
    """Segment and draw a synthetic image. With the real target, score it beside two baselines.

    Inputs, on the first source's grid: ``image``, ``uncertainty``, ``lookup``, ``source``, ``source_labels``,
    ``real``, ``mask``, ``outline`` and ``priors``.
    """
    session, model = jobs.session, jobs.syntheses[task]
    workflow = Workflow(f"judge_{task.name}")
    first = session.scans[task.sources[0]]
    given = workflow.inputnode(
        "image", "uncertainty", "lookup", "source", "source_labels", "real", "mask", "outline", "priors"
    )
    sidecar = {
        "Synthetic": True,
        "Sources": [session.scans[c].uri for c in task.sources],
        "ModelHash": model.hash,
    }
    alike: dict[str, Any] = {"contrast": task.target, "mask_file": given.mask, "priors_file": given.priors}
    alike |= {"outline_file": given.outline, "is_own_outline": False}
    labels = add_tissues(workflow, task.name, first, context, sidecar, in_file=given.image, **alike).labels_file
    shown = {"in_file": given.image, "labels": labels, "source_file": given.source, "real_file": given.real}
    figure = workflow.step(DrawSynthesis, "draw", mask_file=given.mask, uncertainty_file=given.uncertainty, **shown)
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
    if model.table_for(task.sources[0]) is not None:
        methods["lookup"] = given.lookup, judged("lookup", given.lookup, checked=False)
    row = {"job": "synthesis", "task": str(task), "model": model.hash, "input": "real", "segmenter": context.judge}
    unseen = [one | {"split": "cross-validation"} for one in model.cross_validation(session.name, task)]
    synthetic: dict[str, Any] = {
        "uncertainty_file": given.uncertainty,
        "lookup_file": given.lookup,
        "source_file": given.source,
    }
    synthetic |= {"known_scores": unseen, "label": f"{first.stem} ({task.name})"}
    for method, (image, tissues) in methods.items():
        inputs = real | (synthetic if method == "synthetic" else {}) | {"in_file": image, "labels": tissues}
        columns = row | {"method": method, "split": jobs.splits[model.name]}
        workflow.step(ScoreImage, f"score_{method}", mask_file=given.mask, context=columns, **inputs)
    return workflow
