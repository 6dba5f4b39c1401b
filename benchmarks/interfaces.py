"""Each feature through Python, its Nipype interfaces and the command line, on a small input and a large one."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pandas as pd
from common import CORES, DATA, RESULTS, run_parts, show, sparsebrain, timed

from sparsebrain.bids_app.config import load_settings
from sparsebrain.interfaces.aligned import AlignedScans
from sparsebrain.interfaces.anatomy import anatomy_model
from sparsebrain.interfaces.images import read, read_mask
from sparsebrain.interfaces.learning import bundled_model
from sparsebrain.interfaces.longitudinal import BuildSubjectTemplate
from sparsebrain.interfaces.looks import MeasureLooks, looks_of
from sparsebrain.interfaces.preprocess import Conform, CorrectBias, LocateBrain
from sparsebrain.interfaces.registration import Register, read_subject
from sparsebrain.interfaces.segmentation import Segment
from sparsebrain.interfaces.standard import find_template, standard_model
from sparsebrain.interfaces.study import MNI_SPACE
from sparsebrain.interfaces.synthesis import SliceSession, Synthesize, TrainSynthesis
from sparsebrain.pipeline.anatomy.bias import bias_field
from sparsebrain.pipeline.anatomy.detail import find_tissues, label_structures
from sparsebrain.pipeline.anatomy.outline import outline
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.lddmm import Registration, RegistrationSettings, build_template
from sparsebrain.pipeline.lddmm.template import place
from sparsebrain.pipeline.transcscn import BRAIN, example_of, train

ROOT = RESULTS / "interfaces"
ANATOMY = ("--models", "bundled", "--output-spaces", "anat")
T1W = {"2 mm head": ("ixi", "sub-IXI146"), "1 mm brain": ("ms-more", "sub-3T26")}

type Ways = dict[str, Callable[[], Any]]


def step(kind: type, **inputs: Any) -> Any:
    return kind(num_threads=CORES, **inputs).run(cwd=mkdtemp(dir=ROOT)).outputs


def command(paths: list[Path], level: str, *options: object) -> None:
    """On a data set of just these scans, with nothing cached."""
    bids = Path(mkdtemp(dir=ROOT))
    shutil.copyfile(DATA / "brats" / "dataset_description.json", bids / "dataset_description.json")
    for path in paths:
        (anat := bids.joinpath(*path.name.split("_")[:-1], "anat")).mkdir(parents=True, exist_ok=True)
        (anat / path.name).symlink_to(path)
    sparsebrain(bids, mkdtemp(dir=ROOT), level, *options)


def scans_of(study: str, subject: str, contrast: str = "T1w") -> list[Path]:
    return sorted((DATA / study / subject).rglob(f"*_{contrast}.nii.gz"))


class Prepared:
    """A T1w scan's files, as the later steps take them."""

    def __init__(self, path: Path) -> None:
        raw = step(Conform, in_file=path).out_file
        self.found = step(LocateBrain, in_file=raw, contrast="T1w")
        outlined = {"outline_file": self.found.outline_file}
        self.image = step(CorrectBias, in_file=raw, region_file=self.found.region_file, **outlined).out_file
        self.brain = {"in_file": self.image, "mask_file": self.found.brain_file}
        self.outlined = self.brain | outlined | {"contrast": "T1w"}


def anatomy_ways(path: Path) -> Ways:
    def in_python() -> None:
        networks, scan = anatomy_model().networks, read(path)
        found = outline(networks, scan)
        scan = scan.holding(scan.data * np.exp(-bias_field(scan, found)))
        label_structures(scan.holding(find_tissues(networks, scan, found.brain(scan), found)), found)

    return {
        "Python": in_python,
        "Nipype": lambda: step(Segment, **Prepared(path).outlined, segmenter="anatomy", structures=True),
        "command": partial(command, [path], "participant", *ANATOMY),
    }


def synthesis_ways(path: Path) -> Ways:
    one, model = Prepared(path), bundled_model("T2w")
    scan, region, brain = read(one.image), read(one.found.region_file), read_mask(one.found.brain_file)
    scans = AlignedScans({"T1w": scan}, {"T1w": looks_of(scan, brain, "T1w")}, region)
    given = {"in_files": [one.image], "region_file": one.found.region_file, "contrasts": ["T1w"]}
    looks = [step(MeasureLooks, **one.outlined).out_file]
    return {
        "Python": partial(model.make, scans),
        "Nipype": partial(step, Synthesize, **given, looks_files=looks, model_file=model.path),
        "command": partial(command, [path], "participant", *ANATOMY, "--synthesize", "T1w:T2w"),
    }


def mni_ways(path: Path) -> Ways:
    one, model = Prepared(path), standard_model(find_template(MNI_SPACE, None), RegistrationSettings())
    rough = read_subject(one.image, one.found.brain_file, one.found.pose)

    def in_python() -> None:
        register = Registration(model.template, RegistrationSettings())
        register.space.displacement(register(place(model.template, rough.image, rough.affine)))

    return {
        "Python": in_python,
        "Nipype": partial(step, Register, **one.brain, pose=one.found.pose, model_file=model.save(ROOT / "mni")),
        "command": partial(command, [path], "participant", "--models", "bundled"),
    }


def longitudinal_ways(paths: list[Path]) -> Ways:
    prepared = list(map(Prepared, paths))
    images, masks, poses = zip(*((one.image, one.found.brain_file, one.found.pose) for one in prepared), strict=True)
    subjects = list(map(partial(read_subject, skull=True), images, masks, poses, strict=True))
    given = {"in_files": list(images), "mask_files": list(masks), "poses": list(poses), "contrasts": ["T1w"] * 2}
    return {
        "Python": partial(build_template, subjects, replace(RegistrationSettings(), template_rounds=1)),
        "Nipype": partial(step, BuildSubjectTemplate, **given),
        "command": partial(command, paths, "participant", *ANATOMY, "--longitudinal"),
    }


def training_ways(study: str, subject: str) -> Ways:
    """Afresh at `quick`, on one aligned and stripped pair."""
    paths, settings = scans_of(study, subject) + scans_of(study, subject, "T2w"), load_settings("quick").synthesis
    settings, images = replace(settings, steps=settings.steps_per_pair), list(map(read, paths))
    brain, region = images[0].data > 0, Prepared(paths[0]).found.region_file
    images = [image.holding(image.data / image.data[brain].mean()) for image in images]

    def in_nipype() -> None:
        stack = step(SliceSession, in_files=paths, region_file=region, pixel_mm=1.0).stack
        step(TrainSynthesis, stacks=[stack], sources=["T1w"], target="T2w", settings=settings)

    options = ("--synthesize", "T1w:T2w", "--preset", "quick", "--init-from", "none")
    return {
        "Python": lambda: train([example_of(images, BRAIN * brain, 1.0)], [], 1, settings),
        "Nipype": in_nipype,
        "command": partial(command, paths, "train", *options),
    }


def compare(title: str, inputs: dict[str, Ways]) -> None:
    """The first call in Python is repeated, since it loads the kernels."""
    with cpu_threads(CORES):
        next(iter(inputs.values()))["Python"]()
        rows = {name: {way: timed(run)[1] for way, run in ways.items()} for name, ways in inputs.items()}
    show(f"Seconds for {title}", pd.DataFrame(rows).T)


def on_each_t1w(ways: Callable[[Path], Ways]) -> dict[str, Ways]:
    return {name: ways(scans_of(*where)[0]) for name, where in T1W.items()}


def anatomy() -> None:
    compare("anatomy", on_each_t1w(anatomy_ways))


def synthesis() -> None:
    compare("bundled synthesis", on_each_t1w(synthesis_ways))


def mni() -> None:
    compare("MNI space", on_each_t1w(mni_ways))


def longitudinal() -> None:
    pairs = {"3 mm slices": scans_of("ms-raw", "sub-01"), "1 mm brain": scans_of("oasis", "sub-1005")}
    compare("two sessions", {name: longitudinal_ways(paths) for name, paths in pairs.items()})


def training() -> None:
    pairs = {"3 mm slices": ("brats", "sub-CBICAATB"), "1 mm brain": ("ms-more", "sub-3T26")}
    compare("training", {name: training_ways(*where) for name, where in pairs.items()})


if __name__ == "__main__":
    ROOT.mkdir(parents=True, exist_ok=True)
    run_parts(anatomy, synthesis, mni, longitudinal, training)
    shutil.rmtree(ROOT)
