"""What every step has in common: threads, devices, settings, and how it fails."""

import sys
from pathlib import Path
from typing import Any

from nipype.interfaces.base import BaseInterfaceInputSpec, File, InputMultiObject, SimpleInterface, TraitedSpec, traits

from ..pipeline.backend import cpu_threads
from ..pipeline.errors import InputError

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
    device = traits.Enum("cpu", "cuda", usedefault=True, desc="where to compute")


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

    def _run_interface(self, runtime: Any) -> Any:
        folder = Path(runtime.cwd).absolute()
        try:
            with cpu_threads(self.inputs.num_threads):
                outputs = self._compute(folder)
        except (InputError, OSError, MemoryError) as error:
            (folder / CAUSE_FILE).write_text(self._labelled(str(error) or type(error).__name__), encoding="utf-8")
            raise
        outputs["warnings"] = [self._labelled(warning) for warning in outputs.get("warnings", ())]
        outputs["scores"] = [(self.inputs.context or {}) | row for row in outputs.get("scores", ())]
        self._results = {name: str(value) if isinstance(value, Path) else value for name, value in outputs.items()}
        return runtime
