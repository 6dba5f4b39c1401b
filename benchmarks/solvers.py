"""The convex solvers beside SPORCO and SPAMS, in float32: the time to come within 0.1% of an objective."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import CORES, run_parts, show, stripped_scan, subjects, timed
from sporco.admm import cbpdn
from sporco.dictlrn import cbpdndl

from sparsebrain.pipeline import separable
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.csc import learn_filters, sparse_code
from sparsebrain.pipeline.csc.learning import unit_norm
from sparsebrain.pipeline.scdl import Patches, lasso, learn_dictionary

WITHIN = 1.001


def slices(count: int, size: int) -> np.ndarray:
    """High-passed T1w slices, (count, size, size, 1)."""
    planes = np.stack(
        [stripped_scan("brats", s, "T1w").data[:, 16:176, 25] for s in subjects("brats", "train")[:count]]
    )
    planes = separable.resize(planes / planes.max(), (size, size))
    return (planes - separable.smooth(planes, [size / 64] * 2))[..., None]


def random_filters(size: int, count: int) -> np.ndarray:
    return unit_norm(np.random.default_rng(0).standard_normal((size, size, 1, count), np.float32))


def race(theirs: Any, ours: Callable[[int], list[float]], most: int, stride: int = 1) -> dict[str, float]:
    """SPORCO's last objective is the goal. Each solver is timed until it first comes within 0.1% of it."""
    values, times = np.array([(float(row.ObjFun), row.Time) for row in theirs.itstat]).T
    their_seconds = times[np.flatnonzero(np.maximum.accumulate(values[::-1])[::-1] <= WITHIN * values[-1])[0]]
    with cpu_threads(CORES):
        reached = np.flatnonzero(np.array(ours(most)) <= WITHIN * values[-1])
        history, seconds = timed(ours, (reached[0] + 1) * stride if len(reached) else most)
    return {
        "objective ratio": history[-1] / values[-1],
        "peer s": their_seconds,
        "ours s": seconds,
        "speed-up": their_seconds / seconds,
    }


def coding_races(xp: Any, solver: Any) -> pd.DataFrame:
    """On the device of ``xp``, for which ``solver`` is SPORCO's module."""
    rows = {}
    for size, count, width, sparsity in (
        (256, 32, 8, 0.05),
        (128, 64, 12, 0.02),
        (192, 16, 6, 0.01),
        (128, 32, 8, 0.1),
    ):
        with cpu_threads(CORES):
            filters = learn_filters(slices(4, 128), random_filters(width, count), sparsity, rounds=20).filters
        images, filters = xp.asarray(slices(5, size)[4:]), xp.asarray(filters)
        options = {"MaxMainIter": 200, "RelStopTol": 1e-3, "AuxVarObj": True, "DataType": np.float32}
        problem = filters[:, :, 0], images[..., 0].transpose(1, 2, 0), sparsity, solver.ConvBPDN.Options(options)
        for _ in range(2):  # The first run compiles kernels and plans transforms.
            theirs = solver.ConvBPDN(*problem, dimK=1)
            theirs.solve()
        solve = partial(sparse_code, images, filters, sparsity, tolerance=0)
        rows[f"{size}², {count} of {width}², λ {sparsity}"] = race(
            theirs, lambda n, f=solve: f(max_iterations=n).objective, 400, 10
        )
    return pd.DataFrame(rows).T


def coding() -> None:
    show("Convolutional sparse coding", coding_races(np, cbpdn))


def sporco_learning(
    images: np.ndarray, start: np.ndarray, sparsity: float, penalty: float
) -> cbpdndl.ConvBPDNDictLearn:
    options = {
        "MaxMainIter": 100,
        "AccurateDFid": True,
        "CBPDN": {"rho": 50 * sparsity + 0.5},
        "CCMOD": {"rho": penalty},
    }
    options = cbpdndl.ConvBPDNDictLearn.Options(options, dmethod="cns")
    solver = cbpdndl.ConvBPDNDictLearn(
        start[:, :, 0], images[..., 0].transpose(1, 2, 0), sparsity, options, dmethod="cns"
    )
    solver.solve()
    return solver


def learning() -> None:
    """SPORCO gets the best of three penalties for its filters."""
    rows = {}
    for images, size, count, width, sparsity in ((3, 128, 32, 8, 0.05), (10, 48, 32, 6, 0.02), (3, 96, 16, 12, 0.1)):
        data, start = slices(images, size), random_filters(width, count)
        trials = (sporco_learning(data, start, sparsity, penalty) for penalty in (0.1, 1.0, 10.0))
        theirs = min(trials, key=lambda trial: trial.getitstat().ObjFun[-1])
        learn = partial(learn_filters, data, start, sparsity)
        rows[f"{images} of {size}², {count} of {width}², λ {sparsity}"] = race(
            theirs, lambda n, f=learn: f(rounds=n - 1).objective, 300
        )
    show("Filter learning", pd.DataFrame(rows).T)


def patch_lasso() -> None:
    import spams  # `gpu.py` does without it.

    rows, rng = {}, np.random.default_rng(0)
    volume = slices(10, 160).transpose(3, 1, 0, 2).reshape(1, 160, -1, 1)
    for width, count, sparsity in ((15, 1000, 0.03), (15, 256, 0.05), (9, 500, 0.1)):
        patches = Patches(abs(volume[0]) > 0.01, width, 1)
        signals = rng.permutation(patches.read(volume, patches.draw(16_000, rng)))
        signals /= np.linalg.norm(signals, axis=1, keepdims=True)
        with cpu_threads(CORES):
            atoms = learn_dictionary(signals[:8000], count, sparsity, 3, rng)
            signals = signals[8000:]
            ours, seconds = timed(lasso, signals, atoms, sparsity)
        theirs, their_seconds = timed(spams.lasso, signals.T, D=atoms.T, lambda1=sparsity, numThreads=CORES)
        values = [
            np.square(signals - c @ atoms).sum() / 2 + sparsity * abs(c).sum() for c in (ours, theirs.T.toarray())
        ]
        rows[f"{width}², {count} atoms, λ {sparsity}"] = {
            "non-zeros": np.count_nonzero(ours) / len(ours),
            "objective ratio": values[0] / values[1],
            "peer s": their_seconds,
            "ours s": seconds,
            "speed-up": their_seconds / seconds,
        }
    show("Lasso", pd.DataFrame(rows).T)


if __name__ == "__main__":
    run_parts(coding, learning, patch_lasso)
