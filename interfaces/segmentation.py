"""Tissue maps, from FSL FAST or from the built-in segmenter."""

from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces import fsl
from nipype.interfaces.base import File, traits

from ..pipeline.anatomy.tissues import SegmentationSettings, hard_labels, name_classes, one_hot, segment
from ..pipeline.contrasts import CONTRASTS, DARK_TO_BRIGHT, TISSUES
from ..pipeline.errors import InputError
from ..pipeline.volume import Volume
from .base import Step, StepInputSpec, StepOutputSpec, needed_file, settings_trait
from .images import read, read_brain, write

_FAST_TYPES = {"T1w": 1, "FLAIR": 1, "T2w": 2, "PDw": 3}
_FAST_MEAN = 1000  # FAST models log(I + 1), so every image is given the same, ample range.


def run_fast(
    image: Volume, mask: np.ndarray, contrast: str, priors: np.ndarray | None, folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    """FAST's partial volumes and its hard segmentation (``_seg``), both with classes named by their brightness."""
    # FAST takes whatever is above zero as brain. It runs on bare names, since Nipype quotes no path for the shell.
    write(folder / "brain.nii", image.holding((image.data * _FAST_MEAN).clip(1) * mask))
    with chdir(folder):
        fast = fsl.FAST(in_files="brain.nii", out_basename="fast", number_classes=3, output_type="NIFTI")
        fast.inputs.img_type = _FAST_TYPES[contrast]
        if priors is not None:
            np.savetxt("identity.mat", np.eye(4), "%d")
            names = [
                write(Path(f"{t}.nii"), image.holding(priors[TISSUES.index(t)])).name for t in DARK_TO_BRIGHT["T1w"]
            ]
            fast.inputs.trait_set(other_priors=names, init_transform="identity.mat", use_priors=True)
        try:
            result = fast.run()
        except RuntimeError as error:
            raise OSError(f"FSL FAST failed: {' '.join(str(error).split())}") from error
    if "priors are not used" in result.runtime.stderr:  # FAST says so, and goes on without them.
        raise OSError("FSL FAST could not place the priors; it needs $FSLDIR/bin/flirt for that")
    outputs = result.outputs
    fractions = np.stack([read(path).data for path in outputs.partial_volume_files])
    classes = one_hot(read(outputs.tissue_class_map).data)
    return name_classes(fractions, image.data, contrast), hard_labels(name_classes(classes, image.data, contrast))


class _SegmentInputSpec(StepInputSpec):
    in_file = needed_file("a corrected or synthetic scan")
    mask_file = needed_file("its brain mask")
    contrast = traits.Enum(*CONTRASTS, mandatory=True)
    segmenter = traits.Enum("builtin", "fsl", usedefault=True)
    settings = settings_trait(SegmentationSettings)
    priors_file = File(exists=True, desc="from ProjectPriors")
    probabilities = traits.Bool(True, usedefault=True, desc="also write each tissue's map")


class _SegmentOutputSpec(StepOutputSpec):
    labels_file = File(desc="1 GM, 2 WM, 3 CSF; undefined, with a warning, if the scan could not be segmented")
    GM = File(desc="grey matter's probability")
    WM = File(desc="white matter's probability")
    CSF = File(desc="cerebrospinal fluid's probability")


class Segment(Step):
    """Segment a brain into grey matter, white matter and fluid."""

    input_spec, output_spec = _SegmentInputSpec, _SegmentOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        image, mask = read_brain(inputs.in_file, inputs.mask_file)
        mask &= image.data > 0
        priors = read(inputs.priors_file, channels=True).data if inputs.priors_file else None
        try:
            if inputs.segmenter == "fsl":
                probabilities, labels = run_fast(image, mask, inputs.contrast, priors, folder)
            else:
                probabilities = segment(image, mask, inputs.contrast, inputs.settings, priors)
                labels = hard_labels(probabilities)
        except InputError as error:
            return {"warnings": [f"it could not be segmented: {error}"]}
        maps = {
            "labels_file": labels,
            **(dict(zip(TISSUES, probabilities, strict=True)) if inputs.probabilities else {}),
        }
        return {name: write(folder / f"{name}.nii", image.holding(data), inputs.in_file) for name, data in maps.items()}
