"""After `registration.py`: the deformable step beside Greedy and ANTs, as overlap against time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import picsl_greedy
import SimpleITK as sitk
from common import CORES, RESULTS, peer, run_parts, show, timed
from matplotlib.figure import Figure
from scipy.ndimage import map_coordinates
from studies import in_session, labels_path, output, overlap, sessions, template_model

from sparsebrain.interfaces.files import read_json
from sparsebrain.interfaces.images import read
from sparsebrain.interfaces.models import Model
from sparsebrain.interfaces.registration import read_subject
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.lddmm import Registration, Subject
from sparsebrain.pipeline.scdl import Cascade
from sparsebrain.pipeline.scdl.methods import METHODS, find_momentum
from sparsebrain.pipeline.volume import Volume, transform_points

STUDIES = ("ixi-slices", "ixi", "oasis")
STOPS = ((10, 5, 0), (15, 10, 0), (20, 15, 0), (15, 8, 3), (20, 15, 5), (30, 20, 10))
GREEDY = {"Greedy": "-n 100x50x10", "Greedy, tuned": "-n 100x50x10 -s 1.2vox 0.4vox"}
SYN_ITERATIONS = {"ixi-slices": "100x70x50", "oasis": "100x30x0"}


def placed_tests(study: str) -> list[Subject]:
    """The test subjects with sparsebrain's masks, bias correction and affines, which every method is given."""
    placed = []
    for session in sessions(study, "test"):
        path = partial(in_session, output(study), session)
        rough = read_subject(str(path("desc-preproc_T1w.nii.gz")), str(path("desc-T1w_mask.nii.gz")), None)
        placed.append(replace(rough, affine=np.array(read_json(path("space-study_momenta.json"))["Affine"])))
    return placed


def overlap_of_fields(study: str, placed: list[Subject], fields: list[Volume]) -> float:
    maps = []
    for session, subject, field in zip(sessions(study, "test"), placed, fields, strict=True):
        labels = read(labels_path(study, session))
        voxels = transform_points(np.linalg.solve(labels.affine, subject.affine), field.positions() + field.data)
        maps.append(map_coordinates(labels.data, voxels, order=0, mode="nearest"))
    return overlap(study, maps)


def as_field(template: Volume, vectors: np.ndarray) -> Volume:
    field = np.zeros((3, *template.shape), np.float32)
    field[: vectors.shape[-1]] = np.moveaxis(vectors, -1, 0).reshape(-1, *template.shape)
    return template.holding(field)


def greedy(template: Volume, moving: np.ndarray, options: str) -> Volume:
    images = [sitk.GetImageFromArray(np.squeeze(array).T) for array in (template.data, moving)]
    for image in images:
        image.SetSpacing(template.spacing[: image.GetDimension()].tolist())
    program, radius = (picsl_greedy.Greedy2D(), "2x2") if template.is_slice else (picsl_greedy.Greedy3D(), "2x2x2")
    command = f"-i fixed moving -m NCC {radius} {options} -threads {CORES} -V 0 -o warp"
    program.execute(command, fixed=images[0], moving=images[1], warp=None)
    return as_field(template, np.moveaxis(sitk.GetArrayFromImage(program["warp"]).T, 0, -1))


def syn(template: Volume, moving: list[np.ndarray], iterations: str) -> list[tuple[Volume, float]]:
    data, out = RESULTS / "ants-in.npz", RESULTS / "ants-out.npz"
    np.savez(data, template=np.squeeze(template.data), images=np.squeeze(moving), spacing=template.spacing)
    peer("ants", "ants_tools.py", "syn-cc", data, CORES, out, iterations)
    with np.load(out) as found:
        return [(as_field(template, vectors), float(found["seconds"])) for vectors in found["results"]]


def own_methods(model: Model) -> dict[str, Callable[[Subject], Volume]]:
    """Each gives the dense field, as the peers do."""
    registration = Registration(model.template, model.settings("registration"))
    space = registration.space
    cascade = Cascade(space, model.settings("prediction"), model.stages())
    finders = {method: partial(find_momentum, registration, cascade, method=method) for method in METHODS}
    for stop in STOPS:
        finders[f"stopped at {stop}"] = Registration(model.template, replace(registration.settings, iterations=stop))
    return {name: lambda subject, find=find: space.displacement(find(subject)) for name, find in finders.items()}


def beside_peers(study: str) -> None:
    model, placed = template_model(study), placed_tests(study)
    template, rows = model.template, {}

    def score(name: str, runs: list[tuple[Volume, float]]) -> None:
        fields, seconds = zip(*runs, strict=True)
        rows[name] = {"overlap": overlap_of_fields(study, placed, list(fields)), "s": np.mean(seconds)}
        print(name, rows[name], flush=True)

    with cpu_threads(CORES):
        for name, method in own_methods(model).items():
            method(placed[0])
            score(name, [timed(method, subject) for subject in placed])
    score("affine", [(template.holding(np.zeros((3, *template.shape), np.float32)), np.nan)] * len(placed))
    moving = [subject.image.onto(template, subject.affine).data for subject in placed]
    for name, options in GREEDY.items():
        score(name, [timed(greedy, template, image, options) for image in moving])
    if study in SYN_ITERATIONS:
        score("ANTs SyN, correlation", syn(template, moving, SYN_ITERATIONS[study]))
    show(f"Deformable step on {study}", pd.DataFrame(rows).T)


def slices() -> None:
    beside_peers("ixi-slices")


def volumes() -> None:
    beside_peers("ixi")


def one_millimetre() -> None:
    beside_peers("oasis")


def for_gpu() -> None:
    """All that `gpu.py registration` needs, in 35 MB."""
    model, folder = template_model("oasis"), RESULTS / "for-gpu"
    arrays = {name: array for name, array in model.arrays.items() if name != "tissues"}
    type(model)({key: value for key, value in model.about.items() if key != "hash"}, arrays).save(folder)
    for session, subject in zip(sessions("oasis", "test"), placed_tests("oasis"), strict=True):
        labels, image = read(labels_path("oasis", session)), subject.image
        arrays = {"image": image.data.astype(np.float16), "labels": labels.data.astype(np.uint8)}
        grids = {"grid": image.affine, "labels_grid": labels.affine, "affine": subject.affine}
        np.savez_compressed(folder / session, **arrays, **grids)


def plot() -> None:
    figure = Figure((13, 3.8), layout="constrained")
    for axes, study in zip(figure.subplots(1, len(STUDIES)), STUDIES, strict=True):
        table = pd.read_csv(RESULTS / f"deformable-step-on-{study}.tsv", sep="\t", index_col=0)
        stopped = table[table.index.str.startswith(("stopped", "optimize"))].sort_values("s")
        axes.plot(stopped.s, stopped.overlap.cummax(), ".-", color="#999", label="the optimiser, stopped early")
        for name, row in table[~table.index.str.startswith(("stopped", "affine"))].iterrows():
            axes.plot(row.s, row.overlap, "o" if name in METHODS else "s", label=name)
        axes.set(xscale="log", xlabel="seconds for one subject", ylabel="label overlap", title=study)
        axes.tick_params(axis="x", which="minor", labelbottom=False)
        axes.legend(frameon=False, fontsize=8)
    figure.savefig(RESULTS / "overlap-time.png", dpi=90)


if __name__ == "__main__":
    run_parts(slices, volumes, one_millimetre, for_gpu, plot)
