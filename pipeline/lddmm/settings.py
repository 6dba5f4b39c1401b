"""Hyperparameters of registration."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from ..errors import require


@dataclass(frozen=True)
class RegistrationSettings:
    """LDDMM and the template. ``docs/settings.md`` explains each field."""

    momentum: Literal["vector", "scalar"] = "vector"
    similarity: Literal["correlation", "difference"] = "correlation"
    window_mm: float = 0.0
    kernel_mm: float = 0.0
    kernel_order: int = 2
    regularisation: float = 0.001
    velocity_mm: float = 2.5
    time_steps: int = 2
    iterations: tuple[int, ...] = (60, 30, 20)
    refine_iterations: int = 20
    template_mm: float = 0.0
    template_rounds: int = 4
    template_subjects: int = 100
    wide_share: float = 3.0
    evenness: float = 0.1
    matching_mm: float = 1.25
    blur: float = 1.5
    noise: float = 0.005

    def __post_init__(self) -> None:
        require(self.iterations, "iterations needs at least one level")
        for name in ("kernel_order", "velocity_mm", "time_steps", "template_rounds", "noise"):
            require(getattr(self, name) > 0, f"{name} must be above 0")

    def at_voxel(self, voxel_mm: float) -> Self:
        """With the lengths that are 0 set for a template of this voxel. Below 1 mm, the anatomy sets the scale."""
        kernel_mm = self.kernel_mm or round(max(3.0, 1.5 * voxel_mm), 2)
        window_mm = self.window_mm or round(6.0 + 3 * max(voxel_mm, 1), 2)
        return replace(self, kernel_mm=kernel_mm, window_mm=window_mm)


PLAIN = RegistrationSettings(kernel_mm=4, velocity_mm=3, wide_share=0, evenness=0, matching_mm=0, blur=1, noise=0.001)
"""One kernel, and images as sharp as each level allows. It serves where no Jacobian is read, and in format 1."""
