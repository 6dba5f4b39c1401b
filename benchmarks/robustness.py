"""Runs that are killed at random, and jobs that share folders, against an undisturbed run. Needs no data."""

import gzip
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import RESULTS, run_parts, sparsebrain

from sparsebrain.bids_app.simulated import simulate_study

ROOT = RESULTS / "robustness"
SUBJECTS = {f"0{number}": ("T1w", "T2w")[: 2 if number < 4 else 1] for number in range(1, 9)}
OPTIONS = ("--synthesize", "T1w:T2w", "--register", "T1w", "--preset", "quick", "--segmenter", "builtin")


def start(out: Path, *options: object) -> subprocess.Popen:
    command = [Path(sys.executable).with_name("sparsebrain"), ROOT / "bids", out, "participant", *OPTIONS, *options]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def finished_paths(out: Path) -> list[Path]:
    patterns = ("sub-*.html", "sub-*/*/[!.]*", "tpl-*/*/[!.]*", "models/*/[!.]*")
    return [path for pattern in patterns for path in out.glob(pattern)]


def content(path: Path) -> bytes:
    """Uncompressed, since equal images need not be packed into equal bytes."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def finished_files(out: Path) -> dict[Path, bytes]:
    return {path.relative_to(out): content(path) for path in finished_paths(out)}


def undisturbed() -> dict[Path, bytes]:
    if not (ROOT / "bids").exists():
        simulate_study(ROOT / "bids", SUBJECTS, voxel_mm=4)
    sparsebrain(ROOT / "bids", ROOT / "undisturbed", "participant", *OPTIONS)
    return finished_files(ROOT / "undisturbed")


def kill_moments(wanted: dict[Path, bytes], rng: np.random.Generator) -> list[tuple[int, float]]:
    """Ten times, each as a delay after so many files have appeared: four in training, and six after it."""
    counts = np.sort(rng.integers(5, len(wanted) - 40, 6))
    return [*((0, rng.uniform(2, 10)) for _ in range(4)), *((count, rng.uniform(0, 1)) for count in counts)]


def kills() -> None:
    """The run trains and then applies, and is started again after each kill."""
    wanted, out = undisturbed(), ROOT / "killed"
    shutil.rmtree(out, ignore_errors=True)
    for count, delay in kill_moments(wanted, np.random.default_rng(0)):
        process = start(out)
        while len(finished_paths(out)) < count and process.poll() is None:
            time.sleep(0.1)
        time.sleep(delay)
        assert process.poll() is None, "the run ended before its kill"
        process.kill()
        process.wait()
        found = finished_files(out)
        assert all(wanted[path] == data for path, data in found.items()), "a file looks finished but is not"
        print(f"killed with {len(found)} of {len(wanted)} files, all whole", flush=True)
    assert start(out).wait(600) == 0
    assert finished_files(out) == wanted
    print("ten kills, then the undisturbed run's content")


def eight_at_once() -> None:
    wanted, out = undisturbed(), ROOT / "shared"
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(ROOT / "undisturbed" / "models", out / "models")
    jobs = [start(out, "--participant-label", subject) for subject in SUBJECTS]
    assert [job.wait(900) for job in jobs] == [0] * 8
    assert finished_files(out) == wanted
    print("eight jobs at once gave the content of one")


if __name__ == "__main__":
    run_parts(kills, eight_at_once)
