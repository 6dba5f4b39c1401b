"""Synthesis on other scanners. Run `synthesis.py paired` first, and then `elsewhere`."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
from cases import TASKS, TRAIN, WORK, Case, cases, means, model_for, scores, task_of
from common import CORES, DATA, RESULTS, image_scores, peer, run_parts, show, sparsebrain, stripped_scan
from synthesis import HOME

from sparsebrain.bids_app.train_synthesis import VALIDATION
from sparsebrain.interfaces.learning import bundled_model
from sparsebrain.pipeline.looks import FOREIGN
from sparsebrain.pipeline.transcscn.slicing import slice_stack

STUDIES = ("brats-sites", "ms-raw", "ms-more")
FAR_BELOW = 3.0


def groups() -> dict[str, list[Case]]:
    """The bundled models have learned from all the MS patients but two."""
    patients = cases("ms-raw", "ms-more")
    unseen = [case for case in patients if case.name.split("_")[0].removeprefix("sub-") in VALIDATION]
    return {"brats": cases("brats"), "brats-sites": cases("brats-sites"), "MS": patients, "MS, unseen": unseen}


def elsewhere() -> None:
    for study in STUDIES:
        sparsebrain(DATA / study, RESULTS / study, "participant", "--models", HOME / "models", *WORK)
        sparsebrain(DATA / study, RESULTS / study, "group", "--models", HOME / "models")
    own = pd.read_csv(HOME / "group_metrics.tsv", sep="\t").query("split == 'validation' and method == 'synthetic'")
    rows = {}
    for task in TASKS:
        for name, chosen in groups().items():
            table = scores(model_for(task, HOME), task, chosen)
            poor, flagged = table.psnr < own.psnr[own.task == task].mean() - FAR_BELOW, table.foreignness > FOREIGN
            counts = {
                "sessions": len(table),
                "flagged": flagged.sum(),
                "poor": poor.sum(),
                "both": (poor & flagged).sum(),
            }
            rows[name, task] = means(table).to_dict() | counts
    show("The brats models elsewhere", pd.DataFrame(rows).T.sort_index())


def bundled() -> None:
    chosen = {name: some for name, some in groups().items() if name != "MS"}
    tables = {(n, t): scores(bundled_model(task_of(t).target), t, some) for n, some in chosen.items() for t in TASKS}
    show("The bundled models", pd.DataFrame({key: means(table) for key, table in tables.items()}).T)


def adaptation() -> None:
    """The `brats` models, adapted to `ms-raw` without pairs, on the two other patients of its scanner."""
    rows, left_out = {}, [case for case in cases("ms-more") if "3T" not in case.name]
    for task in TASKS:
        out, options = RESULTS / "adapted", ("--pairing", "unpaired", "--init-from", HOME, *WORK)
        cost = sparsebrain(DATA / "ms-raw", out, "train", "--synthesize", task, *options)
        before = model_for(task, HOME)
        alone = replace(before, about=before.about | {"general": None})
        for name, model in (("with no bundled network", alone), ("before", before), ("after", model_for(task, out))):
            rows[task, name] = means(scores(model, task, left_out)).to_dict()
        rows[task, "after"]["train s"] = cost.seconds
    show("Adaptation without pairs", pd.DataFrame(rows).T)


def lesions() -> None:
    """After `synthesis.py any_source`. Only the 3 T patients have lesion masks."""
    task, patients = "T1w+FLAIR:T2w", [case for case in cases("ms-more") if "3T" in case.name]
    models = {"brats": model_for(task, RESULTS / "any"), "bundled": bundled_model("T2w")}
    tables = {name: scores(model, task, patients) for name, model in models.items()}
    show("MS lesions", pd.DataFrame({name: table.lesion / table["real lesion"] for name, table in tables.items()}))


def small_study() -> None:
    """`ms-raw` alone, by its automatic plan for synthesis."""
    out = RESULTS / "ms-raw-alone"
    shutil.rmtree(out, ignore_errors=True)
    costs = {level: sparsebrain(DATA / "ms-raw", out, level, *WORK) for level in ("train", "participant", "group")}
    table = pd.read_csv(out / "group_metrics.tsv", sep="\t").query("job == 'synthesis'")
    show("ms-raw alone", table.groupby(["task", "split", "method"])[["psnr", "ssim"]].mean())
    print(costs)


def unet() -> None:
    """It trains for as long as sparsebrain's quickest `train` level, whose scans were prepared already."""
    seconds = pd.read_csv(RESULTS / "paired-synthesis.tsv", sep="\t", index_col=0)["train s"].min()
    rows, exchange = {}, RESULTS / "unet.npz"
    for task in TASKS:
        source, target = task.split(":")
        stacks = {}
        for case in (case for some in groups().values() for case in some if case.has(task_of(task))):
            scans = case.scans(source, target)
            stacks[case] = slice_stack(scans.normalised(by_looks=False), scans.region, 1.0)
        sources, targets = ([stripped_scan("brats", s, contrast).data for s in TRAIN] for contrast in (source, target))
        np.savez(exchange, *(stack.data[0] for stack in stacks.values()), sources=sources, targets=targets)
        peer("torch", "unet.py", exchange, seconds, CORES, exchange)
        found = {}
        for (case, stack), made in zip(stacks.items(), np.load(exchange).values(), strict=True):
            scans = case.scans(source, target)
            found[case] = image_scores(scans.images[target], stack.holding(made).onto(scans.region), scans.brain)
        rows |= {
            (name, task): pd.DataFrame(found[c] for c in some if c in found).mean() for name, some in groups().items()
        }
    show(f"U-Net after {seconds:.0f} s", pd.DataFrame(rows).T.sort_index())


if __name__ == "__main__":
    run_parts(elsewhere, bundled, adaptation, lesions, small_study, unet)
