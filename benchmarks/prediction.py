"""Both experiments of the SCDL paper: the smoothed cross, and `ixi-slices` in place of OASIS.

Each has two blocks. The paper's: scalar momenta, subject minus template, 15×15 patches, one pass.
The default: sparsebrain's cascade, beside a cascade of ridge regressions and the optimiser given as long.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from common import CORES, run_parts, scan_path, show, subjects, timed
from scipy.ndimage import gaussian_filter
from scipy.stats import ttest_ind
from studies import template_model

from sparsebrain.interfaces.images import read
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.csc import ridge
from sparsebrain.pipeline.lddmm import Registration, Space, Subject, invert, pull
from sparsebrain.pipeline.lddmm.settings import PLAIN
from sparsebrain.pipeline.lddmm.subject import roughly_placed
from sparsebrain.pipeline.lddmm.template import brain_of, place
from sparsebrain.pipeline.scdl import Cascade, PredictionSettings, learn_cdl, learn_scdl
from sparsebrain.pipeline.volume import Volume

ATOMS = (100, 500, 1000, 5000)
ONE_PASS = PredictionSettings(
    appearance="difference",
    stages=1,
    patch_2d=15,
    stride_2d=4,
    samples=20_000,
    rounds=2,
    appearance_sparsity=0.1,
    cases=1,
    coarse_stages=(),
)
ROWS = ["RAW", "NN", *(f"{method}{atoms}" for method in ("CDL", "SCDL") for atoms in ATOMS)]
PAPER_MEANS = {  # Tables 1 and 2 of Cao et al., in pixels.
    "cross": (6.167, 3.662, 3.255, 2.316, 1.676, 1.570, 2.646, 1.728, 1.233, 1.120),
    "ixi-slices": (7.495, 3.753, 3.455, 2.446, 1.867, 1.691, 2.757, 1.831, 1.548, 1.455),
}


def learn_ridge(inputs: np.ndarray, outputs: np.ndarray, *_: object) -> Callable[[np.ndarray], np.ndarray]:
    matrix = ridge(inputs, outputs, 1e-4 * len(inputs))
    return lambda patches: patches @ matrix


@dataclass
class Experiment:
    """Subjects with their true momenta. The last 50 are the test set."""

    space: Space
    subjects: list[Subject]
    momenta: list[np.ndarray]

    def errors(self, predict: Callable[[Subject], np.ndarray]) -> tuple[np.ndarray, float]:
        """Each test subject's mean distance in pixels from the true map, inside the object; and the time for one."""
        inside, errors, times = brain_of(self.space.template), [], []
        for subject, truth in zip(self.subjects[-50:], self.momenta[-50:], strict=True):
            momentum, seconds = timed(predict, subject)
            miss = self.space.displacement(momentum).data - self.space.displacement(truth).data
            errors.append(np.linalg.norm(miss, axis=0)[inside].mean() / self.space.template.spacing[0])
            times.append(seconds)
        return np.array(errors), float(np.median(times))

    def cascade(self, settings: PredictionSettings, learner: Callable) -> Cascade:
        cascade = Cascade(self.space, settings)
        cascade.learn(
            [lambda s=s: s for s in self.subjects[:-50]], self.momenta[:-50], np.random.default_rng(0), learner
        )
        return cascade

    def nearest_neighbour(self) -> Callable[[Subject], np.ndarray]:
        def look(subject: Subject) -> np.ndarray:
            return subject.image.onto(self.space.template, subject.affine).data.ravel()

        known = np.stack([look(subject) for subject in self.subjects[:-50]])
        return lambda subject: self.momenta[np.square(known - look(subject)).sum(1).argmin()]

    def optimiser_within(self, seconds: float) -> Callable[[Subject], np.ndarray]:
        """The shortest schedule that takes at least ``seconds``."""
        for count in range(2, 200):
            optimiser = Registration(self.space.template, replace(self.space.settings, iterations=(count, count)))
            if np.median([timed(optimiser, subject)[1] for subject in self.subjects[:5]]) >= seconds:
                break
        return optimiser


def tabulate(results: dict[str, tuple[np.ndarray, float]]) -> pd.DataFrame:
    errors = pd.DataFrame({name: values for name, (values, _) in results.items()})
    table = errors.agg(["median", "mean", "min", "max", "std"]).T
    return table.assign(
        share=table["mean"] / table["mean"]["RAW"], seconds=[seconds for _, seconds in results.values()]
    )


def paper_block(name: str, experiment: Experiment) -> None:
    results = {
        "RAW": experiment.errors(lambda _: experiment.space.zero()),
        "NN": experiment.errors(experiment.nearest_neighbour()),
    }
    for method, learner in (("CDL", learn_cdl), ("SCDL", learn_scdl)):
        for atoms in ATOMS:
            results[f"{method}{atoms}"] = experiment.errors(experiment.cascade(replace(ONE_PASS, atoms=atoms), learner))
    results["ridge"] = experiment.errors(experiment.cascade(ONE_PASS, learn_ridge))
    paper = pd.Series(PAPER_MEANS[name], ROWS)
    show(f"One pass on {name}", tabulate(results).assign(paper=paper, paper_share=paper / paper["RAW"]))
    for method in ("CDL", "SCDL"):
        test = ttest_ind(results[f"{method}1000"][0], results[f"{method}5000"][0])
        print(f"{method}, 1,000 against 5,000 atoms: p = {test.pvalue:.2f}")


def default_block(name: str, experiment: Experiment) -> None:
    results = {"RAW": experiment.errors(lambda _: experiment.space.zero())}
    for row, learner in (("ridge cascade", learn_ridge), ("SCDL cascade", learn_scdl)):
        results[row] = experiment.errors(experiment.cascade(PredictionSettings(), learner))
    results["optimiser, same time"] = experiment.errors(experiment.optimiser_within(results["SCDL cascade"][1]))
    show(f"Cascades on {name}", tabulate(results))


def crosses(momentum: str, seed: int = 0) -> Experiment:
    """250 deformations of a cross by random scalar momenta, scaled to move it by 6 pixels on average."""
    shape = np.zeros((128, 128, 1), np.float32)
    shape[28:100, 50:78] = shape[50:78, 28:100] = 1
    template = Volume(gaussian_filter(shape, (3, 3, 0)), np.eye(4))
    rng = np.random.default_rng(seed)
    settings = replace(
        PLAIN,
        momentum="scalar",
        similarity="difference",
        kernel_mm=10,
        velocity_mm=4,
        time_steps=3,
        regularisation=1e-7,
    )
    scalar = Space(template, settings)
    space = Space(template, replace(settings, momentum=momentum))
    momenta = [gaussian_filter(rng.standard_normal((1, *shape.shape), np.float32), (0, 3, 3, 0)) for _ in range(250)]
    size = np.mean([np.linalg.norm(scalar.displacement(m).data, axis=0)[brain_of(template)].mean() for m in momenta])
    momenta = [m * np.float32(6.1 / size) for m in momenta]
    images = [Subject(pull(template, invert(scalar.displacement(m))), np.eye(4)) for m in momenta]
    return Experiment(space, images, momenta if space.scalar else [scalar.as_vector(m) for m in momenta])


def brains(momentum: str) -> Experiment:
    """After `registration.py slices`, whose template it uses. The truth is the optimiser's map."""
    model, placed = template_model("ixi-slices"), []
    for subject in subjects("ixi-slices", "train") + subjects("ixi-slices", "test"):
        scan = read(scan_path("ixi-slices", subject))
        rough = roughly_placed(scan.holding(scan.data / scan.data[scan.data > 0].mean()), scan.data > 0, np.eye(4))
        placed.append(place(model.template, rough.image, rough.affine))
    registration = Registration(model.template, replace(model.settings("registration"), momentum=momentum))
    return Experiment(registration.space, placed, [registration(subject) for subject in placed])


def one_pass() -> None:
    paper_block("cross", crosses("scalar"))
    paper_block("ixi-slices", brains("scalar"))


def cascades() -> None:
    default_block("cross", crosses("vector"))
    default_block("ixi-slices", brains("vector"))


if __name__ == "__main__":
    with cpu_threads(CORES):
        run_parts(one_pass, cascades)
