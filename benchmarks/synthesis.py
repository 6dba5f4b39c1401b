"""Synthesis on `brats` through the command line, beside the forest and a U-Net given the same training time."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    CORES,
    DATA,
    RESULTS,
    Cost,
    image_scores,
    participants,
    peer,
    run_parts,
    scan_path,
    show,
    sparsebrain,
    stripped_scan,
    subjects,
    timed,
)
from peers.forest import Forest

from sparsebrain.bids_app.records import load_records
from sparsebrain.interfaces.images import read
from sparsebrain.interfaces.models import load_models
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.transcscn import BRAIN, synthesize
from sparsebrain.pipeline.volume import Volume

TASKS = ("T1w:T2w", "T2w:T1w", "T1w:FLAIR", "FLAIR:T1w")
TRAIN, TEST = subjects("brats", "train"), subjects("brats", "test")
WORK = ("-w", RESULTS / "work", "--segmenter", "builtin")


def folder(kind: str, task: str) -> Path:
    return RESULTS / f"{kind}-{task.replace(':', '-')}"


def link(root: Path, subject: str, name: str, contrast: str) -> None:
    """Add one of a subject's scans to a data set of links, under the suffix ``name``."""
    (anat := root / subject / "anat").mkdir(parents=True, exist_ok=True)
    (anat / f"{subject}_{name}.nii.gz").symlink_to(scan_path("brats", subject, contrast))
    shutil.copyfile(DATA / "brats" / "dataset_description.json", root / "dataset_description.json")


def judge(task: str, images: list[Volume]) -> dict[str, float]:
    """Means over the test subjects, against their raw files. The last score is inside the lesions."""
    rows = []
    for subject, made in zip(TEST, images, strict=True):
        truth = stripped_scan("brats", subject, task.partition(":")[2])
        lesion = read(DATA / "truth" / "brats" / f"{subject}_lesion.nii.gz").data > 0
        errors = (made.data / made.data[truth.data > 0].mean() - truth.data) ** 2
        rest = (truth.data > 0) & ~lesion
        rows.append(
            image_scores(truth, made)
            | {"rmse elsewhere": errors[rest].mean() ** 0.5, "rmse in lesion": errors[lesion].mean() ** 0.5}
        )
    return pd.DataFrame(rows).mean().to_dict()


def train_and_judge(
    bids: Path, out: Path, task: str, training: list[str], *options: object
) -> tuple[dict[str, float], Cost]:
    cost = sparsebrain(bids, out, "train", "--synthesize", task, "--participant-label", *training, *WORK, *options)
    sparsebrain(DATA / "brats", out, "participant", "--participant-label", *TEST, *WORK)
    return judge(task, [read(next(out.glob(f"{subject}/anat/*desc-synthFrom*.nii.gz"))) for subject in TEST]), cost


def paired() -> None:
    rows = {}
    for task in (*TASKS, "T1w+T2w:FLAIR"):
        scores, cost = train_and_judge(DATA / "brats", folder("paired", task), task, TRAIN)
        rows[task] = scores | {"train s": cost.seconds, "GB": cost.gigabytes}
    show("Paired synthesis", pd.DataFrame(rows).T)


def checks() -> None:
    """After `paired`: the product's own scores beside those of its written files, and which scans it flags."""
    rows, out = {}, folder("paired", "T1w:T2w")
    for record in load_records(out):
        endings = ("space-T1w_desc-preproc_T2w", "desc-synthFromT1w_T2w", "desc-T1w_mask")
        real, made, mask = (read(out / record.name / "anat" / f"{record.name}_{end}.nii.gz") for end in endings)
        [own] = (row for row in record.scores if row.get("method") == "synthetic")
        rows[record.name] = {name: own[name] - value for name, value in image_scores(real, made, mask.data > 0).items()}
    print(f"The product's scores differ from its written files' by at most\n{pd.DataFrame(rows).abs().max(axis=1)}")

    misnamed = RESULTS / "misnamed"
    shutil.rmtree(misnamed, ignore_errors=True)
    for subject in TEST:
        link(misnamed / "bids", subject, "T1w", "T2w")
    sparsebrain(misnamed / "bids", misnamed / "out", "participant", "--models", out / "models", *WORK)
    rows = {}
    for name, results in ({task: folder("paired", task) for task in TASKS} | {"T2w as T1w": misnamed / "out"}).items():
        records = load_records(results)
        novelty = [row["novelty"] for record in records for row in record.scores if "novelty" in row]
        rows[name] = {"flagged": sum(bool(r.warnings) for r in records), "least": min(novelty), "most": max(novelty)}
    show("Flags and novelty of the test subjects", pd.DataFrame(rows).T)


def scans(task: str) -> tuple[list[tuple[Volume, Volume]], list[Volume]]:
    """The training pairs and the test sources."""
    source, target = task.split(":")
    pairs = [(stripped_scan("brats", s, source), stripped_scan("brats", s, target)) for s in TRAIN]
    return pairs, [stripped_scan("brats", subject, source) for subject in TEST]


def forest() -> None:
    """After `paired`, whose networks are timed beside it."""
    rows = {}
    for task in TASKS:
        pairs, tests = scans(task)
        model = load_models(folder("paired", task) / "models")[0]
        network = model.part("network")
        settings = model.settings("synthesis")
        with cpu_threads(CORES):
            ours = [timed(synthesize, network, [s], BRAIN * (s.data > 0), 1.0, settings) for s in [tests[0], *tests]]
        trees = Forest(pairs, CORES)
        for name, runs in (("sparsebrain", ours[1:]), ("forest", [timed(trees, scan) for scan in tests])):
            rows[task, name] = judge(task, [made for made, _ in runs]) | {"apply s": np.mean([s for _, s in runs])}
    show("Synthesis beside the forest", pd.DataFrame(rows).T)


def unet() -> None:
    """After `paired`. It trains for as long as sparsebrain's whole train level took."""
    rows = {}
    times = pd.read_csv(RESULTS / "paired-synthesis.tsv", sep="\t", index_col=0)["train s"]
    for task in TASKS:
        (pairs, tests), exchange = scans(task), RESULTS / "unet.npz"
        sources, targets = ([scan.data for scan in side] for side in zip(*pairs, strict=True))
        np.savez(exchange, sources=sources, targets=targets, tests=[scan.data for scan in tests])
        peer("torch", "unet.py", exchange, times[task], CORES, exchange)
        result = np.load(exchange)
        rows[task] = judge(task, list(map(tests[0].holding, result["made"]))) | {"apply s": float(result["seconds"])}
    show("U-Net", pd.DataFrame(rows).T)


def transfer() -> None:
    """After `paired`: the `brats` models on `ms-raw`, by the product's own scores."""
    models, out = RESULTS / "transfer-models", RESULTS / "transfer"
    for task in TASKS:
        shutil.copytree(folder("paired", task) / "models", models, dirs_exist_ok=True)
    for level in ("participant", "group"):
        sparsebrain(DATA / "ms-raw", out, level, "--models", models, *WORK)
    table = pd.read_csv(out / "group_metrics.tsv", sep="\t")
    show("Transfer to ms-raw", table.groupby(["task", "method"])[["psnr", "ssim"]].mean())


def unpaired_copy(task: str, pairs: int) -> Path:
    """Links to the training scans, where all but the first ``pairs`` subjects keep only one side."""
    root = folder(f"bids-{pairs}-pairs", task)
    sides = dict(zip(("source", "target"), task.split(":"), strict=True))
    if not root.exists():
        for index, subject in enumerate(TRAIN):
            for contrast in sides.values() if index < pairs else [sides[participants("brats").unpaired[subject]]]:
                link(root, subject, contrast, contrast)
    return root


def unpaired() -> None:
    rows = {}
    for task in TASKS:
        scores, cost = train_and_judge(unpaired_copy(task, 0), folder("unpaired", task), task, TRAIN)
        rows[task] = scores | {"train s": cost.seconds, "GB": cost.gigabytes}
    show("Unpaired synthesis", pd.DataFrame(rows).T)


def few_pairs() -> None:
    task = TASKS[0]
    trials = {"2 pairs alone": TRAIN[:2], "2 pairs and 16 unpaired": TRAIN}
    rows = {
        name: train_and_judge(unpaired_copy(task, 2), folder(f"few-{len(who)}", task), task, who)[0]
        for name, who in trials.items()
    }
    show("Few pairs", pd.DataFrame(rows).T)


def seeds() -> None:
    """Unpaired at the quick preset. A wrong polarity would give a negative SSIM."""
    task, options = TASKS[0], ("--preset", "quick", "--random-seed")
    rows = {
        seed: train_and_judge(unpaired_copy(task, 0), folder(f"seed-{seed}", task), task, TRAIN, *options, seed)[0]
        for seed in range(5)
    }
    show("Unpaired seeds", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(paired, checks, forest, unet, transfer, unpaired, few_pairs, seeds)
