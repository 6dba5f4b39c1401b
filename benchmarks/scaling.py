"""Every level through the command line: time, peak memory, and how much of `participant` is computing."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
from common import DATA, RESULTS, run_parts, show, sparsebrain
from nipype.pipeline.engine.utils import load_resultfile

from sparsebrain.bids_app.demo import TRAINING
from sparsebrain.bids_app.records import load_records
from sparsebrain.bids_app.simulated import DEMO_SUBJECTS, simulate_study

ROOT = RESULTS / "scaling"
ONE_OF_EACH = ("--synthesize", "T1w:T2w", "--register", "T1w")
QUICK = ("--preset", "quick")
# Training is cut short. Each registration keeps its default settings.
BRIEF = """
synthesis = {steps = 600}
registration = {template_rounds = 1}
prediction = {fewest_subjects = 2, cases = 2}
"""


def computing_share(bids: Path, models: Path, *subjects: str) -> float:
    """On one core: the share of the time spent in steps, other than those that compress and copy files."""
    out = models.parent / "alone"
    options = "--models", models, "--participant-label", *subjects, "--nprocs", 1, "--segmenter", "builtin"
    shutil.rmtree(out, ignore_errors=True)
    seconds = sparsebrain(bids, out, "participant", *options).seconds
    steps = (path for path in out.rglob("result_*.pklz") if not path.parent.name.startswith("publish"))
    return sum(load_resultfile(path).runtime.duration for path in steps) / seconds


def levels(name: str, bids: Path, *training: object) -> pd.DataFrame:
    """`participant` gets a fresh work folder, so that it prepares its scans itself."""
    out = ROOT / f"{name}-out"
    shutil.rmtree(out, ignore_errors=True)
    applying = "participant", "--segmenter", "builtin", "-w", out / "work" / "apply"
    commands = {"train": ("train", *training), "participant": applying, "rerun": applying, "group": ("group",)}
    table = pd.DataFrame({level: vars(sparsebrain(bids, out, *options)) for level, options in commands.items()}).T
    table.loc["participant", "computing, one subject"] = computing_share(bids, out / "models", "01")
    return table


def simulated(name: str, subjects: dict[str, tuple[str, ...]], voxel_mm: float) -> Path:
    if not (ROOT / name / "dataset_description.json").exists():
        simulate_study(ROOT / name, subjects, voxel_mm)
    return ROOT / name


def pairs(count: int) -> dict[str, tuple[str, ...]]:
    return {f"{number:02}": ("T1w", "T2w") for number in range(1, count + 1)}


def demo() -> None:
    show("Levels on the demo", levels("demo", simulated("demo", DEMO_SUBJECTS, 2.5), *TRAINING, *QUICK))


def tenfold() -> None:
    tables = {n: levels(f"{n}-subjects", simulated(str(n), pairs(n), 4.0), *ONE_OF_EACH, *QUICK) for n in (8, 80)}
    show("Ten times the subjects", pd.concat(tables))


def thousand() -> None:
    """After `tenfold`: `group` on 1,000 copies of its records, a twentieth of them failed."""
    source, out = ROOT / "8-subjects-out", ROOT / "thousand"
    records = load_records(source)
    for number in range(1000):
        replace(records[number % 8], subject=f"c{number}", errors=["a test failure"] * (number % 20 == 0)).save(out)
    cost = sparsebrain(ROOT / "8", out, "group", "--models", source / "models")
    print(f"group on 1,000 subjects: {cost}, {(out / 'group.html').stat().st_size / 1e6:.1f} MB")


def one_millimetre() -> None:
    bids = simulated("1-mm", pairs(3), 1.0)
    (config := ROOT / "brief.toml").write_text(BRIEF)
    show("Volumes of 1 mm", levels("1-mm", bids, *ONE_OF_EACH, "--config", config))


def ms_raw() -> None:
    show("Levels on ms-raw", levels("ms-raw", DATA / "ms-raw"))


if __name__ == "__main__":
    run_parts(demo, tenfold, thousand, one_millimetre, ms_raw)
