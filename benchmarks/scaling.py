"""Every level through the command line: time, peak memory, and how much of `participant` is computing."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
from common import DATA, RESULTS, run_parts, show, sparsebrain
from nipype.pipeline.engine.utils import load_resultfile

from sparsebrain.bids_app.records import load_records
from sparsebrain.bids_app.simulated import simulate_study

ROOT = RESULTS / "scaling"
SMALL = ("--synthesize", "T1w:T2w", "--register", "T1w", "--preset", "quick")


def computing_share(bids: Path, models: Path, subject: str) -> float:
    """One subject alone, on one core: the time inside steps other than those that only copy files."""
    out = models.parent.with_name(models.parent.name + "-alone")
    shutil.rmtree(out, ignore_errors=True)
    options = "--models", models, "--participant-label", subject, "--nprocs", 1, "--segmenter", "builtin"
    seconds = sparsebrain(bids, out, "participant", *options).seconds
    steps = (path for path in out.rglob("result_*.pklz") if not path.parent.name.startswith("publish"))
    return sum(load_resultfile(path).runtime.duration for path in steps) / seconds


def levels(name: str, bids: Path, *training: object) -> dict[tuple[str, str], dict[str, float]]:
    """`participant` gets a fresh work folder, so that it prepares its scans itself."""
    out, rows = ROOT / f"{name}-out", {}
    shutil.rmtree(out, ignore_errors=True)
    applying = "participant", "--segmenter", "builtin", "-w", out / "work" / "apply"
    for level, options in {
        "train": ("train", *training),
        "participant": applying,
        "rerun": applying,
        "group": ["group"],
    }.items():
        cost = sparsebrain(bids, out, *options)
        rows[name, level] = {"s": cost.seconds, "GB": cost.gigabytes}
    rows[name, "participant"]["computing"] = computing_share(bids, out / "models", "01")
    return rows


def simulated(name: str, count: int, voxel_mm: float) -> Path:
    if not (ROOT / name / "dataset_description.json").exists():
        simulate_study(ROOT / name, {f"{n:02}": ("T1w", "T2w") for n in range(1, count + 1)}, voxel_mm)
    return ROOT / name


def tenfold() -> None:
    rows = levels("5-subjects", simulated("5", 5, 4.0), *SMALL) | levels(
        "50-subjects", simulated("50", 50, 4.0), *SMALL
    )
    show("Ten times the subjects", pd.DataFrame(rows).T)


def one_millimetre() -> None:
    (config := ROOT / "1mm.toml").parent.mkdir(parents=True, exist_ok=True)
    config.write_text("[prediction]\nfewest_subjects = 3\ncases = 3\n[registration]\ntemplate_rounds = 1\n")
    show("Volumes of 1 mm", pd.DataFrame(levels("1-mm", simulated("1-mm", 3, 1.0), *SMALL, "--config", config)).T)


def ms_raw() -> None:
    show("Levels on ms-raw", pd.DataFrame(levels("ms-raw", DATA / "ms-raw")).T)


def thousand() -> None:
    """After `tenfold`: `group` on 1,000 copies of its records, a twentieth of them failed."""
    source, out = ROOT / "5-subjects-out", ROOT / "thousand"
    records = load_records(source)
    for number in range(1000):
        replace(records[number % 5], subject=f"c{number}", errors=["a test failure"] * (number % 20 == 0)).save(out)
    cost = sparsebrain(ROOT / "5", out, "group", "--models", source / "models")
    print(f"group on 1,000 subjects: {cost}, {(out / 'group.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    run_parts(tenfold, thousand, one_millimetre, ms_raw)
