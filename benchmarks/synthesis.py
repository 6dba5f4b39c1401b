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


def peers() -> None:
    """After `paired`. The U-Net trains for as long as sparsebrain's whole train level took."""
    rows, times = {}, pd.read_csv(RESULTS / "paired-synthesis.tsv", sep="\t", index_col=0)["train s"]
    for task in TASKS:
        (source, target), model = task.split(":"), load_models(folder("paired", task) / "models")[0]
        pairs = [(stripped_scan("brats", s, source), stripped_scan("brats", s, target)) for s in TRAIN]
        tests = [stripped_scan("brats", subject, source) for subject in TEST]
        with cpu_threads(CORES):
            network, settings = model.part("network"), model.settings("synthesis")
            runs = [
                timed(synthesize, network, [scan], BRAIN * (scan.data > 0), 1.0, settings)
                for scan in [tests[0], *tests]
            ][1:]
        forest = Forest(pairs, CORES)
        for name, results in (("sparsebrain", runs), ("forest", [timed(forest, scan) for scan in tests])):
            rows[task, name] = judge(task, [made for made, _ in results]) | {
                "apply s": np.mean([s for _, s in results])
            }

        exchange = RESULTS / "unet.npz"
        np.savez(
            exchange,
            sources=[s.data for s, _ in pairs],
            targets=[t.data for _, t in pairs],
            tests=[t.data for t in tests],
        )
        peer("torch", "unet.py", exchange, times[task], CORES, exchange)
        result = np.load(exchange)
        rows[task, "U-Net"] = judge(task, [tests[0].holding(made) for made in result["made"]]) | {
            "apply s": float(result["seconds"])
        }
    show("Synthesis beside its peers", pd.DataFrame(rows).T)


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
    root, sides = (folder(f"bids-{pairs}-pairs", task), dict(zip(("source", "target"), task.split(":"), strict=True)))
    if not root.exists():
        for index, subject in enumerate(TRAIN):
            (root / subject / "anat").mkdir(parents=True)
            for contrast in sides.values() if index < pairs else [sides[participants("brats").unpaired[subject]]]:
                (root / subject / "anat" / f"{subject}_{contrast}.nii.gz").symlink_to(
                    scan_path("brats", subject, contrast)
                )
        shutil.copyfile(DATA / "brats" / "dataset_description.json", root / "dataset_description.json")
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
    run_parts(paired, peers, transfer, unpaired, few_pairs, seeds)
