"""Every level through the command line: time, peak memory, and how much of `participant` is computing."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
from common import CORES, DATA, RESULTS, run_parts, show, sparsebrain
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


def seconds_in_steps(work: Path) -> float:
    """Without those that only compress and copy files."""
    steps = (path for path in work.rglob("result_*.pklz") if not path.parent.name.startswith("publish"))
    return sum(load_resultfile(path).runtime.duration for path in steps)


def levels(name: str, bids: Path, *training: object) -> pd.DataFrame:
    """`participant` gets fresh work folders, so that it prepares its scans itself. Each step has one core."""
    out, alone = ROOT / f"{name}-out", ROOT / f"{name}-alone"
    for folder in (out, alone):
        shutil.rmtree(folder, ignore_errors=True)
    applying = "participant", "--segmenter", "builtin", "--models", out / "models"
    commands = {
        "train": (out, "train", *training),
        "participant": (out, *applying, "-w", out / "work" / "apply"),
        "rerun": (out, *applying, "-w", out / "work" / "apply"),
        "group": (out, "group"),
        "one subject, one core": (alone, *applying, "-w", alone / "kept", "--participant-label", "01", "--nprocs", 1),
    }
    table = pd.DataFrame({level: vars(sparsebrain(bids, *options)) for level, options in commands.items()}).T
    busy = {
        "participant": seconds_in_steps(out / "work" / "apply") / CORES,
        "one subject, one core": seconds_in_steps(alone),
    }
    for work in (out / "work", alone):
        shutil.rmtree(work)  # They hold half a gigabyte for each session.
    return table.assign(computing=pd.Series(busy) / table.seconds)


def simulated(name: str, subjects: dict[str, tuple[str, ...]], voxel_mm: float) -> Path:
    if not (ROOT / name / "dataset_description.json").exists():
        simulate_study(ROOT / name, subjects, voxel_mm)
    return ROOT / name


def pairs(count: int) -> dict[str, tuple[str, ...]]:
    return {f"{number:02}": ("T1w", "T2w") for number in range(1, count + 1)}


def demo() -> None:
    show("Levels on the demo", levels("demo", simulated("demo", DEMO_SUBJECTS, 3.0), *TRAINING, *QUICK))


def tenfold() -> None:
    tables = {n: levels(f"{n}-subjects", simulated(str(n), pairs(n), 4.0), *ONE_OF_EACH, *QUICK) for n in (8, 80)}
    show("Ten times the subjects", pd.concat(tables))


def thousand() -> None:
    """After `tenfold`: `group` on 1,000 copies of its records, a twentieth of them failed."""
    source, out = ROOT / "8-subjects-out", ROOT / "thousand"
    records = load_records(source)
    for number in range(1000):
        errors = ["a test failure"] * (number % 20 == 0)
        derivatives = [replace(derivative, errors=errors) for derivative in records[number % 8].derivatives]
        replace(records[number % 8], subject=f"c{number}", derivatives=derivatives).save(out)
        (out / f"sub-c{number}.html").touch()
    (empty := ROOT / "no-scans").mkdir(exist_ok=True)
    cost = sparsebrain(empty, out, "group", "--models", source / "models")
    print(f"group on 1,000 subjects: {cost}, {(out / 'group.html').stat().st_size / 1e6:.1f} MB")


def one_millimetre() -> None:
    bids = simulated("1-mm", pairs(3), 1.0)
    (config := ROOT / "brief.toml").write_text(BRIEF)
    show("Volumes of 1 mm", levels("1-mm", bids, *ONE_OF_EACH, "--config", config))


def ms_raw() -> None:
    show("Levels on ms-raw", levels("ms-raw", DATA / "ms-raw"))


if __name__ == "__main__":
    run_parts(demo, tenfold, thousand, one_millimetre, ms_raw)
