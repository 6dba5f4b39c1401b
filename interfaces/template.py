"""Building a study template in rounds, and training the predictor of deformations on it."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, traits

from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import InputError, require
from ..pipeline.lddmm.placement import check_placement
from ..pipeline.lddmm.rounds import Average, Contribution, affine_contribution, contribution
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.lddmm.space import Space
from ..pipeline.lddmm.subject import Subject
from ..pipeline.lddmm.template import brain_of, first_template, natural_spacing
from ..pipeline.scdl.cascade import Cascade
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.volume import Volume
from .anatomy import tissues_of
from .base import (
    ComputeInputSpec,
    ModelOutputSpec,
    Step,
    StepInputSpec,
    StepOutputSpec,
    TrainingInputSpec,
    needed_file,
    report_progress,
    settings_trait,
)
from .files import load_arrays, save_arrays
from .images import read, write
from .models import TemplateModel
from .registration import BrainInputSpec, placed_subject, read_subject, registration_on

FEWEST_SUBJECTS = 2


class _CohortInputSpec(StepInputSpec):
    in_files = InputMultiObject(File(exists=True), mandatory=True, desc="corrected scans of one contrast")
    mask_files = InputMultiObject(File(exists=True), mandatory=True, desc="their brain masks")
    poses = traits.List(mandatory=True, desc="each one's pose, from LocateBrain")
    settings = settings_trait(RegistrationSettings)


class _TemplateOutputSpec(StepOutputSpec):
    template_file = File(desc="the template so far")


class StartTemplate(Step):
    """Average the brains, upright and centred, on a grid at the study's resolution."""

    input_spec, output_spec = _CohortInputSpec, _TemplateOutputSpec

    def _subjects(self) -> Iterator[Subject]:
        """Without lesion masks: the mean is too rough to show a lesion, and `MatchTemplate` reports a bad mask."""
        return map(read_subject, self.inputs.in_files, self.inputs.mask_files, self.inputs.poses, strict=True)

    def _compute(self, folder: Path) -> dict[str, Any]:
        grids = [subject.image.holding(np.broadcast_to(0, subject.image.shape)) for subject in self._subjects()]
        require(len({grid.is_slice for grid in grids}) == 1, "a template cannot mix single slices and volumes")
        spacing = self.inputs.settings.template_mm or natural_spacing(grids)
        template = first_template(self._subjects(), spacing, grids[0].is_slice)
        return {"template_file": write(folder / "template.nii", template)}


class _MatchTemplateInputSpec(BrainInputSpec):
    template_file = needed_file("the template so far")
    settings = settings_trait(RegistrationSettings)
    deformable = traits.Bool(True, usedefault=True, desc="go on past the affine")
    contrast = traits.Enum(*CONTRASTS, desc="if given, also carry the scan's tissues into template space")


class _MatchTemplateOutputSpec(StepOutputSpec):
    match_file = File(desc="the affine, momentum and warped brain; or why the subject could not be matched")


class MatchTemplate(Step):
    """One subject's part in a round. A failure is handed on, so that the template goes on without it."""

    input_spec, output_spec = _MatchTemplateInputSpec, _MatchTemplateOutputSpec

    def _match(self) -> dict[str, np.ndarray]:
        inputs, template = self.inputs, read(self.inputs.template_file)
        subject = placed_subject(inputs, template)
        registration = registration_on(inputs.device, template, inputs.settings)
        if not inputs.deformable:
            return affine_contribution(registration.space, subject)
        check_placement(template, subject, inputs.contrast or None)
        if not inputs.contrast:
            return contribution(registration, subject)
        known = subject.image.data > 0 if subject.weight is None else subject.image.data * subject.weight.data > 0
        tissues = subject.image.holding(tissues_of(subject.image, known, inputs.contrast))
        return contribution(registration, subject, tissues=tissues)

    def _compute(self, folder: Path) -> dict[str, Any]:
        match: dict[str, Any]
        try:
            match = self._match()
        except InputError as error:
            match = {"failure": self._labelled(str(error))}
        return {"match_file": save_arrays(folder / "match.npz", match)}


class _MatchesInputSpec(ComputeInputSpec):
    template_file = needed_file("the template that was matched")
    match_files = InputMultiObject(File(exists=True), mandatory=True, desc="from MatchTemplate")
    settings = settings_trait(RegistrationSettings)


class _Matches:
    """One round's files. ``affines`` is by the index of each success."""

    def __init__(self, paths: list[str]) -> None:
        self.affines: dict[int, np.ndarray] = {}
        self.failures: list[str] = []
        self.average = Average(self._successes(paths))
        require(len(self.affines) >= FEWEST_SUBJECTS, "; ".join(["too few subjects for a template", *self.failures]))

    def _successes(self, paths: list[str]) -> Iterator[Contribution]:
        for index, match in enumerate(map(load_arrays, paths)):
            if "failure" in match:
                self.failures.append(f"{match['failure']}; it was left out of the template")
            else:
                self.affines[index] = match["affine"]
                yield match


class UpdateTemplate(Step):
    """Average the matched subjects, and move the average to their mean shape and size."""

    input_spec, output_spec = _MatchesInputSpec, _TemplateOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        template = read(self.inputs.template_file)
        matches = _Matches(self.inputs.match_files)
        updated = matches.average.next_template(Space(template, self.inputs.settings))
        report_progress(f"{self.inputs.label or 'template'}: averaged {len(matches.affines)} subjects")
        return {"template_file": write(folder / "template.nii", updated)}


class _TrainPredictorInputSpec(_MatchesInputSpec, _CohortInputSpec, TrainingInputSpec):
    contrast = traits.Enum(*CONTRASTS, mandatory=True)
    lesion_files = traits.List(traits.Union(None, File(exists=True)), desc="each one's lesion mask, or None")
    prediction = settings_trait(PredictionSettings)


class TrainPredictor(Step):
    """Learn the SCDL cascade from the last round's momenta, and store it with the template."""

    input_spec, output_spec = _TrainPredictorInputSpec, ModelOutputSpec

    def _subject(self, index: int, affine: np.ndarray) -> Subject:
        inputs = self.inputs
        lesion = inputs.lesion_files[index] if inputs.lesion_files else None
        return replace(read_subject(inputs.in_files[index], inputs.mask_files[index], None, lesion), affine=affine)

    def _stages(self, space: Space, matches: _Matches, rng: np.random.Generator) -> dict[str, Any]:
        chosen = rng.permutation(list(matches.affines))[
            : self.inputs.prediction.cases_for(space.template.data.size)
        ].tolist()
        subjects = [partial(self._subject, index, matches.affines[index]) for index in chosen]
        momenta = [load_arrays(self.inputs.match_files[index])["momentum"] for index in chosen]
        cascade = Cascade(space, self.inputs.prediction)
        cascade.learn(subjects, momenta, rng, progress=report_progress)
        return TemplateModel.stage_arrays(cascade.stages)

    def _residual_bias(self, template: Volume, matches: _Matches) -> float:
        """How far, in mm, the mean momentum still moves the brain."""
        field = Space(template, self.inputs.settings).displacement(matches.average.momentum)
        return float(np.linalg.norm(field.data, axis=0)[brain_of(template)].mean())

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        template = read(self.inputs.template_file)
        matches = _Matches(self.inputs.match_files)
        rng = np.random.default_rng(inputs.seed)
        count = len(matches.affines)
        warnings = matches.failures
        arrays = {"template": template.data, "affine": template.affine, "tissues": matches.average.image("tissues")}
        learnable = count >= inputs.prediction.fewest_subjects
        if learnable:
            arrays |= self._stages(registration_on(inputs.device, template, inputs.settings).space, matches, rng)
        else:
            needed = inputs.prediction.fewest_subjects
            warnings.append(
                f"{count} subjects are too few to learn deformations from ({needed} are needed); they will be optimised"
            )

        for path in inputs.reference_files or ():
            arrays |= load_arrays(path)
        settings = inputs.settings.at_voxel(float(template.spacing[0]))
        about = {
            "kind": "template",
            "contrast": inputs.contrast,
            "voxel_mm": round(float(template.spacing[0]), 4),
            "scans": count,
            "stages": len(inputs.prediction.schedule()) if learnable else 0,
            "mean_momentum_mm": self._residual_bias(template, matches),
            "settings": {"registration": asdict(settings), "prediction": asdict(inputs.prediction)},
            "seed": inputs.seed,
            "subjects": {},
        }
        return {
            "model_file": TemplateModel(about | (inputs.provenance or {}), arrays).save(folder / "model"),
            "warnings": warnings,
        }
