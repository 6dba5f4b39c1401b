"""Two cores against one, in turns, since a shared machine's speed drifts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from common import DATA, RESULTS, run_parts, show, stripped_scan, subjects, timed

from sparsebrain.interfaces.images import read
from sparsebrain.interfaces.standard import find_template, standard_model
from sparsebrain.interfaces.study import MNI_SPACE
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.lddmm import Registration, RegistrationSettings
from sparsebrain.pipeline.lddmm.template import place
from sparsebrain.pipeline.store import ArrayFile
from sparsebrain.pipeline.transcscn import BRAIN, SynthesisSettings, example_of, train
from sparsebrain.pipeline.transcscn.slicing import Example

STEPS = 60


def speed_up(title: str, work: Callable[[], Any], turns: int) -> None:
    def seconds(threads: int) -> float:
        with cpu_threads(threads):
            return timed(work)[1]

    seconds(2)
    table = pd.DataFrame({"one s": seconds(1), "two s": seconds(2)} for _ in range(turns))
    show(title, table.assign(ratio=table["one s"] / table["two s"]).quantile([0.25, 0.5, 0.75]))


def stored_pair(subject: str) -> Example:
    """On disk, where the command keeps them."""
    pair = [stripped_scan("brats", subject, contrast) for contrast in ("T1w", "T2w")]
    example, path = example_of(pair, BRAIN * (pair[0].data > 0), 1.0), RESULTS / "cores" / f"{subject}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, example.load())
    return Example(ArrayFile(path), example.affine)


def training() -> None:
    examples = [stored_pair(subject) for subject in subjects("brats", "train")]
    speed_up(f"{STEPS} training steps", partial(train, examples, [], 1, SynthesisSettings(steps=STEPS)), 15)


def registration() -> None:
    """The deformable step of a 1 mm brain to MNI space, up to the dense field."""
    settings, scan = RegistrationSettings(), read(next((DATA / "oasis" / "sub-1003").rglob("*_T1w.nii.gz")))
    template = standard_model(find_template(MNI_SPACE, None), settings).template
    subject = place(template, scan.holding(scan.data / scan.data[scan.data > 0].mean()), np.eye(4))
    register = Registration(template, settings)
    speed_up("One registration", lambda: register.space.displacement(register(subject)), 5)


if __name__ == "__main__":
    run_parts(training, registration)
