"""Synthesis on `brats` through the command line, and beside the forest. Run `paired` first."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from cases import TASKS, TEST, TRAIN, WORK, cases, means, model_for, scores
from common import (
    CORES,
    DATA,
    RESULTS,
    image_scores,
    participants,
    run_parts,
    scan_path,
    show,
    sparsebrain,
    stripped_scan,
    timed,
)
from peers.forest import Forest

from sparsebrain.bids_app.records import load_records
from sparsebrain.interfaces.images import read
from sparsebrain.pipeline.backend import cpu_threads

HOME = RESULTS / "brats"


def trained(bids: Path, out: Path, task: str, who: list[str], *options: object) -> dict[str, float]:
    """The cost of the whole `train` level. The work folder keeps the scans that earlier runs prepared."""
    cost = sparsebrain(bids, out, "train", "--synthesize", task, "--participant-label", *who, *WORK, *options)
    return {"train s": cost.seconds, "GB": cost.gigabytes}


def at_home(out: Path, task: str) -> dict[str, float]:
    return means(scores(model_for(task, out), task, cases("brats"))).to_dict()


def paired() -> None:
    costs = {task: trained(DATA / "brats", HOME, task, TRAIN) for task in TASKS}
    validation = model_for(TASKS[0], HOME).subjects["validation"]
    sparsebrain(DATA / "brats", HOME, "participant", "--participant-label", *TEST, *validation, *WORK)
    sparsebrain(DATA / "brats", HOME, "group")
    rows = {}
    for task in TASKS:
        source, target = task.split(":")
        written = {s: read(HOME / s / "anat" / f"{s}_desc-synthFrom{source}_{target}.nii.gz") for s in TEST}
        raw = pd.DataFrame(image_scores(stripped_scan("brats", s, target), made) for s, made in written.items())
        rows[task] = at_home(HOME, task) | raw.mean().add_prefix("raw ").to_dict() | costs[task]
    show("Paired synthesis", pd.DataFrame(rows).T)
    print("Flagged:", [record.name for record in load_records(HOME) if record.warnings] or "none")


def any_source() -> None:
    rows, out = {}, RESULTS / "any"
    served = {"T1w": ("T2w", "FLAIR"), "T2w": ("T1w", "T1w+FLAIR"), "FLAIR": ("T1w", "T1w+T2w")}
    for target, choices in served.items():
        cost = trained(DATA / "brats", out, f"any:{target}", TRAIN)
        rows |= {f"{sources}:{target}": at_home(out, f"{sources}:{target}") | cost for sources in choices}
    show("Any source", pd.DataFrame(rows).T)


def unpaired_copy(task: str, pairs: int) -> Path:
    """Links to the training scans, where all but the first ``pairs`` subjects keep only one side."""
    root = RESULTS / f"bids-{pairs}-pairs-{task.replace(':', '-')}"
    sides = dict(zip(("source", "target"), task.split(":"), strict=True))
    for index, subject in enumerate([] if root.exists() else TRAIN):
        (anat := root / subject / "anat").mkdir(parents=True)
        for contrast in sides.values() if index < pairs else [sides[participants("brats").unpaired[subject]]]:
            (anat / f"{subject}_{contrast}.nii.gz").symlink_to(scan_path("brats", subject, contrast))
    shutil.copyfile(DATA / "brats" / "dataset_description.json", root / "dataset_description.json")
    return root


def unpaired() -> None:
    rows = {}
    for task in TASKS:
        out = RESULTS / f"unpaired-{task.replace(':', '-')}"
        rows[task] = trained(unpaired_copy(task, 0), out, task, TRAIN) | at_home(out, task)
    show("Unpaired synthesis", pd.DataFrame(rows).T)


def few_pairs() -> None:
    out = RESULTS / "two-pairs"
    rows = {task: trained(DATA / "brats", out, task, TRAIN[:2]) | at_home(out, task) for task in TASKS}
    task, out = TASKS[0], RESULTS / "two-pairs-and-singles"
    rows[f"{task}, with 16 unpaired"] = trained(unpaired_copy(task, 2), out, task, TRAIN) | at_home(out, task)
    show("Two pairs", pd.DataFrame(rows).T)


def forest() -> None:
    rows = {}
    for task in TASKS:
        (source, target), model = task.split(":"), model_for(task, HOME)
        trees = Forest([(stripped_scan("brats", s, source), stripped_scan("brats", s, target)) for s in TRAIN], CORES)
        with cpu_threads(CORES):
            ours = [timed(model.make, case.scans(source))[1] for case in cases("brats")]
        theirs = {subject: timed(trees, stripped_scan("brats", subject, source)) for subject in TEST}
        found = pd.DataFrame(image_scores(stripped_scan("brats", s, target), made) for s, (made, _) in theirs.items())
        times = {"apply s": np.median([s for _, s in theirs.values()]), "sparsebrain's apply s": np.median(ours)}
        rows[task] = found.mean().to_dict() | times
    show("The forest", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(paired, any_source, unpaired, few_pairs, forest)
