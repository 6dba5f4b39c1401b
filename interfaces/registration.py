"""Mapping one scan to a study template."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, traits

from ..pipeline.backend import device_module, to_numpy
from ..pipeline.errors import require
from ..pipeline.lddmm.mapping import map_subject
from ..pipeline.lddmm.maps import with_affine
from ..pipeline.lddmm.placement import check_placement
from ..pipeline.lddmm.registration import Match, Registration
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.lddmm.subject import Subject, roughly_placed
from ..pipeline.lddmm.template import brain_of, place
from ..pipeline.scdl.cascade import Cascade
from ..pipeline.transforms import Transform
from ..pipeline.volume import Volume, transform_points
from .base import ComputeInputSpec, Step, StepInputSpec, StepOutputSpec, matrix_trait, needed_file
from .images import read, read_brain, read_field, write, write_field
from .models import TemplateModel

METHODS = ("predict", "refine", "optimize")
_AXIAL = 0.95  # The least cosine between a single slice's normal and the foot-to-head axis.


class BrainInputSpec(ComputeInputSpec):
    in_file = needed_file("a corrected scan")
    mask_file = needed_file("its brain mask")
    pose = matrix_trait("from LocateBrain; by default the scan is taken to be upright")
    lesion_file = traits.Union(None, File(exists=True), desc="a lesion mask on any grid; it pulls on nothing")


def _read_lesion(path: str, image: Volume, brain: np.ndarray) -> np.ndarray:
    marks = read(path)
    marked = np.nan_to_num(marks.data) > 0.5
    lesion = marks.holding(marked.astype(np.float32)).onto(image).data > 0.25
    require(
        lesion[brain].any() or not marked.any(), f"{path}: the lesion lies outside the brain; is it in another space?"
    )
    return lesion


def read_subject(image: str, mask: str, pose: Any, lesion: str | None = None) -> Subject:
    scan, brain = read_brain(image, mask)
    marked = _read_lesion(lesion, scan, brain) if lesion else None
    subject = roughly_placed(scan, brain, np.array(pose) if pose else np.eye(4), marked)
    upright = abs(subject.image.affine[2, 2]) > _AXIAL * subject.image.spacing[2]
    require(upright or not subject.image.is_slice, "a single slice must be axial, as ITK's 2D fields are")
    return subject


def placed_subject(inputs: Any, template: Volume) -> Subject:
    """The brain of a `BrainInputSpec`, aligned affinely to ``template``."""
    rough = read_subject(inputs.in_file, inputs.mask_file, inputs.pose, inputs.lesion_file)
    require(
        rough.image.is_slice == template.is_slice, "one of the scan and the template is a single slice, the other not"
    )
    return place(template, rough.image, rough.affine, rough.weight)


def registration_on(device: str, template: Volume, settings: RegistrationSettings) -> Registration:
    return Registration(template.holding(device_module(device).asarray(template.data)), settings)


def find_momentum(registration: Registration, cascade: Cascade, subject: Subject, method: str) -> np.ndarray:
    """The deformable step, by one of `METHODS`."""
    if method == "optimize":
        return to_numpy(registration(subject))
    momentum = cascade(subject)
    if method == "refine":
        momentum = Match(registration.space, subject).optimise(momentum, registration.settings.refine_iterations)
    return to_numpy(momentum)


class _RegisterInputSpec(BrainInputSpec):
    model_file = needed_file("the template's model.json")
    method = traits.Enum("optimize", "predict", "refine", usedefault=True)


class _RegisterOutputSpec(StepOutputSpec):
    to_template = File(desc="the ITK field that resamples the scan into template space")
    to_subject = File(desc="the ITK field that resamples the template onto the scan's grid")
    warped_file = File(desc="the scan in template space")
    momentum_file = File(desc="the initial momentum")
    jacobian_file = File(desc="the determinant, without the affine part")
    valid_file = File(desc="where in template space the map rests on data")
    shooting = traits.Dict(desc="all that is needed to shoot the momentum again")
    measures = traits.Dict(desc="for ScoreRegistration")


class Register(Step):
    """Align a scan to the template affinely, then by a predicted or optimised LDDMM geodesic."""

    input_spec, output_spec = _RegisterInputSpec, _RegisterOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, model = self.inputs, TemplateModel.load(self.inputs.model_file)
        require(inputs.method == "optimize" or model.has_predictor, f"{inputs.model_file}: has no predictor")
        subject = placed_subject(inputs, model.template)
        check_placement(model.template, subject, model.contrast)
        registration = registration_on(inputs.device, model.template, model.settings("registration"))
        space, settings, scan = registration.space, registration.settings, read(inputs.in_file)
        cascade = Cascade(space, model.settings("prediction"), model.stages(space.xp))
        found = find_momentum(registration, cascade, subject, inputs.method)
        mapped = map_subject(space, subject, found)
        fields = with_affine(mapped.field, subject.affine, scan)
        momentum = space.momentum_grid.holding(found[0] if space.scalar else found)
        placement = Transform(model.contrast, "placed", (subject.affine,))
        deformation = Transform("placed", model.space.name, (mapped.field,))
        warped, in_view = placement.then(deformation).resample(scan, model.template)
        valid = mapped.valid & in_view
        return {
            "to_template": write_field(folder / "to_template.nii", fields.to_template),
            "to_subject": write_field(folder / "to_subject.nii", fields.to_subject, inputs.in_file),
            "warped_file": write(folder / "warped.nii", warped),
            "momentum_file": write(folder / "momentum.nii", momentum),
            "jacobian_file": write(folder / "jacobian.nii", mapped.jacobian),
            "valid_file": write(folder / "valid.nii", model.template.holding(valid)),
            "shooting": {
                "MomentumKind": settings.momentum,
                "KernelLength": settings.kernel_mm,
                "KernelOrder": settings.kernel_order,
                "KernelWideShare": settings.wide_share,
                "VelocityGridShape": list(space.grid.shape),
                "TimeSteps": settings.time_steps,
                "Affine": subject.affine.tolist(),
            },
            "measures": mapped.scores | {"inverse_error": fields.round_trip(brain_of(model.template) & valid)},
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
