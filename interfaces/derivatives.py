"""Bringing finished files into the output folder."""

import os
import shutil
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

from isal import igzip
from nipype.interfaces.base import File, traits

from .base import ModelOutputSpec, Step, StepInputSpec, StepOutputSpec, needed_file
from .files import file_digest, hidden_beside, json_text, sidecar_of
from .models import Model


def pack(file: BinaryIO, out: BinaryIO, name: Path) -> None:
    """Copy, and compress if ``name`` ends in .gz. No time or name goes into the header."""
    if name.suffix == ".gz":
        with igzip.GzipFile("", "wb", compresslevel=1, fileobj=out, mtime=0) as packed:
            shutil.copyfileobj(file, packed, 2**20)
    else:
        shutil.copyfileobj(file, out)


def _stage(file: BinaryIO, path: Path) -> dict[str, str]:
    staged = hidden_beside(path)
    with staged.open("wb") as out:
        pack(file, out, path)
        out.flush()
        os.fsync(out.fileno())
    return {"path": str(path), "staged": str(staged), "digest": file_digest(staged)}


class _PublishInputSpec(StepInputSpec):
    in_file = File(exists=True, desc="where it is undefined, nothing is written")
    out_file = traits.Str(mandatory=True, hash_files=False, desc="the full path; .gz compresses")
    sidecar = traits.Dict(desc="metadata known in advance")
    measured = traits.Dict(desc="metadata from an earlier step")
    stripped = traits.Bool(desc="the sidecar's SkullStripped")


class _PublishOutputSpec(StepOutputSpec):
    staged = traits.List(traits.Dict, desc="for each file: its path, the hidden one that it waits under, its digest")


class Publish(Step):
    """Write one derivative and its sidecar beside their places. The run moves them in once they are on record."""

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
        path = Path(inputs.out_file)
        staged = [_stage(BytesIO(json_text(sidecar).encode()), sidecar_of(path))] if sidecar else []
        with Path(inputs.in_file).open("rb") as file:
            return {"staged": [*staged, _stage(file, path)]}


class _PublishModelInputSpec(StepInputSpec):
    model_file = needed_file("a trained model's model.json")
    out_dir = traits.Str(mandatory=True, hash_files=False, desc="the model's own folder")


class PublishModel(Step):
    """Copy a model into ``models``, replacing in one step whatever had its name."""

    input_spec = _PublishModelInputSpec
    output_spec = ModelOutputSpec
    _always_run = True

    def _compute(self, folder: Path) -> dict[str, Any]:
        return {"model_file": Model.load(self.inputs.model_file).save(Path(self.inputs.out_dir))}
