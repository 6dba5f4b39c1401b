"""Any stored model: a folder with ``model.json`` and one file of arrays, both versioned and free of pickle."""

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
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.settings import SynthesisSettings
from .files import digest, load_arrays, read_json, save_arrays, write_json

FORMAT_VERSION = 2
MODEL_FILE = "model.json"

_KINDS: dict[str, type[Model]] = {}
_SETTINGS = {"synthesis": SynthesisSettings, "registration": RegistrationSettings, "prediction": PredictionSettings}
_IMPLIED_IN_FORMAT_1: dict[str, dict[str, Any]] = {"registration": asdict(PLAIN), "prediction": {"coarse_stages": ()}}


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The same arrays, named ``prefix/name``."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


@dataclass(frozen=True)
class Model:
    """``about`` is what ``model.json`` says; ``docs/outputs.md`` gives the format."""

    about: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(repr=False)
    path: Path | None = None

    def __init_subclass__(cls, kind: str) -> None:
        _KINDS[kind] = cls

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Open a stored model, and check that its arrays are whole.

        Parameters
        ----------
        path : path
            The model's ``model.json``.

        Returns
        -------
        SynthesisModel, TemplateModel or AnatomyModel
            Whichever the file holds. Called on one of those classes, it refuses the other kinds.
        """
        path, about = Path(path), read_json(Path(path))
        written = about.get("format_version")
        require(isinstance(written, int), f"{path}: is not a sparsebrain model")
        require(
            about["format_version"] <= FORMAT_VERSION,
            f"{path}: has model format {written}, but this release reads up to {FORMAT_VERSION}; upgrade sparsebrain",
        )
        try:
            model = _KINDS[about["kind"]](about, load_arrays(path.with_name(f"arrays-{about['hash']}.npz")), path)
            require(model.hash == about["hash"], "its content does not match its hash")
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: the model is damaged: {error}") from error
        if not isinstance(model, cls):
            raise InputError(f"{path}: is a {about['kind']} model, which this step cannot use")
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

    def has_reference(self, contrast: str) -> bool:
        return f"reference/{contrast}/atoms" in self.arrays

    def reference(self, contrast: str) -> Reference:
        """What the training scans of ``contrast`` were like."""
        part = self.part(f"reference/{contrast}")
        require(part, f"{self.path}: was trained with no reference for {contrast}")
        return Reference(part["atoms"], float(part["usual"]), float(part["spread"]))

    @property
    def name(self) -> str:
        """Of its folder in ``models``."""
        raise NotImplementedError

    @property
    def subjects(self) -> dict[str, list[str]]:
        """The labels of its ``training`` and ``validation`` subjects."""
        return self.about["subjects"]

    @property
    def training_scans(self) -> dict[str, str]:
        """The digest of each raw scan that it learned from, by its path in the data set. Format 1 kept none."""
        return self.about.get("training_scans", {})

    @property
    def inherited_scans(self) -> list[str]:
        """The digests of the raw scans that the models before it learned from."""
        return self.about.get("inherited_scans", [])
