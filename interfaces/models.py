"""The models that a study trains and applies: of synthesis, and of a template."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ..pipeline.backend import to_numpy
from ..pipeline.lddmm.template import brain_of
from ..pipeline.looks import Looks, foreignness, with_looks
from ..pipeline.lookup import look_up
from ..pipeline.scdl.cascade import Stage
from ..pipeline.scdl.coupled import Dictionaries
from ..pipeline.transcscn.network import Weights
from ..pipeline.transcscn.synthesizer import SKETCH, Synthesizer, hedged
from ..pipeline.volume import Volume, translation
from .aligned import AlignedScans
from .anatomy import ANATOMY_NAME
from .stored import MODEL_FILE, Model, under
from .study import ANY, STUDY_SPACE, Task, TemplateSpace

TEMPLATE_NAME = "template"

_MATRICES = ("appearance", "momentum", "mapping")


def specialist_name(sources: Collection[str]) -> str:
    return "specialist/" + "+".join(sorted(sources))


class Synthesis(NamedTuple):
    """A synthetic image, the half-width of its 90% interval, and its sources' greatest `foreignness`, or NaN."""

    image: Volume
    uncertainty: Volume | None
    foreignness: float


class SynthesisModel(Model, kind="synthesis"):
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

    def with_network(self, name: str, weights: Weights, takes_sketch: bool) -> Self:
        sketched = [*self.about.get("sketched", ()), *[name] * takes_sketch]
        return type(self)(self.about | {"sketched": sketched}, self.arrays | under(name, weights))

    def _synthesizer(self, name: str, sources: Sequence[str]) -> Synthesizer:
        inputs = (*sources, SKETCH) if name in self.about.get("sketched", ()) else tuple(sources)
        return Synthesizer(self.part(name), inputs, self.settings("synthesis"), self.about["pixel_mm"])

    @property
    def synthesizer(self) -> Synthesizer:
        return self._synthesizer("network", self.sources)

    def synthesizer_for(self, sources: Collection[str]) -> Synthesizer:
        """The specialist for just these sources, if it has one."""
        name, own = specialist_name(sources), [contrast for contrast in self.sources if contrast in sources]
        return self._synthesizer(name, own) if self.part(name) else self.synthesizer

    @property
    def general(self) -> Synthesizer | None:
        """The network that this one was adapted from, which has seen other scanners."""
        about = self.about.get("general")
        if not about:
            return None
        return Synthesizer(self.part("general"), tuple(about["sources"]), self.settings("synthesis"), about["pixel_mm"])

    def foreignness(self, looks: Mapping[str, Looks]) -> float:
        """Of the most foreign among a session's sources."""
        known = self.about.get("looks", {})
        return max((foreignness(own, known[c], c) for c, own in looks.items() if own and known.get(c)), default=np.nan)

    def in_units(self, data: np.ndarray) -> np.ndarray:
        """What the network made, with the training targets' typical levels."""
        if self.is_standardised:
            return with_looks(data, self.about["target_levels"], self.task.target)
        return data * self.about["target_mean"]

    def make(self, scans: AlignedScans, device: str = "cpu") -> Synthesis:
        """The target of a session's sources."""
        distance, grid, own = self.foreignness(scans.looks), scans.region, self.synthesizer_for(scans.images)
        normalised = scans.among(self.about.get("looks", {})).normalised(self.is_standardised)
        images = dict(zip(scans.images, normalised, strict=True))
        if any(network and SKETCH in network.sources for network in (own, self.general)):
            images[SKETCH] = scans.sketch(min(scans.images, key=self.sources.index))
        stack = grid.holding(np.stack([one.data for one in (*images.values(), grid)], dtype=np.float32))
        inherited = self.about.get("inherited_foreignness", 0)
        made = hedged(own, self.general, stack, list(images), distance, device, self.has_uncertainty, inherited)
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


class TemplateModel(Model, kind="template"):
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


def load_models(folder: Path) -> list[Model]:
    """The models in a ``models`` folder that a run chooses among. The anatomy model always applies."""
    return [Model.load(path) for path in sorted(folder.glob(f"[!.]*/{MODEL_FILE}")) if path.parent.name != ANATOMY_NAME]
