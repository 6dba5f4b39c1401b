"""What one more iteration of each long loop asks of a GPU. ``counts`` is a `Counter` that the device keeps."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np
from support import phantom

from sparsebrain.pipeline import lbfgs
from sparsebrain.pipeline.backend import device_module, read_numbers
from sparsebrain.pipeline.graphs import Replay
from sparsebrain.pipeline.lddmm import RegistrationSettings, Space, Subject
from sparsebrain.pipeline.lddmm.registration import Match
from sparsebrain.pipeline.transcscn import BRAIN, Run, SynthesisSettings, example_of, train
from sparsebrain.pipeline.volume import translation

_FULL_MEMORY = 7  # From this iteration on, L-BFGS holds all its pairs.


@contextmanager
def without_graphs():
    """Every kernel is launched by itself."""
    with patch.object(Replay, "_record"):
        yield


def _of_last_iteration(counts, run, iterations):
    run(1)  # It uploads what is kept from run to run.
    totals = []
    for length in (iterations - 1, iterations):
        counts.clear()
        run(length)
        totals.append(Counter(counts))
    return totals[1] - totals[0]


def lddmm_iteration(counts):
    """At the default settings, with a line search that accepts its first step."""
    template = phantom((12, 12, 12), np.random.default_rng(0))
    space = Space(template.holding(device_module("cuda").asarray(template.data)), RegistrationSettings())
    match, reads = Match(space, Subject(template, translation([2, 1, 0]))), count(1)

    def falling(*numbers):
        """A device that only counts gives zeros, at which L-BFGS would stop."""
        return [1 / next(reads)] * len(read_numbers(*numbers))

    with patch.object(lbfgs, "read_numbers", falling):
        return _of_last_iteration(counts, lambda length: match.optimise(space.zero(), length), _FULL_MEMORY)


def training_step(counts, **changes):
    """Of the default network, with the drawing of its batch."""
    source = phantom((40, 40, 12), np.random.default_rng(0))
    examples = [example_of([source, source], BRAIN * (source.data > 0), 2.0)]
    settings = SynthesisSettings(**changes)

    def run(steps):
        train(examples, [], 1, replace(settings, steps=steps), Run(device="cuda"))

    return _of_last_iteration(counts, run, 3)
