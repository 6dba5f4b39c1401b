"""Training a synthesis model on prepared sessions, and applying it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from nipype.interfaces.base import Directory, File, InputMultiObject, traits

from ..pipeline.anatomy.regions import BRAIN, HEAD
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..pipeline.looks import FOREIGN, Looks
from ..pipeline.transcscn.settings import SynthesisSettings
from ..pipeline.transcscn.training import Run
from .aligned import AlignedScans, SlicedSession
from .anatomy import read_outline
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
from .checkpoints import FolderStore
from .files import load_arrays, read_json
from .images import read, read_mask, write
from .learning import Course
from .looks import looks_of
from .models import SynthesisModel
from .study import ANY, Task


class _AlignedInputSpec(StepInputSpec):
    in_files = InputMultiObject(File(exists=True), mandatory=True, desc="corrected scans on the first one's grid")
    region_file = needed_file("the first one's head and brain, from ExtractBrain")
    coverage_files = InputMultiObject(File(exists=True), desc="from Coregister")
    contrasts = traits.List(traits.Enum(*CONTRASTS), desc="of in_files; by default those of the task, in its order")
    looks_files = InputMultiObject(File(exists=True), desc="from MeasureLooks; without them, the anatomy model runs")
    outline_file = traits.Union(None, File(exists=True), desc="the first one's; without it, the anatomy model runs")


def _aligned(inputs: Any, contrasts: list[str], whole_head: bool, in_common: bool, with_looks: bool) -> AlignedScans:
    """With ``in_common``, the region is cut to what all the scans cover."""
    require(len(inputs.in_files) == len(contrasts), f"there must be one scan for each of {', '.join(contrasts)}")
    region = read(inputs.region_file)
    labels = region.data * (region.data >= (HEAD if whole_head else BRAIN))
    for path in (in_common and inputs.coverage_files) or ():
        labels *= read_mask(path)
    images, brain = dict(zip(contrasts, map(read, inputs.in_files), strict=True)), labels == BRAIN
    for path, image in zip(inputs.in_files, images.values(), strict=True):
        require(image.same_grid(region), f"{path}: is not on the grid of {inputs.region_file}")
        require(image.data[brain].any(), "the scans have no brain in common")
    looks: dict[str, Looks]
    if inputs.looks_files:
        looks = dict(zip(contrasts, (read_json(Path(path)) for path in inputs.looks_files), strict=True))
    else:
        looks = {c: looks_of(image, brain, c) if with_looks else {} for c, image in images.items()}
    found = read_outline(inputs.outline_file) if inputs.outline_file else None
    return AlignedScans(images, looks, region.holding(labels), outlines={contrasts[0]: found} if found else {})


class _SliceSessionInputSpec(_AlignedInputSpec):
    pixel_mm = traits.Float(mandatory=True, desc="the model's in-plane resolution")
    whole_head = traits.Bool(False, usedefault=True, desc="keep the head, not only the brain")
    role = traits.Enum("pairs", "sources", "targets", usedefault=True, desc="what the scans give; a target comes last")
    split = traits.Enum("training", "validation", usedefault=True)
    session = traits.Str("", usedefault=True, desc="such as sub-01_ses-1, for cross-validation by subject")
    known_looks = traits.Dict(desc="for each contrast, a list of what MeasureLooks found in the study's scans")


class _SliceSessionOutputSpec(StepOutputSpec):
    stack = traits.Dict(desc="the file of slices and what it holds, for TrainSynthesis")


class SliceSession(Step):
    """Cut a session's aligned scans into axial slices at the model's resolution.

    Given their ``contrasts``, it takes their tissues to the standard levels, and adds their sketches. Otherwise it only
    divides by their means.
    """

    input_spec, output_spec = _SliceSessionInputSpec, _SliceSessionOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, named = self.inputs, list(self.inputs.contrasts or ())
        scans = _aligned(
            inputs, named or list(map(str, range(len(inputs.in_files)))), inputs.whole_head, True, bool(named)
        )
        facts = {name: getattr(inputs, name) for name in ("pixel_mm", "whole_head", "role", "split", "session")}
        sketched = named[:-1] if inputs.role == "pairs" else named
        saved = scans.save_slices(folder / "stack.npy", inputs.pixel_mm, inputs.known_looks or {}, sketched)
        return {"stack": saved | facts | {"contrasts": named}}


class _TrainSynthesisInputSpec(TrainingInputSpec):
    stacks = traits.List(traits.Dict, mandatory=True, desc="from SliceSession")
    sources = traits.List(traits.Enum(*CONTRASTS, *ANY), minlen=1, mandatory=True, desc="contrasts, or just any")
    target = traits.Enum(*CONTRASTS, mandatory=True)
    settings = settings_trait(SynthesisSettings)
    start_file = File(exists=True, desc="the model.json of a model of the same target and shape, to adapt")
    try_afresh = traits.Bool(False, usedefault=True, desc="start afresh instead, if a short trial of that does better")
    cross_validate = traits.Bool(False, usedefault=True, desc="also score each subject by a model that never saw it")
    checkpoint_dir = Directory(nohash=True, desc="a folder for this training alone, from which it resumes")


class TrainSynthesis(Step):
    """Train a TransCSCN model, on pairs alone or with sessions that give only one side."""

    input_spec, output_spec = _TrainSynthesisInputSpec, ModelOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        task = Task(tuple(inputs.sources), inputs.target)
        implied = {"pairs": task.contrasts, "sources": task.sources, "targets": [task.target]}
        stacks = [stack | {"contrasts": stack["contrasts"] or list(implied[stack["role"]])} for stack in inputs.stacks]
        store = FolderStore(Path(inputs.checkpoint_dir or folder / "checkpoints"))
        run = Run(inputs.seed, inputs.device, store, lambda message: report_progress(self._labelled(message)))
        start = SynthesisModel.load(inputs.start_file) if inputs.start_file else None
        course = Course(task, [SlicedSession(**stack) for stack in stacks], inputs.settings, run, start)
        model = (course.with_better_start() if inputs.try_afresh else course).model(inputs.cross_validate)

        arrays = dict(model.arrays)
        for path in inputs.reference_files or ():
            arrays |= load_arrays(path)
        model = replace(model, about=model.about | (inputs.provenance or {}), arrays=arrays)
        return {"model_file": model.save(folder / "model")}


class _SynthesizeInputSpec(_AlignedInputSpec, ComputeInputSpec):
    model_file = needed_file("a synthesis model's model.json")
    stripped = InputMultiObject(traits.Bool, desc="for each source, whether it came without skull")
    baseline = traits.Bool(False, usedefault=True, desc="also apply the model's intensity look-up table")


class _SynthesizeOutputSpec(StepOutputSpec):
    out_file = File(desc="the synthetic image, in the training targets' typical units")
    uncertainty_file = File(desc="the half-width of its 90% interval; a model of format 1 gives none")
    lookup_file = File(desc="the baseline; only a model trained on pairs has one")
    stripped = traits.Bool(desc="whether the image covers only the brain")


class Synthesize(Step):
    """Make the target contrast from ``in_files``, say how sure that is, and check that the scans suit the model."""

    input_spec, output_spec = _SynthesizeInputSpec, _SynthesizeOutputSpec

    def _scans(self, model: SynthesisModel) -> AlignedScans:
        inputs, takes_any = self.inputs, model.task.sources == ANY
        contrasts = list(inputs.contrasts or model.sources)
        suits = model.serves(Task(tuple(contrasts), model.task.target)) and len(inputs.in_files) == len(contrasts)
        needed = f"contrasts to name some of {', '.join(model.sources)}" if takes_any else " and ".join(model.sources)
        require(suits, f"the model needs {needed}")
        whole_head = model.whole_head and not any(inputs.stripped or ())
        return _aligned(inputs, contrasts, whole_head, not takes_any, model.is_standardised)

    def _compute(self, folder: Path) -> dict[str, Any]:
        model, like = SynthesisModel.load(self.inputs.model_file), self.inputs.in_files[0]
        scans = self._scans(model)
        made = model.make(scans, self.inputs.device)
        warnings: list[str] = []
        outputs: dict[str, Any] = {
            "out_file": write(folder / "synthetic.nii", made.image, like),
            "stripped": not (scans.region.data == HEAD).any(),
            "warnings": warnings,
        }
        if made.uncertainty:
            outputs["uncertainty_file"] = write(folder / "uncertainty.nii", made.uncertainty, like)
            width, level = (one.data[scans.brain].mean(dtype=float) for one in (made.uncertainty, made.image))
            outputs["scores"] = [{"uncertainty": float(100 * width / level), "foreignness": made.foreignness}]
        if made.foreignness > FOREIGN:
            warnings.append(
                f"its sources look unlike the model's training scans (foreignness {made.foreignness:.1f}), so expect "
                "it to be less accurate; its uncertainty is widened, and train --init-from adapts a model"
            )
        for contrast in (c for c in scans.images if model.is_standardised and not model.about["looks"][c]):
            warnings.append(f"its accuracy is unverified: the model has seen no real {contrast} scan")
        if not model.is_paired:
            warnings.append("its accuracy is unverified: the model was trained with no paired scans")
        if scans.region.is_slice != model.single_slices:
            warnings.append("one of the scan and the model's training data is a single slice, the other not")
        if self.inputs.baseline and (table := model.baseline(scans)):
            outputs["lookup_file"] = write(folder / "lookup.nii", table, like)
        return outputs
