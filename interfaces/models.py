"""Stored models: a folder with ``model.json`` and one file of arrays, both versioned and free of pickle."""

import hashlib
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..pipeline.anatomy.views import Networks
from ..pipeline.backend import to_numpy
from ..pipeline.errors import InputError, require
from ..pipeline.lddmm.settings import PLAIN, RegistrationSettings
from ..pipeline.lddmm.template import brain_of
from ..pipeline.looks import foreignness, with_looks
from ..pipeline.lookup import look_up
from ..pipeline.novelty import Reference
from ..pipeline.scdl.cascade import Stage
from ..pipeline.scdl.coupled import Dictionaries
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.network import Network
from ..pipeline.transcscn.settings import SynthesisSettings
from ..pipeline.transcscn.synthesizer import Synthesizer, hedged
from ..pipeline.volume import Volume, translation
from .aligned import AlignedScans
from .files import digest, load_arrays, read_json, save_arrays, write_json
from .study import ANY, STUDY_SPACE, Task, TemplateSpace

FORMAT_VERSION = 2
MODEL_FILE = "model.json"
TEMPLATE_NAME, ANATOMY_NAME = "template", "anatomy"

_MATRICES = ("appearance", "momentum", "mapping")
_SETTINGS = {"synthesis": SynthesisSettings, "registration": RegistrationSettings, "prediction": PredictionSettings}
_IMPLIED_IN_FORMAT_1: dict[str, dict[str, Any]] = {"registration": asdict(PLAIN), "prediction": {"coarse_stages": ()}}


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """The same arrays, named ``prefix/name``."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def specialist_name(sources: Collection[str]) -> str:
    return "specialist/" + "+".join(sorted(sources))


@dataclass(frozen=True)
class Model:
    """``about`` is what ``model.json`` says; ``docs/outputs.md`` gives the format."""

    about: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(repr=False)
    path: Path | None = None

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


class Synthesis(NamedTuple):
    """A synthetic image, the half-width of its 90% interval, and its sources' greatest `foreignness`, or NaN."""

    image: Volume
    uncertainty: Volume | None
    foreignness: float


class SynthesisModel(Model):
    """A TransCSCN network for one target, with the resolution and units that it was trained at."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The contrasts that the network has channels for."""
        return tuple(self.about["sources"])

    @property
    def task(self) -> Task:
        return Task(ANY if self.about.get("any_source") else self.sources, self.about["target"])

    def serves(self, task: Task) -> bool:
        is_among = self.task.sources == ANY and task.target == self.task.target and {*task.sources} <= {*self.sources}
        return is_among or task == self.task

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def sessions(self) -> dict[str, int]:
        """How many training sessions gave ``pairs``, lone ``sources`` and lone ``targets``."""
        return self.about["sessions"]

    @property
    def is_paired(self) -> bool:
        return self.sessions["pairs"] > 0

    @property
    def whole_head(self) -> bool:
        return self.about["whole_head"]

    @property
    def single_slices(self) -> bool:
        return self.about["single_slices"]

    @property
    def is_standardised(self) -> bool:
        """Whether it works at the standard levels, as no model of format 1 or of single slices does."""
        return "looks" in self.about

    @property
    def has_uncertainty(self) -> bool:
        return "interval_scale" in self.about

    @property
    def synthesizer(self) -> Synthesizer:
        return Synthesizer(self.part("network"), self.sources, self.settings("synthesis"), self.about["pixel_mm"])

    def synthesizer_for(self, sources: Collection[str]) -> Synthesizer:
        """The specialist for just these sources, if it has one."""
        weights, own = self.part(specialist_name(sources)), tuple(c for c in self.sources if c in sources)
        return replace(self.synthesizer, weights=weights, sources=own) if weights else self.synthesizer

    @property
    def general(self) -> Synthesizer | None:
        """The network that this one was adapted from, which has seen other scanners."""
        about = self.about.get("general")
        if not about:
            return None
        return Synthesizer(self.part("general"), tuple(about["sources"]), self.settings("synthesis"), about["pixel_mm"])

    def foreignness(self, scans: AlignedScans) -> float:
        known = self.about.get("looks", {})
        return max(
            (foreignness(own, known[c], c) for c, own in scans.looks.items() if own and known.get(c)), default=np.nan
        )

    def in_units(self, data: np.ndarray) -> np.ndarray:
        """What the network made, with the training targets' typical levels."""
        if self.is_standardised:
            return with_looks(data, self.about["target_levels"], self.task.target)
        return data * self.about["target_mean"]

    def make(self, scans: AlignedScans, device: str = "cpu") -> Synthesis:
        """The target of a session's sources."""
        distance, grid = self.foreignness(scans), scans.region
        images = scans.among(self.about.get("looks", {})).normalised(self.is_standardised)
        stack = grid.holding(np.stack([one.data for one in (*images, grid)], dtype=np.float32))
        own, inherited = self.synthesizer_for(scans.images), self.about.get("inherited_foreignness", 0)
        made = hedged(own, self.general, stack, list(scans.images), distance, device, self.has_uncertainty, inherited)
        image, uncertainty = made[0], None
        if self.has_uncertainty:
            reach = made[1] * np.float32(self.about["interval_scale"])
            upper, lower = self.in_units(image + reach), self.in_units(abs(image - reach)) * np.sign(image - reach)
            uncertainty = grid.holding((upper - lower) / 2)
        return Synthesis(grid.holding(self.in_units(image)), uncertainty, distance)

    def cross_validation(self, session: str, task: Task) -> list[dict[str, Any]]:
        """The ``method`` and the scores of a training session, by a model that learned from the other subjects."""
        rows = [
            row
            for row in self.about.get("cross_validation", ())
            if (row["session"], row["task"]) == (session, str(task))
        ]
        return [{name: row[name] for name in ("method", "psnr", "ssim")} for row in rows]

    def table_for(self, contrast: str) -> np.ndarray | None:
        """Only a model that learned from pairs has an intensity look-up table. Format 1 has its first source's."""
        return self.arrays.get(f"lookup/{contrast}", self.arrays.get("lookup_table"))

    def baseline(self, scans: AlignedScans) -> Volume | None:
        """What the look-up table makes of the first source's brain."""
        first, brain = next(iter(scans.images)), scans.brain
        table, made = self.table_for(first), np.zeros(brain.shape, np.float32)
        if table is None:
            return None
        made[brain] = look_up(table, scans.images[first].data[brain] / scans.mean(first)) * self.about["target_mean"]
        return scans.region.holding(made)


class TemplateModel(Model):
    """A template with its tissue maps, and the cascade that predicts deformations to it."""

    @property
    def name(self) -> str:
        return TEMPLATE_NAME if self.space.name == STUDY_SPACE else f"tpl-{self.space.name}"

    @property
    def space(self) -> TemplateSpace:
        return TemplateSpace(self.about.get("space", STUDY_SPACE), self.contrast, self.about.get("resolution"))

    @property
    def contrast(self) -> str:
        return self.about["contrast"]

    @property
    def scans(self) -> int:
        """How many it is the mean of."""
        return self.about["scans"]

    @property
    def has_predictor(self) -> bool:
        return self.about["stages"] > 0

    @property
    def template(self) -> Volume:
        return Volume(self.arrays["template"], self.arrays["affine"])

    @property
    def tissues(self) -> np.ndarray:
        """The mean probabilities of GM, WM and CSF, on the template's grid."""
        return self.arrays["tissues"]

    @property
    def resolution(self) -> dict[str, str]:
        """The sidecar's field that BIDS asks of a file with a ``res`` label."""
        voxel = "×".join(f"{size:.3g}" for size in self.template.spacing)
        return {"Resolution": f"{voxel} mm"} if self.space.resolution else {}

    @cached_property
    def mask(self) -> Volume:
        """Its brain, on its whole grid."""
        return self.whole(self.template.holding(self.arrays.get("mask", brain_of(self.template))))

    def whole(self, volume: Volume, mode: Literal["constant", "edge"] = "constant") -> Volume:
        """From `template`'s grid to the one that results lie on, which for a standard template is wider."""
        margins = self.arrays.get("margins", np.zeros((3, 2), int))
        data = np.pad(volume.data, [(0, 0)] * (volume.data.ndim - 3) + margins.tolist(), mode)
        return Volume(data, volume.affine @ translation(-margins[:, 0]))

    def part_of(self, volume: Volume) -> Volume:
        """Undo `whole`."""
        starts = self.arrays.get("margins", np.zeros((3, 2), int))[:, 0]
        return volume.cropped(tuple(slice(at, at + size) for at, size in zip(starts, self.template.shape, strict=True)))

    @staticmethod
    def stage_arrays(stages: list[Stage]) -> dict[str, Any]:
        """A cascade of `Dictionaries` as it is stored: the inverse of `stages`."""
        arrays: dict[str, Any] = {}
        for index, stage in enumerate(stages):
            assert isinstance(stage.regressor, Dictionaries), "only dictionaries can be stored"
            matrices = {name: to_numpy(getattr(stage.regressor, name)) for name in _MATRICES}
            scalars = {name: getattr(stage, name) for name in ("input_scale", "gain", "halvings")}
            arrays |= under(f"stage/{index}", matrices | scalars | {"sparsity": stage.regressor.sparsity})
        return arrays

    def stages(self, xp: Any = np) -> list[Stage]:
        """The predictor's cascade, on the device of ``xp``."""
        stages = []
        for index in range(self.about["stages"]):
            part = self.part(f"stage/{index}")
            matrices = {name: xp.asarray(part[name]) for name in _MATRICES}
            dictionaries = Dictionaries(**matrices, sparsity=float(part["sparsity"]))
            halvings = int(part.get("halvings", 0))  # Format 1 has only the finest level.
            stages.append(Stage(dictionaries, float(part["input_scale"]), float(part["gain"]), halvings))
        return stages


class AnatomyModel(Model):
    """The networks that find a brain, its tissues and its structures in any contrast."""

    @property
    def name(self) -> str:
        return ANATOMY_NAME

    @cached_property
    def networks(self) -> Networks:
        settings = self.about["settings"]
        return {stage: Network(self.part(stage), tuple(values["strides"])) for stage, values in settings.items()}


_KINDS = {"synthesis": SynthesisModel, "template": TemplateModel, "anatomy": AnatomyModel}


def load_models(folder: Path) -> list[Model]:
    """The models in a ``models`` folder that a run chooses among. The anatomy model always applies."""
    return [Model.load(path) for path in sorted(folder.glob(f"[!.]*/{MODEL_FILE}")) if path.parent.name != ANATOMY_NAME]
