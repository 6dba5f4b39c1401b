"""Hyperparameters of deformation prediction."""

from dataclasses import dataclass
from typing import Literal

from ..errors import require


@dataclass(frozen=True)
class PredictionSettings:
    """The cascade and its dictionaries. ``docs/settings.md`` explains each field."""

    appearance: Literal["force", "difference"] = "force"
    stages: int = 4
    atoms: int = 128
    patch_2d: int = 7
    patch_3d: int = 4
    stride_2d: int = 3
    stride_3d: int = 3
    samples: int = 10_000
    rounds: int = 2
    appearance_sparsity: float = 0.05
    momentum_sparsity: float = 0.02
    coupling: float = 0.05
    mapping_penalty: float = 1.0
    cases: int = 0
    fewest_subjects: int = 5
    coarse_stages: tuple[int, ...] = (6, 8)

    def cases_for(self, voxels: int) -> int:
        """The training cases for a template of so many voxels. The larger it is, the more patches each case gives."""
        return self.cases or min(max(30_000_000 // voxels, 12), 100)

    def schedule(self) -> list[int]:
        """For each stage in turn, how many halvings below the finest level it works."""
        counts = [*self.coarse_stages, self.stages]
        return [len(counts) - 1 - level for level, count in enumerate(counts) for _ in range(count)]

    def __post_init__(self) -> None:
        for name in [
            "atoms",
            "patch_2d",
            "patch_3d",
            "stride_2d",
            "stride_3d",
            "samples",
            "rounds",
            "coupling",
            "mapping_penalty",
        ]:
            require(getattr(self, name) > 0, f"{name} must be above 0")
        require(self.stride_2d <= self.patch_2d and self.stride_3d <= self.patch_3d, "a stride exceeds its patch")
