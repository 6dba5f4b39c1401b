"""What every step has in common: threads, devices, settings, and how it fails."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from nipype.interfaces.base import BaseInterfaceInputSpec, File, InputMultiObject, SimpleInterface, TraitedSpec, traits

from ..pipeline.backend import cpu_threads
from ..pipeline.errors import InputError, require
from .devices import find_gpus, gpu_memory, holds_large_image

CAUSE_FILE = "cause.txt"
"""Left in a failed step's folder, so that its cause reaches the user under any Nipype plugin."""


def needed_file(desc: str) -> File:
    return File(exists=True, mandatory=True, desc=desc)


def matrix_trait(desc: str, **options: Any) -> traits.List:
    return traits.List(traits.List(traits.Float), desc=desc, **options)


def settings_trait(kind: type) -> traits.Instance:
    return traits.Instance(kind, (), usedefault=True, desc=f"a {kind.__name__}")


def report_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class StepInputSpec(BaseInterfaceInputSpec):
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="CPU cores; no result depends on them")
    fingerprint = traits.Str(desc="any text; when it changes, a cached result is not reused")
    label = traits.Str(hash_files=False, desc="names the input in warnings and errors")
    context = traits.Dict(desc="columns added to each row of scores")


class ComputeInputSpec(StepInputSpec):
    device = traits.Enum("cpu", "cuda", "auto", usedefault=True, desc="auto takes a GPU for large work, if one works")
    use_gpu = traits.Bool(False, usedefault=True, nohash=True, desc="tells Nipype's plugins; it follows device")

    def _device_changed(self, device: str) -> None:
        self.use_gpu = device == "cuda"


class TrainingInputSpec(ComputeInputSpec):
    seed = traits.Int(0, usedefault=True)
    reference_files = InputMultiObject(File(exists=True), desc="from LearnReference, one for each contrast")
    provenance = traits.Dict(desc="added to model.json")


class StepOutputSpec(TraitedSpec):
    warnings = traits.List(traits.Str, desc="what a user should look at")
    scores = traits.List(traits.Dict, desc="rows for the table of metrics")


class ModelOutputSpec(StepOutputSpec):
    model_file = File(desc="the model's model.json")


class Step(SimpleInterface):
    """An interface whose ``_compute`` writes into a folder and returns its outputs."""

    def _compute(self, folder: Path) -> dict[str, Any]:
        raise NotImplementedError

    def _labelled(self, message: str) -> str:
        label = self.inputs.label
        return f"{label}: {message}" if label and label not in message else message

    @classmethod
    def wants_gpu(cls, inputs: Any) -> bool:
        """Whether the step takes a GPU, on a machine that has one. Training always counts as large work."""
        device = getattr(inputs, "device", "cpu")
        if device != "auto":
            return device == "cuda"
        return issubclass(cls.input_spec, TrainingInputSpec) or holds_large_image(list(inputs.trait_get().values()))

    def _chosen_device(self) -> str:
        if not self.wants_gpu(self.inputs):
            return "cpu"
        if obstacle := find_gpus().obstacle:
            require(self.inputs.device == "auto", f"--device cuda: {obstacle}")
            report_progress(self._labelled(f"computing on the CPU ({obstacle})"))
            return "cpu"
        return "cuda"

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        """While the step computes, its ``device`` is the one that this machine gives it, never ``auto``."""
        if not isinstance(self.inputs, ComputeInputSpec):
            yield
            return
        asked = self.inputs.device
        self.inputs.device = self._chosen_device()
        try:
            with gpu_memory() if self.inputs.device == "cuda" else nullcontext():
                yield
        finally:
            self.inputs.device = asked

    def _run_interface(self, runtime: Any) -> Any:
        folder = Path(runtime.cwd).absolute()
        try:
            with cpu_threads(self.inputs.num_threads), self._on_device():
                outputs = self._compute(folder)
        except (InputError, OSError, MemoryError) as error:
            (folder / CAUSE_FILE).write_text(self._labelled(str(error) or type(error).__name__), encoding="utf-8")
            raise
        outputs["warnings"] = [self._labelled(warning) for warning in outputs.get("warnings", ())]
        outputs["scores"] = [(self.inputs.context or {}) | row for row in outputs.get("scores", ())]
        self._results = {name: str(value) if isinstance(value, Path) else value for name, value in outputs.items()}
        return runtime
