"""The pictures in a subject's report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File

from ..pipeline.anatomy.structures import INDEX, NUMBERS
from ..pipeline.lddmm.template import brain_of
from ..pipeline.volume import Volume
from .base import Step, StepInputSpec, StepOutputSpec, needed_file
from .images import read, read_field, read_mask
from .models import TemplateModel
from .mosaic import BLUE, DIVERGING, HEAT, RED, YELLOW, Colour, Panel, anatomical, draw, draw_flicker

_GRID_MM = 10
_OUTLINED = [
    (NUMBERS[INDEX[name]], colour)
    for name, colour in {
        "lateral_ventricle": (190, 110, 255),
        "cerebellar_cortex": (255, 160, 60),
        "brain_stem": (160, 190, 210),
        "thalamus": (40, 200, 80),
        "caudate": (120, 220, 255),
        "putamen": (255, 80, 200),
        "pallidum": (70, 100, 255),
        "hippocampus": YELLOW,
        "amygdala": (90, 255, 230),
    }.items()
]


def _tissue_outlines(path: str) -> list[tuple[np.ndarray, Colour]]:
    if not path:
        return []
    labels = read(path).data
    return [((labels == 1) | (labels == 2), RED), (labels == 2, BLUE)]


class _FigureOutputSpec(StepOutputSpec):
    out_file = File(desc="a JPEG picture")
    flicker_file = File(desc="two mosaics in one JPEG picture")


def _drawn(folder: Path, panels: list[Panel], pair: Sequence[Panel], brain: Volume) -> dict[str, Any]:
    return {
        "out_file": draw(folder / "figure.jpg", panels, brain),
        "flicker_file": draw_flicker(folder / "flicker.jpg", pair[0], pair[1], brain),
    }


class _ScanInputSpec(StepInputSpec):
    in_file = needed_file("the image to show")
    mask_file = needed_file("its brain mask")
    labels = File(exists=True, desc="its tissues")


class _DrawScanInputSpec(_ScanInputSpec):
    raw_file = needed_file("the scan before bias correction")
    structures_file = File(exists=True, desc="from Segment")
    novelty_file = File(exists=True, desc="from CheckInput")


class DrawScan(Step):
    """A scan before and after correction, with its mask, its tissues, its structures and its novelty."""

    input_spec, output_spec = _DrawScanInputSpec, _FigureOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        image = read(self.inputs.in_file)
        brain = read_mask(self.inputs.mask_file)
        panels = [
            anatomical("as acquired", read(self.inputs.raw_file).data, brain),
            anatomical("corrected, with mask", image.data, brain, [(brain, RED)]),
            anatomical("tissues", image.data, brain, _tissue_outlines(self.inputs.labels)),
        ]
        if self.inputs.structures_file:
            labels = read(self.inputs.structures_file).data
            outlines = [((labels == left) | (labels == right), colour) for (left, right), colour in _OUTLINED]
            panels.append(anatomical("structures", image.data, brain, outlines))
        if self.inputs.novelty_file:
            panels.append(Panel("novelty, 0 to 8", read(self.inputs.novelty_file).data, (0, 8), HEAT))
        return _drawn(folder, panels, panels[1:3], image.holding(brain))


class _DrawAlignmentInputSpec(_ScanInputSpec):
    aligned_file = needed_file("another contrast, aligned to in_file")


class DrawAlignment(Step):
    """Two aligned contrasts, under the first one's outlines."""

    input_spec, output_spec = _DrawAlignmentInputSpec, _FigureOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        fixed = read(self.inputs.in_file)
        brain = read_mask(self.inputs.mask_file)
        aligned = read(self.inputs.aligned_file).data
        outlines = [(brain, RED), *_tissue_outlines(self.inputs.labels)[1:]]
        panels = [
            anatomical(f"{name}{note}", data, brain, lines)
            for note, lines in (("", []), (", outlines of fixed", outlines))
            for name, data in (("fixed", fixed.data), ("aligned", aligned))
        ]
        return _drawn(folder, panels, panels[:2], fixed.holding(brain))


class _DrawSynthesisInputSpec(_ScanInputSpec):
    source_file = needed_file("the first source")
    real_file = File(exists=True, desc="the real target, aligned")
    uncertainty_file = File(exists=True, desc="from Synthesize")


class DrawSynthesis(Step):
    """Source, synthetic and real side by side, with the error and the uncertainty."""

    input_spec, output_spec = _DrawSynthesisInputSpec, _FigureOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        source = read(self.inputs.source_file)
        brain = read_mask(self.inputs.mask_file)
        images = (read(path).data for path in (self.inputs.in_file, self.inputs.real_file) if path)
        made, *real = (image / image[brain].mean() for image in images)
        window = anatomical("", (real or [made])[0], brain).limits
        panels = [anatomical("source", source.data, brain), Panel("synthetic", made, window)]
        if real:
            panels += [
                Panel("real", real[0], window),
                Panel("error, 0 to 0.6 of the mean", abs(made - real[0]) * brain, (0, 0.6), HEAT),
            ]
        if self.inputs.uncertainty_file:
            width = read(self.inputs.uncertainty_file).data / read(self.inputs.in_file).data[brain].mean()
            panels.append(Panel("uncertainty, 0 to 0.6 of the mean", width * brain, (0, 0.6), HEAT))
        panels.append(Panel("synthetic tissues", made, window, outlines=_tissue_outlines(self.inputs.labels)))
        return _drawn(folder, panels, panels[1:3] if real else panels[:2], source.holding(brain))


class _DrawRegistrationInputSpec(StepInputSpec):
    model_file = needed_file("the template's model.json")
    warped_file = needed_file("from Register")
    jacobian_file = needed_file("from Register")
    to_template = needed_file("from Register")


class DrawRegistration(Step):
    """The template, the warped scan under its outlines, the warp as a grid, and the Jacobian."""

    input_spec, output_spec = _DrawRegistrationInputSpec, _FigureOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        model = TemplateModel.load(self.inputs.model_file)
        field = model.part_of(read_field(self.inputs.to_template))
        template = model.template
        warped = model.part_of(read(self.inputs.warped_file)).data
        brain, tissues = brain_of(template), model.tissues
        cells = np.sin((field.positions() + field.data) * (np.pi / _GRID_MM) + 0.5) > 0
        expansion = np.log2(model.part_of(read(self.inputs.jacobian_file)).data.clip(1e-3)) * brain
        panels = [
            anatomical("template", template.data, brain),
            anatomical("warped, template's outlines", warped, brain, [(brain, RED), (tissues[1] > 0.5, BLUE)]),
            anatomical("the subject's 10 mm grid", warped, brain, [(cell, YELLOW) for cell in cells]),
            Panel("Jacobian, 1/3 (blue) to 3 (red)", expansion, (-np.log2(3), np.log2(3)), DIVERGING),
        ]
        pair = anatomical("subject", warped * brain, brain), panels[0]
        return _drawn(folder, panels, pair, template.holding(brain))
