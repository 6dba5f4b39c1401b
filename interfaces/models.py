"""Stored models: a folder with ``model.json`` and one file of arrays, both versioned and free of pickle."""

import hashlib
import zipfile
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..pipeline.errors import InputError, require
from ..pipeline.lddmm.settings import PLAIN, RegistrationSettings
from ..pipeline.novelty import Reference
from ..pipeline.scdl.cascade import Stage
from ..pipeline.scdl.coupled import Dictionaries
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.settings import SynthesisSettings
from ..pipeline.volume import Volume
from .files import atomic, digest, read_json, write_json

FORMAT_VERSION = 2
MODEL_FILE = "model.json"
TEMPLATE_NAME = "template"

_SETTINGS = {"synthesis": SynthesisSettings, "registration": RegistrationSettings, "prediction": PredictionSettings}
_IMPLIED_IN_FORMAT_1: dict[str, dict[str, Any]] = {"registration": asdict(PLAIN), "prediction": {"coarse_stages": ()}}


def save_arrays(path: Path, arrays: dict[str, Any]) -> Path:
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    return path


def load_arrays(path: Path | str) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The same arrays, named ``prefix/name``."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


@dataclass(frozen=True)
class Model:
    """``about`` is what ``model.json`` says; ``docs/outputs.md`` gives the format."""

    about: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(repr=False)
    path: Path | None = None

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Open a model's ``model.json``, and check that its arrays are whole."""
        path, about = Path(path), read_json(Path(path))
        written = about.get("format_version")
        require(isinstance(written, int), f"{path}: is not a sparsebrain model")
        require(
            about["format_version"] <= FORMAT_VERSION,
            f"{path}: has model format {written}, but this release reads up to {FORMAT_VERSION}; upgrade sparsebrain",
        )
        try:
            model = cls(about, load_arrays(path.with_name(f"arrays-{about['hash']}.npz")), path)
            require(model.hash == about["hash"], "its content does not match its hash")
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: the model is damaged: {error}") from error
        return model

    def save(self, folder: Path) -> Path:
        """The arrays are named by the hash and ``model.json`` is written last, so a folder is never half replaced."""
        arrays = save_arrays(folder / f"arrays-{self.hash}.npz", self.arrays)
        stamp = {"format_version": FORMAT_VERSION, "hash": self.hash, "software": version("sparsebrain")}
        write_json(folder / MODEL_FILE, stamp | self.about)
        for other in set(folder.glob("arrays-*.npz")) - {arrays}:
            other.unlink()
        return folder / MODEL_FILE

    @cached_property
    def hash(self) -> str:
        """Of everything that decides the model's results."""
        arrays = {name: hashlib.sha256(np.asarray(a).tobytes()).hexdigest() for name, a in self.arrays.items()}
        return digest(arrays, {k: v for k, v in self.about.items() if k not in ("format_version", "hash", "software")})

    def part(self, prefix: str) -> dict[str, np.ndarray]:
        """The arrays stored `under` a prefix."""
        return {n.removeprefix(f"{prefix}/"): a for n, a in self.arrays.items() if n.startswith(f"{prefix}/")}

    def settings(self, section: str) -> Any:
        values = self.about["settings"][section]
        if self.about.get("format_version") == 1:
            values = _IMPLIED_IN_FORMAT_1.get(section, {}) | values
        return _SETTINGS[section](**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items()})

    def reference(self, contrast: str) -> Reference:
        """What the training scans of ``contrast`` were like."""
        part = self.part(f"reference/{contrast}")
        require(part, f"{self.path}: was trained with no reference for {contrast}")
        return Reference(part["atoms"], float(part["usual"]), float(part["spread"]))

    def split_of(self, subject: str) -> str:
        """``training``, ``validation``, or ``test`` for a subject that the model never saw."""
        return next((split for split, subjects in self.about["subjects"].items() if subject in subjects), "test")

    @property
    def template(self) -> Volume:
        return Volume(self.arrays["template"], self.arrays["affine"])

    def stages(self, xp: Any = np) -> list[Stage]:
        """The predictor's cascade, on the device of ``xp``."""
        stages = []
        for index in range(self.about["stages"]):
            part = self.part(f"stage/{index}")
            matrices = (xp.asarray(part[name]) for name in ("appearance", "momentum", "mapping"))
            dictionaries = Dictionaries(next(matrices), next(matrices), next(matrices), float(part["sparsity"]))
            halvings = int(part.get("halvings", 0))  # Format 1 has only the finest level.
            stages.append(Stage(dictionaries, float(part["input_scale"]), float(part["gain"]), halvings))
        return stages


def load_models(folder: Path) -> list[Model]:
    """Every model in a ``models`` folder."""
    return [Model.load(path) for path in sorted(folder.glob(f"[!.]*/{MODEL_FILE}"))]
