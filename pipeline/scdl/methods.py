"""The three ways to a subject's momentum: predicted, predicted and then refined, or optimised from zero."""

import numpy as np

from ..backend import to_numpy
from ..lddmm.registration import Match, Registration
from ..lddmm.subject import Subject
from .cascade import Cascade

METHODS = ("predict", "refine", "optimize")


def find_momentum(registration: Registration, cascade: Cascade | None, subject: Subject, method: str) -> np.ndarray:
    """The deformable step, by one of `METHODS`."""
    if method == "optimize":
        return to_numpy(registration(subject))
    assert cascade is not None
    momentum = cascade(subject)
    if method == "refine":
        momentum = Match(registration.space, subject).optimise(momentum, registration.settings.refine_iterations)
    return to_numpy(momentum)
