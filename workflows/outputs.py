"""Derivatives that several workflows write alike."""

from typing import Any

from ..interfaces.jobs import Jobs
from ..interfaces.models import Model
from ..interfaces.naming import image_path
from ..interfaces.segmentation import Segment
from ..interfaces.study import Context, Scan
from ..pipeline.contrasts import TISSUES
from .wiring import Needs, Port, Workflow

SEGMENTERS = {
    "fsl": "FSL FAST [Zhang 2001]",
    "builtin": "sparsebrain's own hidden Markov random field segmenter, after [Zhang 2001]",
}


def describe_origin(jobs: Jobs, model: Model) -> str:
    """For the methods text, where a model did not learn from this study."""
    return "That model was borrowed from another study. " if model.name in jobs.borrowed else ""


def add_tissues(
    workflow: Workflow, name: str, grid: Scan, context: Context, sidecar: dict[str, Any] | None = None, **inputs: Any
) -> Port:
    """Segment an image on a scan's ``grid``, and give its labels. With a ``sidecar``, write it as ``desc-name``."""
    choices = {"segmenter": context.segmenter, "settings": context.segmentation, "probabilities": sidecar is not None}
    tissues = workflow.step(
        Segment, f"segment_{name}", Needs(mem_gb=1), label=f"{grid.stem} ({name})", **choices, **inputs
    )
    if sidecar is not None:
        out, sidecar = context.output_dir, sidecar | {"Segmenter": context.segmenter}
        workflow.publish(tissues.labels_file, out / image_path(grid, "dseg", desc=name), sidecar)
        for tissue in TISSUES:
            path = out / image_path(grid, "probseg", label=tissue, desc=name)
            workflow.publish(getattr(tissues, tissue), path, sidecar)
    return tissues.labels_file
