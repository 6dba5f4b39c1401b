"""Derivatives that several workflows write alike."""

from typing import Any

from ..interfaces.jobs import Jobs
from ..interfaces.models import Model
from ..interfaces.naming import figure_path, image_path
from ..interfaces.segmentation import Segment
from ..interfaces.study import Context, Scan, Session
from ..pipeline.contrasts import TISSUES
from .wiring import Needs, Outputs, Workflow

SEGMENTERS = {
    "anatomy": "the anatomy model, or in a single slice a hidden Markov random field [Zhang 2001]",
    "fsl": "FSL FAST [Zhang 2001]",
    "builtin": "sparsebrain's own hidden Markov random field segmenter, after [Zhang 2001]",
}


def describe_origin(jobs: Jobs, model: Model) -> str:
    """For the methods text, where a model did not learn from this study."""
    return "That model was borrowed from another study. " if model.name in jobs.borrowed else ""


def publish_figures(workflow: Workflow, drawn: Outputs, session: Session, name: str, context: Context) -> None:
    workflow.publish(drawn.out_file, context.output_dir / figure_path(session, name))
    workflow.publish(drawn.flicker_file, context.output_dir / figure_path(session, name, "flicker"))


def add_segmentation(workflow: Workflow, name: str, grid: Scan, context: Context, /, **inputs: Any) -> Outputs:
    """Segment an image on a scan's ``grid`` for its scores alone, unless ``inputs`` say otherwise."""
    inputs = {"segmenter": context.judge, "probabilities": False, "settings": context.segmentation} | inputs
    threads = context.threads if inputs["segmenter"] == "anatomy" else 1
    return workflow.step(Segment, f"segment_{name}", Needs(threads, 1), label=f"{grid.stem} ({name})", **inputs)


def add_tissues(
    workflow: Workflow, name: str, grid: Scan, context: Context, sidecar: dict[str, Any], /, **inputs: Any
) -> Outputs:
    """Segment an image on a scan's ``grid``, and write its tissues as ``desc-name``."""
    tissues = add_segmentation(workflow, name, grid, context, segmenter=context.segmenter, probabilities=True, **inputs)
    out, sidecar = context.output_dir, sidecar | {"Segmenter": context.segmenter}
    workflow.publish(tissues.labels_file, out / image_path(grid, "dseg", desc=name), sidecar, measured=tissues.measured)
    for tissue in TISSUES:
        workflow.publish(getattr(tissues, tissue), out / image_path(grid, "probseg", label=tissue, desc=name), sidecar)
    return tissues
