"""Training a synthesis model on prepared sessions, and applying it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import Directory, File, InputMultiObject, traits

from ..pipeline.anatomy.regions import BRAIN, HEAD
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..pipeline.lookup import lookup_table
from ..pipeline.transcscn.settings import SynthesisSettings
from ..pipeline.transcscn.slicing import Example, slice_stack, to_stack
from ..pipeline.transcscn.training import Run, train
from ..pipeline.transcscn.unpaired import Cohort, train_unpaired
from ..pipeline.volume import Volume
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
from .checkpoints import FolderStore, mapped
from .images import read, read_mask, write
from .models import SynthesisModel, load_arrays, under

_TABLE_SAMPLES = 400_000


class _AlignedInputSpec(StepInputSpec):
    in_files = InputMultiObject(File(exists=True), mandatory=True, desc="corrected scans on the first one's grid")
    region_file = needed_file("the first one's head and brain, from ExtractBrain")
    coverage_files = InputMultiObject(File(exists=True), desc="from Coregister")


def _aligned(inputs: Any, whole_head: bool) -> tuple[list[Volume], list[float], Volume]:
    """The images with mean 1 in the brain, those means, and the region that all of them cover."""
    region = read(inputs.region_file)
    labels = region.data * (region.data >= (HEAD if whole_head else BRAIN))
    for path in inputs.coverage_files or ():
        labels *= read_mask(path)
    images = [read(path) for path in inputs.in_files]
    brain = labels == BRAIN
    for path, image in zip(inputs.in_files, images, strict=True):
        require(image.same_grid(region), f"{path}: is not on the grid of {inputs.region_file}")
        require(image.data[brain].any(), "the scans have no brain in common")
    means = [float(image.data[brain].mean(dtype=float)) for image in images]
    return ([i.holding(i.data / mean) for i, mean in zip(images, means, strict=True)], means, region.holding(labels))


class _SliceSessionInputSpec(_AlignedInputSpec):
    pixel_mm = traits.Float(mandatory=True, desc="the model's in-plane resolution")
    whole_head = traits.Bool(False, usedefault=True, desc="keep the head, not only the brain")
    role = traits.Enum("pairs", "sources", "targets", usedefault=True, desc="what the scans give; a target comes last")
    split = traits.Enum("training", "validation", usedefault=True)


class _SliceSessionOutputSpec(StepOutputSpec):
    stack = traits.Dict(desc="the file of slices and what it holds, for TrainSynthesis")


class SliceSession(Step):
    """Normalise a session's aligned scans, and cut them into axial slices at the model's resolution."""

    input_spec, output_spec = _SliceSessionInputSpec, _SliceSessionOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        images, means, region = _aligned(self.inputs, self.inputs.whole_head)
        sliced = slice_stack(images, region, self.inputs.pixel_mm)
        path = folder / "stack.npy"
        np.save(path, to_stack(sliced.data))
        facts = {name: getattr(self.inputs, name) for name in ("pixel_mm", "whole_head", "role", "split")}
        return {"stack": {"file": str(path), "affine": sliced.affine.tolist(), "means": means, **facts}}


class _TrainSynthesisInputSpec(TrainingInputSpec):
    stacks = traits.List(traits.Dict, mandatory=True, desc="from SliceSession")
    sources = traits.List(traits.Enum(*CONTRASTS), minlen=1, mandatory=True)
    target = traits.Enum(*CONTRASTS, mandatory=True)
    settings = settings_trait(SynthesisSettings)
    checkpoint_dir = Directory(nohash=True, desc="a folder for this training alone, from which it resumes")


def _paired_table(pairs: list[Example]) -> np.ndarray:
    """The baseline: the mean target at each intensity of the first source."""
    samples = []
    for pair in pairs:
        stack = pair.load()
        voxels = stack[stack[..., -1] == BRAIN]
        samples.append(voxels[:: max(1, len(voxels) * len(pairs) // _TABLE_SAMPLES), [0, -2]])
    return lookup_table(*np.concatenate(samples).T)


class TrainSynthesis(Step):
    """Train a TransCSCN model, on pairs alone or with sessions that give only one side."""

    input_spec, output_spec = _TrainSynthesisInputSpec, ModelOutputSpec

    def _cohort(self, split: str) -> Cohort:
        roles: dict[str, list[Example]] = {}
        for stack in self.inputs.stacks:
            if stack["split"] == split:
                roles.setdefault(stack["role"], []).append(Example(mapped(stack["file"]), np.array(stack["affine"])))
        return Cohort(**roles)

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        training = self._cohort("training")
        validation = self._cohort("validation")
        require(training.pairs or (training.sources and training.targets), "no sources or no targets to learn from")
        store = FolderStore(Path(inputs.checkpoint_dir or folder / "checkpoints"))
        run = Run(inputs.seed, inputs.device, store, lambda message: report_progress(self._labelled(message)))
        if training.sources or training.targets:
            trained = train_unpaired(training, validation, [*inputs.sources, inputs.target], inputs.settings, run)
        else:
            trained = train(training.pairs, validation.pairs, len(inputs.sources), inputs.settings, run)

        arrays = under("network", trained.weights) | {"curve": trained.curve}
        for path in inputs.reference_files or ():
            arrays |= load_arrays(path)
        if training.pairs:
            arrays["lookup_table"] = _paired_table(list(training.pairs))
        about = {
            "kind": "synthesis",
            "sources": list(inputs.sources),
            "target": inputs.target,
            "pixel_mm": inputs.stacks[0]["pixel_mm"],
            "whole_head": inputs.stacks[0]["whole_head"],
            "single_slices": len(mapped(inputs.stacks[0]["file"])()) == 1,
            "target_mean": float(np.median([s["means"][-1] for s in inputs.stacks if s["role"] != "sources"])),
            "sessions": {role: len(examples) for role, examples in vars(training).items()},
            "settings": {"synthesis": asdict(inputs.settings)},
            "seed": inputs.seed,
            "subjects": {},
        }
        return {"model_file": SynthesisModel(about | (inputs.provenance or {}), arrays).save(folder / "model")}


class _SynthesizeInputSpec(_AlignedInputSpec, ComputeInputSpec):
    model_file = needed_file("a synthesis model's model.json")
    stripped = InputMultiObject(traits.Bool, desc="for each source, whether it came without skull")
    baseline = traits.Bool(False, usedefault=True, desc="also apply the model's intensity look-up table")


class _SynthesizeOutputSpec(StepOutputSpec):
    out_file = File(desc="the synthetic image, in the training targets' typical units")
    lookup_file = File(desc="the baseline; only a model trained on pairs has one")
    stripped = traits.Bool(desc="whether the image covers only the brain")


class Synthesize(Step):
    """Make the target contrast from ``in_files``, given in the order of the model's sources."""

    input_spec, output_spec = _SynthesizeInputSpec, _SynthesizeOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        model = SynthesisModel.load(self.inputs.model_file)
        like = self.inputs.in_files[0]
        sources = model.task.sources
        require(len(self.inputs.in_files) == len(sources), f"the model needs {' and '.join(sources)}")
        images, _, region = _aligned(self.inputs, model.whole_head and not any(self.inputs.stripped or ()))
        made = model.synthesize(images, region.data, self.inputs.device)
        outputs: dict[str, Any] = {
            "out_file": write(folder / "synthetic.nii", made, like),
            "stripped": not (region.data == HEAD).any(),
            "warnings": [],
        }
        if not model.is_paired:
            outputs["warnings"].append("its accuracy is unverified: the model was trained with no paired scans")
        if region.is_slice != model.single_slices:
            outputs["warnings"].append("one of the scan and the model's training data is a single slice, the other not")
        if self.inputs.baseline and model.has_baseline:
            table, brain = np.zeros_like(made.data), region.data == BRAIN
            table[brain] = model.baseline(images[0].data[brain])
            outputs["lookup_file"] = write(folder / "lookup.nii", made.holding(table), like)
        return outputs
