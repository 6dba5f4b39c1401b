"""One subject's sessions: their own template, and the way through it to another space."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, traits

from ..pipeline.anatomy.outline import outline
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..pipeline.lddmm.folds import unfolded
from ..pipeline.lddmm.mapping import judge_map
from ..pipeline.lddmm.rounds import build_template
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.lddmm.subject import Subject
from ..pipeline.transforms import Transform
from .anatomy import anatomy_model, tissues_of
from .base import ModelOutputSpec, Step, StepInputSpec, matrix_trait, needed_file, settings_trait
from .images import read_field, write
from .models import TemplateModel
from .registration import Looks, RegisterInputSpec, looks_for, read_subject
from .study import SUBJECT_SPACE
from .warping import MapOutputSpec, write_map

_T1W_LEVELS = np.array([0.7, 1.0, 0.25], np.float32)
_FAINTEST = 0.05  # Averaging leaves a halo around a stripped brain.


class _BuildSubjectTemplateInputSpec(StepInputSpec):
    in_files = InputMultiObject(File(exists=True), mandatory=True, desc="a corrected scan of each session")
    mask_files = InputMultiObject(File(exists=True), mandatory=True, desc="their brain masks")
    poses = traits.List(matrix_trait("from LocateBrain"), mandatory=True)
    lesion_files = traits.List(traits.Union(None, File(exists=True)), desc="each one's lesion mask, or None")
    contrasts = traits.List(traits.Enum(*CONTRASTS), mandatory=True, desc="where they differ, tissues are matched")
    settings = settings_trait(RegistrationSettings)


class _BuildSubjectTemplateOutputSpec(ModelOutputSpec):
    template_file = File(desc="the stripped template, with a mean of about 1 in the brain")
    mask_file = File(desc="its brain")


class BuildSubjectTemplate(Step):
    """The mean of a subject's sessions at their mean shape. Each is treated alike, and their order does not count."""

    input_spec, output_spec = _BuildSubjectTemplateInputSpec, _BuildSubjectTemplateOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        by_tissues = len(set(inputs.contrasts)) > 1
        looks = [Looks(contrast, _T1W_LEVELS) if by_tissues else None for contrast in inputs.contrasts]
        lesions = inputs.lesion_files or [None] * len(looks)
        scans = zip(inputs.in_files, inputs.mask_files, inputs.poses, lesions, looks, strict=True)
        subjects = [read_subject(*scan, skull=True) for scan in scans]
        require(len({one.image.is_slice for one in subjects}) == 1, "its sessions mix single slices and volumes")
        contrast = "T1w" if by_tissues else inputs.contrasts[0]
        settings = replace(inputs.settings, template_rounds=1)  # One person's scans start nearly aligned.
        template = build_template(subjects, settings)
        brain = template.data > _FAINTEST
        found = None if template.is_slice else outline(anatomy_model().networks, template)
        if found:
            brain &= found.brain(template)
        arrays = {
            "template": template.data,
            "affine": template.affine,
            "tissues": tissues_of(template, brain, contrast, found),
        }
        about = {"kind": "template", "space": SUBJECT_SPACE, "contrast": contrast, "scans": len(subjects), "stages": 0}
        about |= {"subjects": {}, "settings": {"registration": asdict(settings)}}
        return {
            "model_file": TemplateModel(about, arrays).save(folder / "model"),
            "template_file": write(folder / "template.nii", template.holding(template.data * brain)),
            "mask_file": write(folder / "mask.nii", template.holding(brain)),
        }


class _JoinMapsInputSpec(RegisterInputSpec):
    own_deformation = needed_file("from Register, of this scan to its subject's template")
    own_affine = matrix_trait("from the same", mandatory=True)
    onward_deformation = needed_file("from Register, of that template to the model's")
    onward_affine = matrix_trait("from the same", mandatory=True)


class JoinMaps(Step):
    """Bring a scan to a template by way of its subject's, in one interpolation."""

    input_spec, output_spec = _JoinMapsInputSpec, MapOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, model = self.inputs, TemplateModel.load(self.inputs.model_file)
        first, second = np.array(inputs.own_affine), np.array(inputs.onward_affine)
        affine = first @ second
        own = Transform("scan", SUBJECT_SPACE, (read_field(inputs.own_deformation), first))
        onward = Transform(SUBJECT_SPACE, model.space.name, (read_field(inputs.onward_deformation), second))
        unplaced = Transform("placed", "scan", (np.linalg.inv(affine),))
        moves = unplaced.then(own).then(onward).origins(model.template) - model.template.positions()
        rough = read_subject(inputs.in_file, inputs.mask_file, None, inputs.lesion_file, looks_for(inputs, model))
        subject = Subject(rough.image, affine, rough.weight)
        mapped = judge_map(model.template, subject, unfolded(model.template.holding(moves)))
        return write_map(folder, model, mapped, affine, inputs.in_file)
