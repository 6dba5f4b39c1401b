"""What the registration benchmarks share: where their runs lie, and the overlap of labels through written fields."""

from itertools import combinations
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from common import DATA, RESULTS, Cost, sparsebrain, subjects

from sparsebrain.interfaces.models import Model
from sparsebrain.pipeline.metrics import dice

FEW = ["1000", "1001", "1002", "1113", "1122"]
"""The subjects of `oasis` that make its small template."""

_COMMON = ("--segmenter", "builtin", "--output-spaces", "study")


def output(study: str, name: str = "default") -> Path:
    return RESULTS / f"{study}-{name}"


def sessions(study: str, split: str) -> list[str]:
    """Each subject's first session, by the name that its files begin with."""
    return [f"{subject}_ses-1" if study == "oasis" else subject for subject in subjects(study, split)]


def in_session(root: Path, session: str, ending: str) -> Path:
    return root.joinpath(*session.split("_"), "anat", f"{session}_{ending}")


def labels_path(study: str, session: str) -> Path:
    return DATA / "truth" / study / f"{session}_labels.nii.gz"


def template_model(study: str, name: str = "default") -> Model:
    return Model.load(output(study, name) / "models" / "template" / "model.json")


def train(study: str, labels: list[str], name: str = "default") -> Cost:
    options = ("--register", "T1w", "--participant-label", *labels, *_COMMON)
    return sparsebrain(DATA / study, output(study, name), "train", *options)


def apply(bids: Path, out: Path, model: Model, *options: str) -> Cost:
    assert model.path
    return sparsebrain(bids, out, "participant", "--models", model.path.parents[1], *options, *_COMMON)


def overlap(study: str, maps: list[np.ndarray]) -> float:
    """The mean Dice of the study's scored labels, over all pairs of maps. A label that both lack does not count."""
    scores = []
    for label in np.loadtxt(DATA / "truth" / study / "scored.txt", dtype=int):
        masks = [labels == label for labels in maps]
        scores += [dice(first, second) for first, second in combinations(masks, 2)]
    return float(np.nanmean(scores))


def carried_by_itk(study: str, session: str, field_file: Path | str) -> np.ndarray:
    """The session's labels in template space, through a written field."""
    field = sitk.ReadImage(field_file, sitk.sitkVectorFloat64)
    labels = sitk.ReadImage(labels_path(study, session))
    labels = labels[:, :, 0] if field.GetDimension() == 2 else labels
    transform = sitk.DisplacementFieldTransform(sitk.Image(field))
    return sitk.GetArrayFromImage(sitk.Resample(labels, field, transform, sitk.sitkNearestNeighbor))
