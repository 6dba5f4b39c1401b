"""What the paper's terms and its stage 1 add, at the default settings. Run `transfer.py elsewhere` first.

No test subject is touched.
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pandas as pd
from cases import TRAIN, Case, cases, model_for, scores
from common import CORES, RESULTS, image_scores, run_parts, show, stripped_scan
from synthesis import HOME

from sparsebrain.interfaces.aligned import SlicedSession
from sparsebrain.interfaces.learning import Course
from sparsebrain.interfaces.study import Task
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.store import Store
from sparsebrain.pipeline.transcscn import BRAIN, Run, SynthesisSettings, example_of, synthesize, train

SWEPT = {f"{term}_weight": (0.003, 0.03, 0.3) for term in ("mmd", "laplacian", "subspace")}
SWEPT |= {f"{term}_weight": (0.03,) for term in ("reconstruction", "association", "normalisation")}
SIDES = {"01": ("T1w", "sources"), "03": ("T2w", "targets"), "19": ("T1w", "sources")}


class PairsOnly(Store):
    """Shares the pseudo-pairs among the variants, but no checkpoint."""

    def load(self, name: str) -> None:
        return None


STORE = PairsOnly()


def sliced(case: Case) -> SlicedSession:
    contrast, role = SIDES[case.name.split("_")[0].removeprefix("sub-")]
    facts = case.scans(contrast).save_slices(RESULTS / f"ablation-{case.name}.npy", 1.0, sketched=[contrast])
    return SlicedSession(**facts, contrasts=[contrast], role=role)


def adapted(sessions: list[SlicedSession], changes: dict[str, float], seed: int) -> pd.Series:
    settings, start = replace(SynthesisSettings(), **changes), model_for("T1w:T2w", HOME)
    with cpu_threads(1):
        model = Course(Task(("T1w",), "T2w"), sessions, settings, Run(seed, store=STORE), start).model(False)
    return scores(model, "T1w:T2w", [case for case in cases("ms-raw") if "sub-01" in case.name])[
        ["psnr", "ssim"]
    ].mean()


def terms() -> None:
    """The `brats` T1w:T2w model, adapted to `ms-raw` without pairs. It is scored on sub-01, whose T2w it never saw."""
    sessions = [sliced(case) for case in cases("ms-raw")]
    trials = {("none", f"seed {seed}"): ({}, seed) for seed in range(3)}
    trials |= {(name, weight): ({name: weight}, 0) for name, weights in SWEPT.items() for weight in weights}
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        rows = {key: pool.submit(adapted, sessions, *trial) for key, trial in trials.items()}
        show("The terms in adaptation", pd.DataFrame({key: row.result() for key, row in rows.items()}).T)


def afresh(rounds: int, seed: int) -> pd.Series:
    pairs = [[stripped_scan("brats", subject, contrast) for contrast in ("T1w", "T2w")] for subject in TRAIN]
    settings = SynthesisSettings(steps=1000, pretraining_rounds=rounds)
    with cpu_threads(1):
        examples = [example_of(pair, BRAIN * (pair[0].data > 0), 1.0) for pair in pairs[:12]]
        weights = train(examples, [], 1, settings, Run(seed)).weights
        made = [
            (real, synthesize(weights, [given], BRAIN * (given.data > 0), 1.0, settings)) for given, real in pairs[12:]
        ]
    return pd.DataFrame(image_scores(*pair) for pair in made).mean()


def first_stage() -> None:
    """Only a new network has one. It learns T1w:T2w from 12 `brats` subjects for 1,000 steps, and meets the other 6."""
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        rows = {(rounds, seed): pool.submit(afresh, rounds, seed) for rounds in (0, 5) for seed in range(2)}
        show("Stage 1", pd.DataFrame({key: row.result() for key, row in rows.items()}).T)


if __name__ == "__main__":
    run_parts(terms, first_stage)
