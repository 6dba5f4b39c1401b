"""What the benchmarks share: the data, the scores, the command line, and timing."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from sparsebrain.bids_app.machine import granted_cores
from sparsebrain.interfaces.images import read
from sparsebrain.pipeline import metrics
from sparsebrain.pipeline.volume import Volume

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("SPARSEBRAIN_DATA", HERE.parents[1] / "shared" / "data")).resolve()
RESULTS = Path(os.environ.get("SPARSEBRAIN_RESULTS", HERE / "results")).resolve()
CORES = granted_cores()


def participants(study: str) -> pd.DataFrame:
    return pd.read_csv(DATA / study / "participants.tsv", sep="\t", index_col=0)


def subjects(study: str, split: str) -> list[str]:
    return list(participants(study).query("split == @split").index)


def scan_path(study: str, subject: str, contrast: str = "T1w") -> Path:
    return DATA / study / subject / "anat" / f"{subject}_{contrast}.nii.gz"


def stripped_scan(study: str, subject: str, contrast: str) -> Volume:
    """A skull-stripped scan with mean 1 in the brain."""
    scan = read(scan_path(study, subject, contrast))
    return scan.holding(scan.data / scan.data[scan.data > 0].mean())


def image_scores(truth: Volume, made: Volume, mask: Any = None) -> dict[str, float]:
    return metrics.image_scores(truth.data, made.data, truth.data > 0 if mask is None else mask)


def timed[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


@dataclass(frozen=True)
class Cost:
    """Wall time, and the peak memory of all of a command's processes together."""

    seconds: float
    gigabytes: float


def _gigabytes(process: psutil.Process) -> float:
    try:
        return sum(part.memory_full_info().pss for part in [process, *process.children(recursive=True)]) / 2**30
    except psutil.Error:  # One of them has just ended.
        return 0.0


def sparsebrain(*arguments: Any) -> Cost:
    """Run the command line, with its output in the results' log."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    command = [Path(sys.executable).with_name("sparsebrain"), *map(str, arguments)]
    start = time.perf_counter()
    peak = 0.0
    with (RESULTS / "commands.log").open("a") as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, _gigabytes(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(3)  # Reading the memory stalls the command, so it is done seldom.
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed; see {log.name}")
    return Cost(time.perf_counter() - start, peak)


def peer(library: str, script: str, *arguments: Any) -> str:
    """Run a script in the environment that has ``library``, named by SPARSEBRAIN_<LIBRARY>_PYTHON."""
    python = os.environ.get(f"SPARSEBRAIN_{library.upper()}_PYTHON", sys.executable)
    return subprocess.run(
        [python, HERE / "peers" / script, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def show(title: str, table: pd.DataFrame) -> None:
    """Print a table, and keep it in the results."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    table.to_csv(RESULTS / f"{title.lower().replace(' ', '-')}.tsv", sep="\t")
    print(f"\n{title}, on {CORES} cores\n{table.round(4).to_string()}", flush=True)


def run_parts(*parts: Callable[[], None]) -> None:
    """Run the parts named on the command line, or all of them."""
    known = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(known):
        raise SystemExit(f"unknown part {', '.join(unknown)}; choose from {', '.join(known)}")
    for name in sys.argv[1:] or known:
        known[name]()
