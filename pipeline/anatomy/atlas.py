"""Finding the brain in a head of any contrast, by fitting an atlas of tissue fractions.

Whatever the contrast, a scan is close to a weighted sum of tissue fractions. So the atlas is placed where
regression on its channels explains most of the scan. The fitted sum is then an atlas image in the scan's
own contrast, and a smooth deformation carries its outline onto the brain.
"""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from ..lddmm.maps import invert, pull
from ..lddmm.registration import Registration, Subject
from ..lddmm.settings import RegistrationSettings
from ..volume import Volume, bounding_box, transform_points, translation
from .alignment import fit_matrix, scatter, unexplained_variance, values_at

_SHELLS_MM = (0, 4, 8, 12, 16, 20)  # Layers around the brain stand in for skull, scalp and air.
_SKULL_BASE_MM = -15  # Below this height the layers hold face and neck, and get weights of their own.
_SPACING_MM = 3.0
_OUTLINE_MM = 0.0
_DEFORMATION = RegistrationSettings(window_mm=15, kernel_mm=10, regularisation=0.02, velocity_mm=8, iterations=(15,))


@dataclass(frozen=True)
class Atlas:
    """``channels`` holds GM, WM, CSF and then the layers around the brain. ``depth`` is mm outside it."""

    channels: Volume
    depth: Volume

    @classmethod
    def from_maps(cls, brain: Volume, grey: Volume, white: Volume) -> Self:
        """From a brain mask and two maps of tissue fractions on one grid."""
        maps = brain.holding(np.stack([brain.data, grey.data, white.data], dtype=np.float32))
        maps = maps.cropped(bounding_box(brain.data, 3)).resized(_SPACING_MM).padded(7)
        inside, grey_part, white_part = maps.data.clip(0, 1)
        distances = (ndimage.distance_transform_edt(side, maps.spacing) for side in (inside < 0.5, inside >= 0.5))
        outer, inner = ((d - _SPACING_MM).clip(0) for d in distances)
        depth = (outer - inner + (0.5 - inside) * _SPACING_MM).astype(np.float32)
        upper = ((maps.positions()[2] - _SKULL_BASE_MM) / 20 + 0.5).clip(0, 1)
        layers = [(1 - abs(depth - at) / 4).clip(0) * (1 - inside) for at in _SHELLS_MM]
        around = [layer * side for layer in layers for side in (upper, 1 - upper)]
        tissues = [grey_part, white_part, (inside - grey_part - white_part).clip(0)]
        return cls(maps.holding(np.stack([*tissues, *around], dtype=np.float32)), maps.holding(depth))

    def within(self, depth_mm: float) -> Volume:
        return self.depth.holding(self.depth.data < depth_mm)

    def locate(self, image: Volume, head: np.ndarray) -> tuple[np.ndarray, float]:
        """The affine from the atlas's mm to the scan's, and the share of variance that the fit explains."""
        scan = _tamed(image, head)
        heights = scan.positions()[2]
        filled = image.holding(head.astype(np.float32)).onto(scan).data > 0.5
        crown = scan.holding(filled & (heights > heights[filled].max() - 130)).centroid()
        centre, starts = self.within(0).centroid(), []
        for pitch, rise in itertools.product((-20, 0, 20), (-10, 10)):
            turn = np.eye(4)
            turn[:3, :3] = 0.93 * Rotation.from_euler("x", pitch, degrees=True).as_matrix()
            starts.append(translation(crown + np.array([0, 0, rise])) @ turn @ translation(-centre))

        for spacing, count, rigid, kept in ((12, 4000, True, 3), (8, 8000, False, 2), (4, 30_000, False, 1)):
            points = scatter(self.within(_SHELLS_MM[-1] - 4), count)
            cost = unexplained_variance(values_at(self.channels.smoothed_for(spacing), points))
            blurred = scan.smoothed_for(spacing)
            fits = sorted((fit_matrix(blurred, points, cost, start, rigid, 25) for start in starts), key=lambda f: f[1])
            starts = [matrix for matrix, _ in fits[:kept]]
        return starts[0], 1 - fits[0][1]

    def has_skull(self, image: Volume, affine: np.ndarray) -> bool:
        """Whether the scan has any signal where the scalp would be."""
        points = scatter(self.depth.holding(abs(self.depth.data - 10) < 3), 5000)
        voxels = transform_points(np.linalg.solve(image.affine, affine), points)
        seen = image.holding(np.ones_like(image.data)).at(voxels) > 0
        return bool(seen.any() and (image.at(voxels)[seen] > 0).mean() > 0.4)

    def intensities(self, warped: np.ndarray, depth_mm: float) -> np.ndarray:
        """Each channel's intensity in a scan on the atlas's grid, by regression up to ``depth_mm``."""
        used = self.within(depth_mm).data & (warped > 0)
        design = self.channels.data[:, used].astype(float)
        return np.linalg.solve(design @ design.T + 1e-3 * np.eye(len(design)), design @ warped[used])

    def outline(self, image: Volume, head: np.ndarray, affine: np.ndarray) -> np.ndarray:
        """The intracranial mask of a bias-corrected scan with skull."""
        subject = Subject(_tamed(image, head), affine)
        warped = subject.image.onto(self.depth, affine)
        for _ in range(2):
            weights = self.intensities(warped.data, _SHELLS_MM[-1]).astype(np.float32)
            lookalike = np.tensordot(weights, self.channels.data, 1)
            # Where the atlas or the scan has nothing to say, the two agree.
            known = (self.depth.data < _SHELLS_MM[-2]) & (warped.data > 0)
            registration = Registration(self.depth.holding(np.where(known, lookalike, warped.data)), _DEFORMATION)
            field = registration.space.displacement(registration(subject))
            warped = pull(subject.image, field, affine)
        depth = pull(self.depth.holding(self.depth.data - _SHELLS_MM[-1]), invert(field))
        return depth.onto(image, np.linalg.inv(affine)).data + _SHELLS_MM[-1] < _OUTLINE_MM


def _tamed(image: Volume, head: np.ndarray) -> Volume:
    """A coarse copy with mean 1 in the head, and its brightest fat clipped."""
    values = image.data[head]
    return image.holding(image.data.clip(0, np.percentile(values, 97)) / values.mean()).coarsened(2.0)
