"""The evidence for the reports: scores against a real scan, and against the template."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, traits

from ..pipeline.anatomy.tissues import hard_labels, one_hot
from ..pipeline.contrasts import TISSUES
from ..pipeline.lddmm.maps import pull
from ..pipeline.lddmm.template import brain_of
from ..pipeline.metrics import dice, image_scores, interval_ratios, volume_difference
from .base import Step, StepInputSpec, StepOutputSpec, needed_file
from .images import read, read_field, read_mask
from .models import TemplateModel
from .warping import in_plane


def tissue_scores(truth: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Dice and volume difference of each tissue, where both maps have a label."""
    both, scores = (truth > 0) & (labels > 0), {}
    for label, tissue in enumerate(TISSUES, 1):
        masks = truth[both] == label, labels[both] == label
        scores[f"dice_{tissue.lower()}"] = dice(*masks)
        scores[f"volume_difference_{tissue.lower()}"] = volume_difference(*masks)
    return scores


class _ScoreImageInputSpec(StepInputSpec):
    real_file = needed_file("the real target, aligned")
    in_file = needed_file("what stands in for it")
    mask_file = needed_file("the brain mask")
    real_labels = File(exists=True, desc="the real target's tissues")
    labels = File(exists=True, desc="those of in_file")
    uncertainty_file = File(exists=True, desc="from Synthesize")
    lookup_file = File(exists=True, desc="a baseline; to lose to it is worth a warning")
    source_file = File(exists=True, desc="another one")
    known_scores = traits.List(traits.Dict, desc="further rows, as from cross-validation")


class ScoreImage(Step):
    """PSNR and SSIM in the brain, and the agreement of tissues (TransCSCN section 5.2)."""

    input_spec, output_spec = _ScoreImageInputSpec, StepOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        real = read(inputs.real_file).data
        made = read(inputs.in_file).data
        brain = read_mask(inputs.mask_file)
        scores = image_scores(real, made, brain)
        scores["psnr_acquired"] = image_scores(real, made, brain & (real > 0))["psnr"]
        if inputs.real_labels and inputs.labels:
            scores |= tissue_scores(read(inputs.real_labels).data, read(inputs.labels).data)
        if inputs.uncertainty_file:
            ratios = interval_ratios(real, made, read(inputs.uncertainty_file).data, brain & (real > 0) & (made > 0))
            scores["interval_coverage"] = float(100 * np.mean(ratios <= 1))
        warnings = []
        for name, path in (("an intensity look-up table", inputs.lookup_file), ("its source", inputs.source_file)):
            gap = image_scores(real, read(path).data, brain)["psnr"] - scores["psnr"] if path else 0
            warnings += [f"it is {gap:.1f} dB further from the real scan than {name} is"] if gap > 0 else []
        return {"scores": [scores, *(inputs.known_scores or ())], "warnings": warnings}


class _ScoreRegistrationInputSpec(StepInputSpec):
    model_file = needed_file("the template's model.json")
    to_template = needed_file("from Register")
    measures = traits.Dict(mandatory=True, desc="from Register")
    labels = File(exists=True, desc="the registered scan's tissues")


class ScoreRegistration(Step):
    """Add the overlap of a scan's tissues with the template's to what `Register` measured."""

    input_spec, output_spec = _ScoreRegistrationInputSpec, StepOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        scores = dict(self.inputs.measures)
        if self.inputs.labels:
            model = TemplateModel.load(self.inputs.model_file)
            labels = in_plane(read(self.inputs.labels))
            classes = labels.holding(one_hot(labels.data))
            carried = hard_labels(pull(classes, model.part_of(read_field(self.inputs.to_template))).data)
            overlap = tissue_scores(hard_labels(model.tissues) * brain_of(model.template), carried)
            scores |= {name: value for name, value in overlap.items() if name.startswith("dice")}
        return {"scores": [scores]}
