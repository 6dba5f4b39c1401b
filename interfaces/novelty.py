"""Learning what a contrast's training scans are like, and saying how unlike them another is."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, traits

from ..pipeline.contrasts import CONTRASTS
from ..pipeline.novelty import UNUSUAL, Reference
from .base import Step, StepInputSpec, StepOutputSpec, needed_file
from .files import save_arrays
from .images import read_brain, write
from .models import Model
from .stored import under


class _LearnReferenceInputSpec(StepInputSpec):
    in_files = InputMultiObject(File(exists=True), mandatory=True, desc="corrected scans, each on its own grid")
    mask_files = InputMultiObject(File(exists=True), mandatory=True, desc="their brain masks")
    validation = traits.Int(0, usedefault=True, desc="how many of the first scans only calibrate the score")
    contrast = traits.Enum(*CONTRASTS, mandatory=True)
    seed = traits.Int(0, usedefault=True)


class _LearnReferenceOutputSpec(StepOutputSpec):
    out_file = File(desc="arrays to store in a model")


class LearnReference(Step):
    """Learn a dictionary of one contrast's patches, and its usual residual."""

    input_spec, output_spec = _LearnReferenceInputSpec, _LearnReferenceOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, apart = self.inputs, self.inputs.validation
        brains = [partial(read_brain, *files) for files in zip(inputs.in_files, inputs.mask_files, strict=True)]
        reference = Reference.learn(brains[apart:], brains[:apart], np.random.default_rng(inputs.seed))
        arrays = under(f"reference/{inputs.contrast}", asdict(reference))
        return {"out_file": save_arrays(folder / "reference.npz", arrays)}


class _CheckInputInputSpec(StepInputSpec):
    in_file = needed_file("a corrected scan")
    mask_file = needed_file("its brain mask")
    contrast = traits.Enum(*CONTRASTS, mandatory=True)
    model_file = needed_file("a model that was trained on that contrast")


class _CheckInputOutputSpec(StepOutputSpec):
    map_file = File(desc="the local residual over the usual one")


class CheckInput(Step):
    """Say how unlike a model's training scans this one is."""

    input_spec, output_spec = _CheckInputInputSpec, _CheckInputOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        reference = Model.load(inputs.model_file).reference(inputs.contrast)
        score, ratio = reference.compare(*read_brain(inputs.in_file, inputs.mask_file))
        warning = f"it is unlike the {inputs.contrast} scans that the model learned from (novelty {score:.1f})"
        return {
            "map_file": write(folder / "novelty.nii", ratio, inputs.in_file),
            "scores": [{"novelty": score}],
            "warnings": [warning] if score > UNUSUAL else [],
        }
