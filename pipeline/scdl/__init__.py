"""Predicting initial momenta from appearance, by semi-coupled dictionary learning."""

from .cascade import Cascade
from .coupled import learn_cdl, learn_scdl
from .dictionary import lasso, learn_dictionary
from .patches import Patches
from .settings import PredictionSettings

__all__ = ["Cascade", "Patches", "PredictionSettings", "lasso", "learn_cdl", "learn_dictionary", "learn_scdl"]
