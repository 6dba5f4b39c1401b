"""New people from one label map: younger or more atrophied, mirrored, deformed, and turned in the scanner."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import polar
from scipy.spatial.transform import Rotation

from .. import separable
from ..alignment import align_affine
from ..anatomy.structures import NUMBERS
from ..volume import Volume, bounding_box, grid_around, transform_points, translation
from .materials import MATERIAL, NO_STRUCTURE, STRUCTURE_OF, materials_of, share_of, table

_KNOTS = 11
_TURN_DEGREES = (13, 6, 6)  # Standard deviations of pitch, roll and yaw.
_GREY = ("cerebral_cortex", "cerebellar_cortex")


def smooth_noise(shape: tuple[int, ...], voxels: float, rng: np.random.Generator) -> np.ndarray:
    """Random values of about unit spread, on knots ``voxels`` apart along the last three axes, interpolated."""
    knots = [round(size / voxels) + 2 for size in shape[-3:]]
    return separable.resize(rng.standard_normal((*shape[:-3], *knots), np.float32), shape[-3:])


@dataclass(frozen=True)
class LabelledHead:
    """``right`` is 1 in the right hemisphere and -1 in the left. ``pose`` maps the atlas's mm to the head's."""

    materials: Volume
    right: np.ndarray
    pose: np.ndarray

    @classmethod
    def from_labels(cls, labels: Volume, atlas: Volume) -> Self:
        """``atlas`` is a stripped T1w template, which fixes the frame of poses."""
        materials = materials_of(labels)
        sided = NUMBERS[NUMBERS[:, 0] != NUMBERS[:, 1]]
        right = np.isin(labels.data, sided[:, 1]).astype(np.int8) - np.isin(labels.data, sided[:, 0])
        looks = table({"cerebral_white_matter": 1, "outer_csf": 0.25, "lateral_ventricle": 0.25, "dura": 0.1}, 0.7)
        brain = labels.holding(looks[materials] * (STRUCTURE_OF[materials] != NO_STRUCTURE))
        pose = align_affine(atlas, brain, translation(brain.centroid() - atlas.centroid()))
        upright = np.eye(4)
        upright[:3, :3] = polar(pose[:3, :3])[0].T
        return cls(Volume(materials, upright @ labels.affine), right, upright @ pose)


def _aged(materials: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move the cortex's two surfaces and the ventricles' walls."""
    aged = materials.copy()

    def grow(names: tuple[str, ...], into: tuple[str, ...], sigma: float, level: float) -> None:
        reached = share_of(materials, names, sigma) > level
        aged[reached & (table(dict.fromkeys(into, 1.0)) > 0)[materials]] = MATERIAL[names[0]]

    age = rng.random()
    if age < 0.65:  # The label maps are mostly of old people, whose sulci are wide.
        level = rng.uniform(0.2, 0.55)
        for name in _GREY:
            grow((name,), ("outer_csf",), 1.2, level)
    elif age > 0.85:
        grow(("outer_csf",), _GREY, 1.0, rng.uniform(0.25, 0.45))
    if age > 0.8:
        walls = ("cerebral_white_matter", "ependyma", "lesion")
        grow(("lateral_ventricle", "inferior_lateral_ventricle"), walls, 3.0, rng.uniform(0.1, 0.4))
    if rng.random() < 0.4:
        grow(("cerebral_cortex",), ("cerebral_white_matter",), 1.0, rng.uniform(0.3, 0.5))
    return aged


@dataclass(frozen=True)
class Person:
    """A head as it lies in the scanner.

    ``materials`` is on the label map's grid, and ``voxels`` says where on that grid each voxel of the
    scanner's 1 mm grid lies. ``structures`` and ``right`` are on the scanner's grid.
    """

    materials: np.ndarray
    voxels: np.ndarray
    structures: Volume
    right: np.ndarray
    pose: np.ndarray

    @classmethod
    def from_head(cls, head: LabelledHead, rng: np.random.Generator) -> Self:
        mirror = np.diag([rng.choice([-1, 1]), 1, 1, 1])
        motion = np.eye(4)
        turn = Rotation.from_euler("xyz", rng.normal(0, _TURN_DEGREES), degrees=True).as_matrix()
        motion[:3, :3] = turn * np.exp(rng.normal(0, 0.04) + rng.normal(0, 0.04, 3))
        to_scanner = motion @ mirror @ head.materials.affine
        filled = np.argwhere(head.materials.data[::4, ::4, ::4] != MATERIAL["air"]).T * 4.0
        places = transform_points(to_scanner, filled)
        grid = grid_around(places.min(1) - 5, places.max(1) + 5, 1.0)

        knots = np.stack(np.meshgrid(*(np.linspace(0, size - 1, _KNOTS) for size in grid.shape), indexing="ij"))
        knots = transform_points(np.linalg.solve(to_scanner, grid.affine), knots.astype(np.float32))
        knots += rng.uniform(0.3, 2.0) * rng.standard_normal(knots.shape, np.float32)
        voxels = separable.resize(knots, grid.shape)

        materials = _aged(head.materials.data, rng)
        nearest = np.ravel_multi_index(tuple((voxels + 0.5).astype(np.int32)), materials.shape, mode="clip")
        structures = grid.holding(STRUCTURE_OF[materials].ravel()[nearest])
        right = head.right.ravel()[nearest] * np.int8(mirror[0, 0])
        return cls(materials, voxels, structures, right, motion @ mirror @ head.pose @ mirror)

    def placed(self, image: np.ndarray) -> Volume:
        """An image on the label map's grid, on the scanner's. Interpolation gives it partial volumes."""
        return self.structures.holding(Volume(image, np.eye(4)).at(self.voxels))

    @property
    def brain_box(self) -> tuple[slice, ...]:
        return bounding_box(self.structures.data != NO_STRUCTURE)
