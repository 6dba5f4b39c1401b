"""Runs that are killed at random, and jobs that share folders, against an undisturbed run. Needs no data."""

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


def finished_files(out: Path) -> dict[Path, bytes]:
    paths = [
        path
        for pattern in ("sub-*.html", "sub-*/*/[!.]*", "tpl-*/*/[!.]*", "models/*/[!.]*")
        for path in out.glob(pattern)
    ]
    return {path.relative_to(out): path.read_bytes() for path in paths}


def undisturbed() -> dict[Path, bytes]:
    if not (ROOT / "bids").exists():
        simulate_study(ROOT / "bids", SUBJECTS, voxel_mm=4)
    sparsebrain(ROOT / "bids", ROOT / "undisturbed", "participant", *OPTIONS)
    return finished_files(ROOT / "undisturbed")


def finished_steps(out: Path) -> int:
    return sum(name.startswith("result_") for _, _, names in (out / "work").walk() for name in names)


def kills() -> None:
    """The run trains and then applies. Each kill falls a random time after a random step."""
    wanted, out, rng = undisturbed(), ROOT / "killed", np.random.default_rng(0)
    shutil.rmtree(out, ignore_errors=True)
    for share in (np.arange(10) + rng.random(10)) ** 2 / 105:  # Training has few steps, but half of the time.
        process, goal = start(out), share * finished_steps(ROOT / "undisturbed")
        while finished_steps(out) < goal and process.poll() is None:
            time.sleep(0.1)
        time.sleep(rng.uniform(0, 3))
        assert process.poll() is None, "the run ended before its kill"
        process.kill()
        process.wait()
        found = finished_files(out)
        assert all(wanted[path] == content for path, content in found.items()), "a file looks finished but is not"
        print(f"killed after {share:.0%} of the steps: {len(found)} of {len(wanted)} files, all whole", flush=True)
    assert start(out).wait(600) == 0
    assert finished_files(out) == wanted
    print("ten kills, then the undisturbed run's bytes")


def eight_at_once() -> None:
    wanted, out = undisturbed(), ROOT / "shared"
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(ROOT / "undisturbed" / "models", out / "models")
    jobs = [start(out, "--participant-label", subject) for subject in SUBJECTS]
    assert [job.wait(900) for job in jobs] == [0] * 8
    assert finished_files(out) == wanted
    print("eight jobs at once gave the bytes of one")


if __name__ == "__main__":
    run_parts(kills, eight_at_once)
