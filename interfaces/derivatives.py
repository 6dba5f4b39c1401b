"""Moving finished files into the output folder."""

import shutil
from pathlib import Path
from typing import Any

from isal import igzip
from nipype.interfaces.base import File, traits

from .base import Step, StepInputSpec, StepOutputSpec, needed_file
from .files import atomic, write_json
from .models import Model


def publish_file(source: Path, path: Path, sidecar: dict[str, Any]) -> None:
    """The sidecar goes first, so that no image is ever seen without one. Equal content gives equal bytes."""
    if sidecar:
        write_json(path.with_name(path.name.partition(".")[0] + ".json"), sidecar)
    with atomic(path) as partial, partial.open("wb") as out, source.open("rb") as file:
        if path.suffix == ".gz":
            with igzip.GzipFile("", "wb", compresslevel=1, fileobj=out, mtime=0) as packed:
                shutil.copyfileobj(file, packed, 2**20)
        else:
            shutil.copyfileobj(file, out)


class _PublishInputSpec(StepInputSpec):
    in_file = File(exists=True, desc="where it is undefined, nothing is written")
    out_file = traits.Str(mandatory=True, hash_files=False, desc="the full path; .gz compresses")
    sidecar = traits.Dict(desc="metadata known in advance")
    measured = traits.Dict(desc="metadata from an earlier step")
    stripped = traits.Bool(desc="the sidecar's SkullStripped")


class _PublishOutputSpec(StepOutputSpec):
    published = traits.Str(desc="the path written")


class Publish(Step):
    """Write one derivative and its sidecar, each whole or not at all."""

    input_spec = _PublishInputSpec
    output_spec = _PublishOutputSpec
    _always_run = True

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs = self.inputs
        if not inputs.in_file:
            return {}
        sidecar = (inputs.sidecar or {}) | (inputs.measured or {})
        if isinstance(inputs.stripped, bool):
            sidecar["SkullStripped"] = inputs.stripped
        publish_file(Path(inputs.in_file), Path(inputs.out_file), sidecar)
        return {"published": inputs.out_file}


class _PublishModelInputSpec(StepInputSpec):
    model_file = needed_file("a trained model's model.json")
    out_dir = traits.Str(mandatory=True, hash_files=False, desc="the model's own folder")


class PublishModel(Step):
    """Copy a model into ``models``, replacing in one step whatever had its name."""

    input_spec = _PublishModelInputSpec
    output_spec = _PublishOutputSpec
    _always_run = True

    def _compute(self, folder: Path) -> dict[str, Any]:
        return {"published": Model.load(self.inputs.model_file).save(Path(self.inputs.out_dir))}
