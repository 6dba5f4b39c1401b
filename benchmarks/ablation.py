"""TransCSCN's Table 2: what each term adds to unpaired T1w:T2w, at the quick preset, over three seeds.

Six of the training subjects are the validation set here. No test subject is touched.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from common import CORES, image_scores, participants, show, stripped_scan, subjects

from sparsebrain.bids_app.config import load_settings
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.store import Store
from sparsebrain.pipeline.transcscn import BRAIN, Cohort, Example, Run, example_of, synthesize, train_unpaired

TERMS = ("reconstruction", "association", "normalisation", "mmd", "laplacian", "subspace")
WEIGHT = 0.01  # The image term is about 0.03.
ALL = {f"{term}_weight": WEIGHT for term in TERMS}
VARIANTS = {
    "base": {},
    **{term: {f"{term}_weight": WEIGHT} for term in TERMS},
    "all": ALL,
    "all, no stage 1": ALL | {"pretraining_rounds": 0},
    "base, no stage 1": {"pretraining_rounds": 0},
}


class PairsOnly(Store):
    """Shares the pseudo-pairs among the variants, but no checkpoint."""

    def load(self, name: str) -> None:
        return None


STORE = PairsOnly()


@cache
def side(role: str, contrast: str) -> list[Example]:
    chosen = [s for s in subjects("brats", "train")[:12] if participants("brats").unpaired[s] == role]
    scans = [stripped_scan("brats", subject, contrast) for subject in chosen]
    return [example_of([scan], BRAIN * (scan.data > 0), 1.0) for scan in scans]


def trial(variant: str, seed: int) -> dict[str, float | str]:
    settings = replace(load_settings("quick").synthesis, **dict.fromkeys(ALL, 0.0) | VARIANTS[variant])
    cohort = Cohort((), side("source", "T1w"), side("target", "T2w"))
    rows = []
    with cpu_threads(1):
        weights = train_unpaired(cohort, Cohort(), ["T1w", "T2w"], settings, Run(seed, store=STORE)).weights
        for subject in subjects("brats", "train")[12:]:
            source = stripped_scan("brats", subject, "T1w")
            made = synthesize(weights, [source], BRAIN * (source.data > 0), 1.0, settings)
            rows.append(image_scores(stripped_scan("brats", subject, "T2w"), made))
    return {"variant": variant, **{name: float(np.mean([row[name] for row in rows])) for name in rows[0]}}


if __name__ == "__main__":
    with ProcessPoolExecutor(CORES) as pool:
        trials = pd.DataFrame(pool.map(trial, *zip(*product(VARIANTS, range(3)), strict=True)))
    show("Ablation", trials.groupby("variant", sort=False).agg(["mean", "std"]))
