"""What the synthesis benchmarks share: sessions that `participant` has prepared, and any model's scores on them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import CORES, DATA, RESULTS, subjects

from sparsebrain.interfaces.aligned import AlignedScans
from sparsebrain.interfaces.anatomy import sketch_of
from sparsebrain.interfaces.files import read_json, write_json
from sparsebrain.interfaces.images import read, read_mask, write
from sparsebrain.interfaces.looks import looks_of
from sparsebrain.interfaces.models import SynthesisModel, load_models
from sparsebrain.interfaces.study import Task
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.metrics import image_scores, interval_ratios
from sparsebrain.pipeline.transcscn import BRAIN
from sparsebrain.pipeline.volume import Volume

TASKS = ("T1w:T2w", "T2w:T1w", "T1w:FLAIR", "FLAIR:T1w")
TRAIN, TEST = subjects("brats", "train"), subjects("brats", "test")
WORK = ("-w", RESULTS / "work", "--segmenter", "builtin", "--output-spaces", "anat")


def task_of(text: str) -> Task:
    sources, target = text.split(":")
    return Task(tuple(sources.split("+")), target)


def model_for(task: str, out: Path) -> SynthesisModel:
    return next(model for model in load_models(out / "models") if model.serves(task_of(task)))


@dataclass(frozen=True)
class Case:
    """A session in the output folder of its ``study``."""

    study: str
    name: str

    def path(self, ending: str) -> Path:
        return RESULTS.joinpath(self.study, *self.name.split("_"), "anat", f"{self.name}_{ending}.nii.gz")

    def has(self, task: Task) -> bool:
        return all(self.path(f"desc-preproc_{contrast}").exists() for contrast in task.contrasts)

    def on(self, grid: str, contrast: str) -> Volume:
        return read(self.path(f"{'' if grid == contrast else f'space-{grid}_'}desc-preproc_{contrast}"))

    def brain(self, grid: str) -> np.ndarray:
        return read_mask(self.path(f"desc-{grid}_mask"))

    def looks(self, contrast: str) -> dict[str, float]:
        path = RESULTS / "looks" / f"{self.study}-{self.name}-{contrast}.json"
        if not path.exists():
            write_json(path, dict(looks_of(self.on(contrast, contrast), self.brain(contrast), contrast)))
        return read_json(path)

    def sketch(self, contrast: str) -> Volume:
        path = RESULTS / "looks" / f"{self.study}-{self.name}-{contrast}-sketch.nii"
        if not path.exists():
            write(path, sketch_of(self.on(contrast, contrast), self.brain(contrast), contrast))
        return read(path)

    def scans(self, *contrasts: str) -> AlignedScans:
        """On the first one's grid, in the brain that all of them cover."""
        images = {contrast: self.on(contrasts[0], contrast) for contrast in contrasts}
        brain = self.brain(contrasts[0]) & np.all([image.data > 0 for image in images.values()], axis=0)
        looks = {contrast: self.looks(contrast) for contrast in contrasts}
        first = contrasts[0]
        return AlignedScans(images, looks, images[first].holding(BRAIN * brain), {first: self.sketch(first)})

    def lesion_contrast(self, image: Volume, brain: np.ndarray) -> float:
        """The lesions' mean over the rest's median, minus 1."""
        path = DATA / "truth" / self.study / f"{self.name}_lesion.nii.gz"
        if not path.exists():
            return np.nan
        lesion = read(path).onto(image).data > 0.5
        return float(image.data[lesion & brain].mean() / np.median(image.data[brain & ~lesion]) - 1)


@cache
def cases(*studies: str) -> list[Case]:
    names = [(study, path.stem) for study in studies for path in sorted((RESULTS / study).glob("logs/sessions/*.json"))]
    return [Case(study, name) for study, name in names if study != "brats" or name in TEST]


def judged(model: SynthesisModel, task: Task, case: Case) -> dict[str, float]:
    """Against the product's aligned and corrected target, wherever that has data."""
    scans, real = case.scans(*task.sources), case.on(task.sources[0], task.target)
    brain = scans.brain & (real.data > 0)
    with cpu_threads(CORES):
        made = model.make(scans)
    ratios = interval_ratios(real.data, made.image.data, made.uncertainty.data, brain)
    widths = made.uncertainty.data[brain]
    squares = (ratios * widths) ** 2
    table = model.baseline(scans)
    return image_scores(real.data, made.image.data, brain) | {
        "look-up psnr": image_scores(real.data, table.data, brain)["psnr"] if table else np.nan,
        "covered": np.mean(ratios <= 1),
        "in widest tenth": squares[widths > np.quantile(widths, 0.9)].sum() / squares.sum(),
        "foreignness": made.foreignness,
        "lesion": case.lesion_contrast(made.image, brain),
        "real lesion": case.lesion_contrast(real, brain),
    }


def scores(model: SynthesisModel, task: str, chosen: list[Case]) -> pd.DataFrame:
    """A row for each session that has the task's contrasts."""
    wanted = task_of(task)
    return pd.DataFrame({case.name: judged(model, wanted, case) for case in chosen if case.has(wanted)}).T


def means(table: pd.DataFrame) -> pd.Series:
    mean = table.mean()
    return pd.concat(
        [mean.drop(["lesion", "real lesion"]), pd.Series({"lesion kept": mean.lesion / mean["real lesion"]})]
    )
