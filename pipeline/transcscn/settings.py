"""Hyperparameters of synthesis."""

from dataclasses import dataclass
from math import prod
from typing import Any

from ..errors import require


@dataclass(frozen=True)
class SynthesisSettings:
    """The network, its objective and its training. ``docs/settings.md`` explains each field."""

    filters: tuple[int, ...] = (32, 32, 32, 64, 64)
    strides: tuple[int, ...] = (1, 2, 1, 2, 1)
    context_slices: int = 1
    context_mm: float = 3.0
    finest_pixel_mm: float = 1.0

    sparsity: float = 0.2
    projector_penalty: float = 0.15
    structure_weight: float = 0.3
    reconstruction_weight: float = 0.0
    association_weight: float = 0.0
    normalisation_weight: float = 0.0
    mmd_weight: float = 0.0
    laplacian_weight: float = 0.0
    subspace_weight: float = 0.0

    pretraining_rounds: int = 0
    steps: int = 8000
    epochs: int = 0
    batch_size: int = 16
    crop: int = 32
    learning_rate: float = 0.012
    basis_interval: int = 20
    augmentation: float = 0.4

    steps_per_pair: int = 1000
    adaptation_share: float = 0.5

    few_pairs: int = 6
    unpaired_steps: int = 1600
    matching_rounds: int = 1
    partners: int = 2

    def __post_init__(self) -> None:
        require(len(self.filters) == len(self.strides), "filters and strides need one entry for each layer")
        require(min(self.filters, default=0) > 0 and min(self.strides) > 0, "filters and strides start at 1")
        require(self.crop % self.total_stride == 0, f"crop must be a multiple of {self.total_stride}")
        require(self.crop >= max(8, 2 * self.total_stride), "crop is too small for these strides")
        require(self.batch_size >= 2, "batch_size starts at 2")
        positive = ("steps", "learning_rate", "context_mm", "finest_pixel_mm", "projector_penalty")
        for name in (*positive, "steps_per_pair", "adaptation_share", "unpaired_steps", "matching_rounds", "partners"):
            require(getattr(self, name) > 0, f"{name} must be above 0")

    @property
    def total_stride(self) -> int:
        return prod(self.strides)

    @property
    def depth(self) -> int:
        """How many slices the network sees at once."""
        return 2 * self.context_slices + 1

    @property
    def shape(self) -> dict[str, Any]:
        """The fields in which a network must agree with the one that it starts from."""
        return {name: getattr(self, name) for name in ("filters", "strides", "context_slices", "context_mm")}

    @property
    def regularised(self) -> bool:
        """Whether any term needs the target's own codes."""
        terms = ("reconstruction", "association", "normalisation", "mmd", "laplacian", "subspace")
        return any(getattr(self, f"{term}_weight") for term in terms)
