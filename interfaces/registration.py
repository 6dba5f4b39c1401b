"""Mapping one scan to a template."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nipype.interfaces.base import File, traits

from ..pipeline.backend import device_module
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..pipeline.lddmm.mapping import map_subject
from ..pipeline.lddmm.placement import check_placement
from ..pipeline.lddmm.registration import Registration
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.lddmm.subject import Subject, roughly_placed, with_skull, without_outline
from ..pipeline.lddmm.template import brain_of, place
from ..pipeline.scdl.cascade import Cascade
from ..pipeline.scdl.methods import find_momentum
from ..pipeline.transforms import Transform
from ..pipeline.volume import Volume, transform_points
from .anatomy import tissues_of
from .base import ComputeInputSpec, Step, StepInputSpec, StepOutputSpec, matrix_trait, needed_file
from .images import read, read_brain, read_field, read_lesion, write, write_field
from .models import TemplateModel
from .study import SUBJECT_SPACE
from .warping import MapOutputSpec, write_map

_AXIAL = 0.95  # The least cosine between a single slice's normal and the foot-to-head axis.


class BrainInputSpec(ComputeInputSpec):
    in_file = needed_file("a corrected scan")
    mask_file = needed_file("its brain mask")
    pose = matrix_trait("from LocateBrain; by default the scan is taken to be upright")
    lesion_file = traits.Union(None, File(exists=True), desc="a lesion mask on any grid; it pulls on nothing")


class Looks(NamedTuple):
    """A scan of ``contrast`` is redrawn with GM, WM and CSF at these ``levels``, to match a template of another."""

    contrast: str
    levels: np.ndarray


def looks_for(inputs: Any, model: TemplateModel) -> Looks | None:
    """What a `RegisterInputSpec` asks for: the levels that best make the template of its tissues."""
    if not inputs.by_tissues_of:
        return None
    brain = brain_of(model.template)
    levels = np.linalg.lstsq(model.tissues[:, brain].T, model.template.data[brain])[0]
    return Looks(inputs.by_tissues_of, levels.clip(0.1))


def read_subject(
    image: str, mask: str, pose: Any, lesion: str | None = None, looks: Looks | None = None, skull: bool = False
) -> Subject:
    """With ``skull``, a rim around the brain is kept too."""
    scan, brain = read_brain(image, mask)
    if looks:
        redrawn = np.tensordot(looks.levels, tissues_of(scan, brain & (scan.data > 0), looks.contrast), 1)
        scan = scan.holding(redrawn / redrawn[brain].mean())
    marked = read_lesion(lesion, scan, brain, 0.25) if lesion else None
    subject = roughly_placed(
        scan, with_skull(scan, brain) if skull else brain, np.array(pose) if pose else np.eye(4), marked
    )
    upright = abs(subject.image.affine[2, 2]) > _AXIAL * subject.image.spacing[2]
    require(upright or not subject.image.is_slice, "a single slice must be axial, as ITK's 2D fields are")
    return subject


def _placed(rough: Subject, template: Volume) -> Subject:
    require(
        rough.image.is_slice == template.is_slice, "one of the scan and the template is a single slice, the other not"
    )
    return place(template, rough.image, rough.affine, rough.weight)


def placed_subject(inputs: Any, template: Volume) -> Subject:
    """The brain of a `BrainInputSpec`, aligned affinely to ``template``."""
    return _placed(read_subject(inputs.in_file, inputs.mask_file, inputs.pose, inputs.lesion_file), template)


def registration_on(device: str, template: Volume, settings: RegistrationSettings) -> Registration:
    return Registration(template.holding(device_module(device).asarray(template.data)), settings)


class RegisterInputSpec(BrainInputSpec):
    model_file = needed_file("the template's model.json")
    by_tissues_of = traits.Enum(*CONTRASTS, desc="the scan's contrast, if it is to be matched by its tissues")


class _RegisterInputSpec(RegisterInputSpec):
    method = traits.Enum("optimize", "predict", "refine", usedefault=True)
    deformation_only = traits.Bool(False, usedefault=True, desc="write only the deformation and the momentum")


class _RegisterOutputSpec(MapOutputSpec):
    momentum_file = File(desc="the initial momentum")
    shooting = traits.Dict(desc="all that is needed to shoot the momentum again")


class Register(Step):
    """Align a scan to the template affinely, then by a predicted or optimised LDDMM geodesic."""

    input_spec, output_spec = _RegisterInputSpec, _RegisterOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, model = self.inputs, TemplateModel.load(self.inputs.model_file)
        require(inputs.method == "optimize" or model.has_predictor, f"{inputs.model_file}: has no predictor")
        is_own, looks = model.space.name == SUBJECT_SPACE, looks_for(inputs, model)
        rough = read_subject(inputs.in_file, inputs.mask_file, inputs.pose, inputs.lesion_file, looks, is_own)
        matched = _placed(without_outline(rough) if is_own else rough, model.template)
        subject = replace(rough, affine=matched.affine)
        check_placement(model.template, subject, model.contrast)
        registration = registration_on(inputs.device, model.template, model.settings("registration"))
        space, settings = registration.space, registration.settings
        cascade = Cascade(space, model.settings("prediction"), model.stages(space.xp)) if model.has_predictor else None
        found = find_momentum(registration, cascade, matched, inputs.method)
        mapped = map_subject(space, subject, found)
        momentum = space.momentum_grid.holding(found[0] if space.scalar else found)
        files = {} if inputs.deformation_only else write_map(folder, model, mapped, subject.affine, inputs.in_file)
        if is_own and looks and files:
            del files["measures"]["mapped_brain_ml"]
            files["warnings"] = ["its subject's sessions share no contrast, so no change of brain volume is given"]
        return files | {
            "deformation_file": write_field(folder / "deformation.nii", mapped.field),
            "affine": subject.affine.tolist(),
            "momentum_file": write(folder / "momentum.nii", momentum),
            "shooting": {
                "MomentumKind": settings.momentum,
                "KernelLength": settings.kernel_mm,
                "KernelOrder": settings.kernel_order,
                "KernelWideShare": settings.wide_share,
                "VelocityGridShape": list(space.grid.shape),
                "TimeSteps": settings.time_steps,
                "Affine": subject.affine.tolist(),
            },
        }


class _ProjectPriorsInputSpec(StepInputSpec):
    model_file = needed_file("the template's model.json")
    to_subject = needed_file("from Register")
    reference_file = needed_file("a scan of the same session")
    matrix = matrix_trait("from the reference's RAS mm to the registered scan's, if they differ")


class _ProjectPriorsOutputSpec(StepOutputSpec):
    out_file = File(desc="GM, WM and CSF on the reference's grid")


class ProjectPriors(Step):
    """Bring the study's mean tissue maps from template space onto a scan."""

    input_spec, output_spec = _ProjectPriorsInputSpec, _ProjectPriorsOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        model = TemplateModel.load(self.inputs.model_file)
        reference = read(self.inputs.reference_file)
        to_scan = Transform(model.space.name, model.contrast, (read_field(self.inputs.to_subject),))
        to_reference = Transform(model.contrast, "reference", (np.array(self.inputs.matrix or np.eye(4)),))
        points = transform_points(np.linalg.inv(model.template.affine), to_scan.then(to_reference).origins(reference))
        points[2] *= not reference.is_slice
        priors = reference.holding(model.template.holding(model.tissues).at(points))
        return {"out_file": write(folder / "priors.nii", priors, self.inputs.reference_file)}
