"""Hyperparameters of registration."""

from dataclasses import dataclass
from typing import Literal

from ..errors import require


@dataclass(frozen=True)
class RegistrationSettings:
    """LDDMM and the template. ``docs/settings.md`` explains each field."""

    momentum: Literal["vector", "scalar"] = "vector"
    similarity: Literal["correlation", "difference"] = "correlation"
    window_mm: float = 12.0
    kernel_mm: float = 4.0
    kernel_order: int = 2
    regularisation: float = 0.001
    velocity_mm: float = 3.0
    time_steps: int = 2
    iterations: tuple[int, ...] = (20, 60)
    refine_iterations: int = 18
    template_mm: float = 0.0
    template_rounds: int = 4
    template_subjects: int = 100

    def __post_init__(self) -> None:
        require(self.iterations, "iterations needs at least one level")
        for name in ("window_mm", "kernel_mm", "kernel_order", "velocity_mm", "time_steps", "template_rounds"):
            require(getattr(self, name) > 0, f"{name} must be above 0")
