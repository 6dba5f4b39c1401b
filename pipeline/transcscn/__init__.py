"""Synthesis of one contrast from others, by a transferable convolutional sparse coding network."""

from ..anatomy.regions import BRAIN, HEAD
from .inference import synthesize
from .settings import SynthesisSettings
from .slicing import Example, example_of
from .training import Run, Trained, train
from .unpaired import Cohort, train_unpaired

__all__ = [
    "BRAIN",
    "HEAD",
    "Cohort",
    "Example",
    "Run",
    "SynthesisSettings",
    "Trained",
    "example_of",
    "synthesize",
    "train",
    "train_unpaired",
]
