"""Convex convolutional sparse coding and filter learning, by ADMM."""

from .coding import Coding, sparse_code
from .learning import Learned, learn_filters, ridge

__all__ = ["Coding", "Learned", "learn_filters", "ridge", "sparse_code"]
