"""Measuring how a scanner drew a scan, so that synthesis can see past it."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, traits

from ..pipeline.anatomy.outline import Outline
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.looks import Looks, measure_looks
from ..pipeline.volume import Volume
from .anatomy import outlined_tissues, read_outline
from .base import Step, StepInputSpec, StepOutputSpec, needed_file
from .files import write_json
from .images import read, read_mask


def looks_of(image: Volume, brain: np.ndarray, contrast: str, found: Outline | None = None) -> Looks:
    """Of a corrected scan. The anatomy model cannot read a single slice, which so has none."""
    if image.is_slice:
        return {}
    return measure_looks(image, outlined_tissues(image, brain, found), contrast)


class _MeasureLooksInputSpec(StepInputSpec):
    in_file = needed_file("a corrected scan")
    mask_file = needed_file("its brain mask")
    contrast = traits.Enum(*CONTRASTS, mandatory=True)
    outline_file = File(exists=True, desc="from LocateBrain; without it, the anatomy model runs again")


class _MeasureLooksOutputSpec(StepOutputSpec):
    out_file = File(desc="JSON, for SliceSession and Synthesize")


class MeasureLooks(Step):
    """Find the intensity of each tissue in a scan, and the marks of its scanner."""

    input_spec, output_spec = _MeasureLooksInputSpec, _MeasureLooksOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, path = self.inputs, folder / "looks.json"
        found = read_outline(inputs.outline_file) if inputs.outline_file else None
        write_json(path, dict(looks_of(read(inputs.in_file), read_mask(inputs.mask_file), inputs.contrast, found)))
        return {"out_file": path}
