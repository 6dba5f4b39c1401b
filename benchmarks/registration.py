"""Registration on `ixi-slices` and `ixi`: through the command line, and its deformable step beside ANTs and Greedy."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import picsl_greedy
import SimpleITK as sitk
from common import CORES, DATA, RESULTS, peer, run_parts, show, sparsebrain, subjects, timed, yardstick
from matplotlib.figure import Figure
from scipy.ndimage import map_coordinates

from sparsebrain.bids_app.records import load_records
from sparsebrain.interfaces.files import read_json
from sparsebrain.interfaces.images import read, read_mask
from sparsebrain.interfaces.models import Model
from sparsebrain.interfaces.registration import METHODS, find_momentum, read_subject
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.lddmm import Registration, Subject
from sparsebrain.pipeline.metrics import dice
from sparsebrain.pipeline.scdl import Cascade
from sparsebrain.pipeline.volume import Volume, transform_points


def output(study: str, method: str = "optimize") -> Path:
    return RESULTS / f"{study}-{method}"


def labels_path(study: str, subject: str) -> Path:
    return DATA / "truth" / study / f"{subject}_labels.nii.gz"


def derivative(study: str, subject: str, ending: str, method: str = "optimize") -> Path:
    return output(study, method) / subject / "anat" / f"{subject}_{ending}"


def template_model(study: str) -> Model:
    return Model.load(output(study) / "models" / "template" / "model.json")


def overlap(study: str, maps: list[np.ndarray]) -> float:
    return yardstick().pairwise_dice(maps, np.loadtxt(DATA / "truth" / study / "scored.txt", dtype=int))


def carried_by_itk(study: str, subject: str, method: str) -> np.ndarray:
    """The subject's labels in template space, through the written field."""
    field = sitk.ReadImage(
        derivative(study, subject, "from-T1w_to-study_mode-image_xfm.nii.gz", method), sitk.sitkVectorFloat64
    )
    labels = sitk.ReadImage(labels_path(study, subject))
    labels = labels[:, :, 0] if field.GetDimension() == 2 else labels
    return sitk.GetArrayFromImage(
        sitk.Resample(labels, field, sitk.DisplacementFieldTransform(sitk.Image(field)), sitk.sitkNearestNeighbor)
    )


def command_line(study: str) -> None:
    common = ("-w", RESULTS / "work", "--segmenter", "builtin")
    test = subjects(study, "test")
    rows = {}
    cost = sparsebrain(
        DATA / study,
        output(study),
        "train",
        "--register",
        "T1w",
        "--participant-label",
        *subjects(study, "train"),
        *common,
    )
    rows["train"] = {
        "s": cost.seconds,
        "GB": cost.gigabytes,
        "mean momentum mm": template_model(study).about["mean_momentum_mm"],
    }
    for method in METHODS:
        options = ("--models", output(study) / "models", "--deformation", method, "--participant-label", *test, *common)
        cost = sparsebrain(DATA / study, output(study, method), "participant", *options)
        records = load_records(output(study, method))
        scores = pd.DataFrame(row for record in records for row in record.scores)
        rows[method] = {
            "s": cost.seconds,
            "GB": cost.gigabytes,
            "overlap": overlap(study, [carried_by_itk(study, subject, method) for subject in test]),
            "least Jacobian": scores.jacobian_min.min(),
            "inverse error": scores.inverse_error.mean(),
            "warned": sum(bool(record.warnings) for record in records),
        }
    masks = [
        dice(read_mask(derivative(study, s, "desc-T1w_mask.nii.gz")), read_mask(labels_path(study, s))) for s in test
    ]
    rows["masks"] = {"mean Dice": np.mean(masks), "least Dice": min(masks)}
    show(f"Registration of {study}", pd.DataFrame(rows).T)


def placed_tests(study: str) -> list[Subject]:
    """The test subjects with sparsebrain's masks, bias correction and affines, which every method is given."""
    placed = []
    for subject in subjects(study, "test"):
        files = (str(derivative(study, subject, f"desc-{name}.nii.gz")) for name in ("preproc_T1w", "T1w_mask"))
        affine = read_json(derivative(study, subject, "space-study_momenta.json"))["Affine"]
        placed.append(Subject(read_subject(*files, None).image, np.array(affine)))
    return placed


def overlap_of_fields(study: str, placed: list[Subject], fields: list[Volume]) -> float:
    maps = []
    for name, subject, field in zip(subjects(study, "test"), placed, fields, strict=True):
        labels = read(labels_path(study, name))
        voxels = transform_points(np.linalg.solve(labels.affine, subject.affine), field.positions() + field.data)
        maps.append(map_coordinates(labels.data, voxels, order=0, mode="nearest"))
    return overlap(study, maps)


def as_field(template: Volume, vectors: np.ndarray) -> Volume:
    field = np.zeros((3, *template.shape), np.float32)
    field[: vectors.shape[-1]] = np.moveaxis(vectors, -1, 0).reshape(-1, *template.shape)
    return template.holding(field)


def greedy(template: Volume, moving: np.ndarray) -> Volume:
    images = [sitk.GetImageFromArray(np.squeeze(array).T) for array in (template.data, moving)]
    for image in images:
        image.SetSpacing(template.spacing[: image.GetDimension()].tolist())
    program, radius = (picsl_greedy.Greedy2D(), "2x2") if template.is_slice else (picsl_greedy.Greedy3D(), "2x2x2")
    program.execute(
        f"-i fixed moving -m NCC {radius} -n 100x50x10 -threads {CORES} -V 0 -o warp",
        fixed=images[0],
        moving=images[1],
        warp=None,
    )
    return as_field(template, np.moveaxis(sitk.GetArrayFromImage(program["warp"]).T, 0, -1))


def own_methods(model: Model) -> dict[str, Callable[[Subject], np.ndarray]]:
    settings = model.settings("registration")
    registration = Registration(model.template, settings)
    cascade = Cascade(registration.space, model.settings("prediction"), model.stages())
    methods = {method: partial(find_momentum, registration, cascade, method=method) for method in METHODS}
    stopped = {
        f"stopped at {n}+{n}": Registration(model.template, replace(settings, iterations=(n, n)))
        for n in (3, 6, 12, 20)
    }
    return {**methods, **stopped}


def beside_peers(study: str) -> pd.DataFrame:
    model, placed = template_model(study), placed_tests(study)
    template = model.template
    space = Registration(model.template, model.settings("registration")).space
    results = {}
    with cpu_threads(CORES):
        for name, method in own_methods(model).items():
            runs = [timed(method, subject) for subject in [placed[0], *placed]][1:]
            results[name] = ([space.displacement(momentum) for momentum, _ in runs], np.mean([s for _, s in runs]))
    results["affine"] = [space.displacement(space.zero())] * len(placed), np.nan
    moving = [subject.image.onto(template, subject.affine).data for subject in placed]
    runs = [timed(greedy, template, image) for image in moving]
    results["Greedy"] = [field for field, _ in runs], np.mean([s for _, s in runs])
    np.savez(
        data := RESULTS / "ants-in.npz",
        template=np.squeeze(template.data),
        images=np.squeeze(moving),
        spacing=template.spacing,
    )
    for name, method in [("ANTs SyN", "syn"), *[("ANTs SyN, correlation", "syn-cc")] * template.is_slice]:
        peer("ants", "ants_tools.py", method, data, CORES, out := RESULTS / "ants-out.npz")
        results[name] = (
            [as_field(template, vectors) for vectors in np.load(out)["results"]],
            float(np.load(out)["seconds"]),
        )
    return pd.DataFrame(
        {name: {"overlap": overlap_of_fields(study, placed, f), "s": s} for name, (f, s) in results.items()}
    ).T


def slices() -> None:
    command_line("ixi-slices")


def volumes() -> None:
    command_line("ixi")


def peers() -> None:
    """After `slices` and `volumes`. Also plots overlap against time."""
    figure = Figure((10, 3.8), layout="constrained")
    for axes, study in zip(figure.subplots(1, 2), ("ixi-slices", "ixi"), strict=True):
        show(f"Deformable step on {study}", table := beside_peers(study))
        stopped = table[table.index.str.startswith(("stopped", "optimize"))].sort_values("s")
        axes.plot(stopped.s, stopped.overlap, ".-", color="#999", label="the optimiser, stopped early")
        for name, row in table[~table.index.str.startswith(("stopped", "affine"))].iterrows():
            axes.plot(row.s, row.overlap, "o" if name in METHODS else "s", label=name)
        axes.set(xscale="log", xlabel="seconds for one subject", ylabel="label overlap", title=study)
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(RESULTS / "overlap-time.png", dpi=90)


if __name__ == "__main__":
    run_parts(slices, volumes, peers)
