"""Derivatives that several workflows write alike."""

from pathlib import Path
from typing import Any

from ..interfaces.segmentation import Segment
from ..pipeline.contrasts import TISSUES
from .study import Execution, Scan, Session
from .wiring import Needs, Port, Workflow

SEGMENTERS = {
    "fsl": "FSL FAST [Zhang 2001]",
    "builtin": "sparsebrain's own hidden Markov random field segmenter, after [Zhang 2001]",
}


def figure_path(session: Session, name: str, run: Execution) -> Path:
    return run.output_dir / session.parts[0] / "figures" / f"{session.name}_desc-{name}_figure.jpg"


def add_tissues(
    workflow: Workflow, name: str, grid: Scan, run: Execution, sidecar: dict[str, Any] | None = None, **inputs: Any
) -> Port:
    """Segment an image on a scan's ``grid``, and give its labels. With a ``sidecar``, write it as ``desc-name``."""
    choices = {"segmenter": run.segmenter, "settings": run.segmentation, "probabilities": sidecar is not None}
    tissues = workflow.step(
        Segment, f"segment_{name}", Needs(mem_gb=1), label=f"{grid.stem} ({name})", **choices, **inputs
    )
    if sidecar is not None:
        folder = run.anat_folder(grid)
        sidecar = sidecar | {"Segmenter": run.segmenter}
        workflow.publish(tissues.labels_file, folder / f"{grid.stem}_desc-{name}_dseg.nii.gz", sidecar)
        for tissue in TISSUES:
            workflow.publish(
                getattr(tissues, tissue), folder / f"{grid.stem}_label-{tissue}_desc-{name}_probseg.nii.gz", sidecar
            )
    return tissues.labels_file
