"""Paired training beside release 0.1.0, in one run: that release's defaults against half of today's steps."""

import shutil
import subprocess
from unittest.mock import patch

import pandas as pd
from cases import TEST, TRAIN
from common import DATA, HERE, RESULTS, image_scores, run_parts, show, sparsebrain, stripped_scan

from sparsebrain.interfaces.images import read
from sparsebrain.pipeline.transcscn import SynthesisSettings

RELEASE, ROOT = "0f1e433", RESULTS / "release"


def measured(name: str, steps: int) -> dict[str, float]:
    """A first run of one step prepares the scans and compiles the kernels, so that only training is timed."""
    out, config = ROOT / name, ROOT / "steps.toml"
    options = ("--synthesize", "T1w:T2w", "-w", ROOT / f"{name}-work", "--segmenter", "builtin", "--config", config)
    for count in (1, steps):
        config.write_text(f"synthesis.steps = {count}")
        cost = sparsebrain(DATA / "brats", out, "train", *options, "--overwrite", "--participant-label", *TRAIN)
    sparsebrain(DATA / "brats", out, "participant", *options, "--participant-label", *TEST)
    made = {subject: read(out / subject / "anat" / f"{subject}_desc-synthFromT1w_T2w.nii.gz") for subject in TEST}
    scores = pd.DataFrame(image_scores(stripped_scan("brats", s, "T2w"), image) for s, image in made.items())
    return scores.mean().to_dict() | {"train s": cost.seconds}


def half_time() -> None:
    shutil.rmtree(ROOT, ignore_errors=True)  # A cached training would take no time.
    (code := ROOT / "code").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", "--prefix", "sparsebrain/", RELEASE], cwd=HERE.parent)
    subprocess.run(["tar", "-x", "-C", code], input=archive, check=True)
    with patch.dict("os.environ", PYTHONPATH=str(code)):
        rows = {RELEASE: measured("then", 4000)}
    rows["half the steps"] = measured("now", SynthesisSettings().steps // 2)
    show("Beside the first release", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(half_time)
