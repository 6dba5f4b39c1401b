"""Simulated heads for the demo and the tests: an atlas's anatomy, deformed, moved and imaged with flaws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from . import separable
from .anatomy.tissues import hard_labels
from .lddmm.maps import pull
from .volume import Volume, bounding_box, grid_around, translation

_SIGNALS = {  # GM, WM, CSF, skull, scalp
    "T1w": (0.68, 1.0, 0.22, 0.08, 1.1),
    "T2w": (0.52, 0.36, 1.0, 0.05, 0.4),
    "PDw": (0.8, 0.62, 1.0, 0.08, 0.8),
    "FLAIR": (0.9, 0.66, 0.14, 0.06, 0.6),
}
_FLUID_MM, _SKULL_MM, _SCALP_MM = 2.5, 8.5, 15


def _smooth_noise(shape: tuple[int, ...], knots: int, rng: np.random.Generator) -> np.ndarray:
    """Random values of about unit spread on a few knots, interpolated to ``shape``."""
    return separable.resize(rng.standard_normal((*shape[:-3], knots, knots, knots), np.float32), shape[-3:])


@dataclass(frozen=True)
class Head:
    """``fractions`` holds GM, WM, CSF, skull and scalp."""

    fractions: Volume

    @classmethod
    def from_maps(cls, brain: Volume, grey: Volume, white: Volume) -> Self:
        """Sharpen an atlas's tissue maps, and wrap them in fluid, skull and scalp."""
        maps = brain.holding(np.stack([brain.data, grey.data, white.data], dtype=np.float32))
        maps = maps.cropped(bounding_box(brain.data)).resized(2.0).padded(10)
        inside, grey_part, white_part = maps.data.clip(0, 1)
        distance = separable.smooth(ndimage.distance_transform_edt(inside < 0.5, maps.spacing), [0.7] * 3)
        cavity, skull, scalp = ((edge + 1 - distance).clip(0, 2) / 2 for edge in (_FLUID_MM, _SKULL_MM, _SCALP_MM))
        tissues = np.stack([grey_part, white_part, 1.8 * (1 - grey_part - white_part).clip(0)]) ** 3
        layers = [*(cavity * tissues / tissues.sum(0)), skull - cavity, scalp - skull]
        return cls(maps.holding(np.stack(layers, dtype=np.float32)))

    def individual(self, rng: np.random.Generator) -> Self:
        """Another person: a smooth random deformation, and another size."""
        shape = (3, *self.fractions.shape)
        field = self.fractions.holding(2.5 * _smooth_noise(shape, 6, rng) + 1.2 * _smooth_noise(shape, 13, rng))
        warped = pull(self.fractions, field)
        return type(self)(Volume(warped.data, np.diag([*rng.normal(0.92, 0.025, 3), 1]) @ warped.affine))

    def scan(self, contrast: str, voxel_mm: float, rng: np.random.Generator) -> tuple[Volume, Volume]:
        """An image with head motion, a bias field and Rician noise; and its true labels, 1 GM, 2 WM, 3 CSF."""
        motion = translation(rng.normal(0, 1.5, 3))
        motion[:3, :3] = Rotation.from_rotvec(rng.normal(0, 0.03, 3)).as_matrix()
        grid = grid_around(np.array([-90, -120, -84]), np.array([90, 90, 96]), voxel_mm)
        fractions = self.fractions.smoothed_for(voxel_mm).onto(grid, motion).data
        signal = np.tensordot(np.array(_SIGNALS[contrast]) * rng.normal(1, 0.015, 5), fractions, 1)
        noise = rng.normal(0, 0.015, (2, *grid.shape))
        image = np.hypot(signal * np.exp(0.1 * _smooth_noise(grid.shape, 3, rng)) + noise[0], noise[1])
        labels = hard_labels(fractions[:3]) * (fractions[:3].sum(0) > 0.5)
        return grid.holding((image * rng.uniform(600, 1200)).astype(np.float32)), grid.holding(labels)
