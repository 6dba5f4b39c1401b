"""Finding the brain in a head of any contrast, by fitting an atlas of tissue fractions.

Whatever the contrast, a scan is close to a weighted sum of tissue fractions. So the atlas is placed where
regression on its channels explains most of the scan. The fitted sum is then an atlas image in the scan's
own contrast, and a smooth deformation carries its outline onto the brain.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..alignment import fit_matrix, scatter, unexplained_variance, values_at
from ..lddmm.maps import invert, pull
from ..lddmm.registration import Registration
from ..lddmm.settings import PLAIN
from ..lddmm.subject import Subject
from ..volume import Volume, bounding_box, translation

_SKULL_MM = 3.5  # How far outside the brain the skull's dark band is centred.
_REACH_MM = 12  # How far outside the brain the atlas has anything to say.
_SKULL_BASE_MM = -15  # Below this height, what surrounds the brain is face and neck.
_SPACING_MM = 3.0
_OUTLINE_MM = 1.5
_DEFORMATION = replace(PLAIN, window_mm=15, kernel_mm=10, regularisation=0.02, velocity_mm=8, iterations=(15,))


@dataclass(frozen=True)
class Atlas:
    """The channels of a head and of a stripped brain, and ``depth``, the distance in mm outside the brain.

    Both begin with a constant, GM minus WM, and CSF. The scalp has no channel and so must be about as
    bright as the brain: given one, the atlas would shrink until that channel lay on the skull.
    """

    head: Volume
    brain: Volume
    depth: Volume

    @classmethod
    def from_maps(cls, brain: Volume, grey: Volume, white: Volume) -> Self:
        """From a brain mask and two maps of tissue fractions on one grid."""
        maps = brain.holding(np.stack([brain.data, grey.data, white.data], dtype=np.float32))
        maps = maps.cropped(bounding_box(brain.data, 3)).resized(_SPACING_MM).padded(6)
        inside, grey_part, white_part = maps.data.clip(0, 1)
        distances = (ndimage.distance_transform_edt(side, maps.spacing) for side in (inside < 0.5, inside >= 0.5))
        outer, inner = ((d - _SPACING_MM).clip(0) for d in distances)
        depth = (outer - inner + (0.5 - inside) * _SPACING_MM).astype(np.float32)
        skull = (1 - abs(depth - _SKULL_MM) / 5).clip(0) * (1 - inside)
        face = (0.5 - (maps.positions()[2] - _SKULL_BASE_MM) / 20).clip(0, 1) * (1 - inside)
        shared = [np.ones_like(depth), grey_part - white_part, (inside - grey_part - white_part).clip(0)]
        head = maps.holding(np.stack([*shared, skull, face], dtype=np.float32))
        stripped = maps.holding(np.stack([*shared, 1 - inside], dtype=np.float32))
        return cls(head, stripped, maps.holding(depth))

    def within(self, depth_mm: float) -> Volume:
        return self.depth.holding(self.depth.data < depth_mm)

    def locate(self, image: Volume, head: np.ndarray, stripped: bool) -> tuple[np.ndarray, float]:
        """The affine from the atlas's mm to the scan's, and the share of variance that the fit explains."""
        scan = _tamed(image, head, stripped)
        heights = scan.positions()[2]
        filled = image.holding(head.astype(np.float32)).onto(scan).data > 0.5
        crown = scan.holding(filled & (heights > heights[filled].max() - 130)).centroid()
        centre, starts = self.within(0).centroid(), []
        for pitch, rise in itertools.product((-20, 0, 20), (-10, 10)):
            turn = np.eye(4)
            turn[:3, :3] = 0.93 * Rotation.from_euler("x", pitch, degrees=True).as_matrix()
            starts.append(translation(crown + np.array([0, 0, rise])) @ turn @ translation(-centre))

        predictors = self.brain if stripped else self.head
        for spacing, count, stiffness, kept in ((10, 4000, 10, 3), (6, 10_000, 2, 2), (4, 30_000, 1, 1)):
            points = scatter(self.within(_REACH_MM), count)
            cost = unexplained_variance(values_at(predictors.smoothed_for(spacing), points))
            blurred = scan.smoothed_for(spacing)
            fits = [fit_matrix(blurred, points, cost, start, stiffness, 25) for start in starts]
            fits.sort(key=lambda fit: fit[1])
            starts = [matrix for matrix, _ in fits[:kept]]
        return starts[0], 1 - fits[0][1]

    def _regress(self, channels: Volume, warped: np.ndarray, depth_mm: float) -> np.ndarray:
        used = self.within(depth_mm).data & (warped > 0)
        design = channels.data[:, used].astype(float)
        return np.linalg.solve(design @ design.T + 1e-3 * np.eye(len(design)), design @ warped[used]).astype(np.float32)

    def fluid_over_white(self, image: Volume, affine: np.ndarray) -> float:
        """The ratio of those two tissues' intensities deep in the brain, which tells T1w from T2w."""
        level, grey_excess, fluid_excess, _ = self._regress(
            self.brain, image.coarsened(2.0).onto(self.depth, affine).data, -6
        )
        return float((level + fluid_excess) / (level - grey_excess)) if level > grey_excess else np.nan

    def outline(self, image: Volume, head: np.ndarray, affine: np.ndarray) -> np.ndarray:
        """The intracranial mask of a bias-corrected scan with skull."""
        subject = Subject(_tamed(image, head, False), affine)
        warped = subject.image.onto(self.depth, affine).data
        lookalike = np.tensordot(self._regress(self.head, warped, _REACH_MM), self.head.data, 1)
        # Where the scan has no data the two are made to agree, and far from the brain the atlas is flat.
        template = self.depth.holding(np.where(warped > 0, lookalike, 0))
        registration = Registration(template, _DEFORMATION)
        inverse = invert(registration.space.displacement(registration(subject)))
        margin = pull(self.depth.holding(_REACH_MM - self.depth.data), inverse)
        return margin.onto(image, np.linalg.inv(affine)).data > _REACH_MM - _OUTLINE_MM


def _tamed(image: Volume, head: np.ndarray, stripped: bool) -> Volume:
    """A coarse copy in which tissue is about 1, and bright fat is clipped.

    The air around a head is set to 1 too. Its edge would otherwise outweigh the skull's dark band.
    """
    scan = image.coarsened(2.0)
    inside = image.holding(head.astype(np.float32)).onto(scan).data > 0.5
    depth = ndimage.distance_transform_edt(inside, scan.spacing)
    tissue = np.median(scan.data[(depth > depth.max() / 2) & (scan.data > 0)])
    values = (scan.data / tissue).clip(0, 1.5)
    return scan.holding(values if stripped else np.where(depth > 4, values, values.clip(1)))
