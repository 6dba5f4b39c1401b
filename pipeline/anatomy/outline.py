"""A brain's border and structures at 2 mm, and the contrast that its scan looks like."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .. import separable
from ..contrasts import CONTRASTS
from ..errors import require
from ..volume import Volume, bounding_box
from . import stages
from .morphology import fill_holes, largest_part
from .structures import INDEX, MEMBERS
from .survey import Survey, survey
from .views import VIEWS, Networks, predict, softmax

_COARSE_MM = 3.0  # With no voxel edge finer than this, more views add nothing.
_NEAR = 0.03  # Of the survey's blurred mask: within about 12 mm of it.

# The label maps come from FreeSurfer, which draws these structures wider or narrower than people do.
_LOG_ODDS = {"pallidum": 0.4, "putamen": -0.3, "caudate": -1, "hippocampus": -1.3, "amygdala": -1.3, "brain_stem": -0.5}
_SURELY_BRAIN = 0.7  # Their fluid also takes in a little of the skull.


@dataclass(frozen=True)
class Outline:
    """What the anatomy model makes of an uncorrected scan.

    Attributes
    ----------
    structures : Volume
        The probability of each of `STRUCTURES`, on a grid around the brain. Their sum is that of the brain.
    right : numpy.ndarray
        On that grid: positive in the right hemisphere, and negative in the left.
    pose : numpy.ndarray
        The 4×4 matrix from the ICBM152 atlas's millimetres to the scan's.
    size : float
        The scale of the networks' voxels; 1 for a brain of ordinary size.
    likeness : numpy.ndarray
        The probability that the scan is each of T1w, T2w, PDw and FLAIR.
    """

    structures: Volume
    right: np.ndarray
    pose: np.ndarray
    size: float
    likeness: np.ndarray

    @property
    def contrast(self) -> str:
        return CONTRASTS[self.likeness.argmax()]

    def brain(self, grid: Volume) -> np.ndarray:
        """The intracranial mask, on the scan's grid."""
        return self.structures.holding(self.structures.data.sum(0)).averaged_onto(grid).data > _SURELY_BRAIN

    def tissues(self) -> Volume:
        """The fractions of GM and WM, and then of all else, on the outline's own grid."""
        solid = np.tensordot(MEMBERS[:2], self.structures.data, 1)
        return self.structures.holding(np.stack([*solid, 1 - solid.sum(0)]))


def outline(networks: Networks, image: Volume, found: Survey | None = None) -> Outline:
    """Find the brain and its structures in a volume of any contrast, with or without skull.

    Parameters
    ----------
    networks : mapping
        ``anatomy_model().networks``, from `sparsebrain.interfaces.anatomy`.
    image : Volume
        In any units, and not negative, with its axes nearest RAS. It may have a bias field.
    found : Survey, optional
        The brain's rough place, where that is known already.

    Returns
    -------
    Outline
        For `bias_field` and `find_tissues`.
    """
    found = found or survey(networks, image)
    grid = image.resized(stages.OUTLINE_MM * found.size)
    rough = found.brain.holding(found.brain.data.astype(np.float32)).averaged_onto(grid).data > 0.5
    box = bounding_box(rough, round(stages.OUTLINE_MARGIN_MM / stages.OUTLINE_MM))
    grid, rough = grid.cropped(box), rough[box]
    near = separable.smooth(rough.astype(np.float32), [3.0] * 3) > _NEAR
    views = VIEWS if image.spacing.min() < _COARSE_MM * found.size else VIEWS[2:]
    outputs = predict(networks["outline"], stages.outline_scene(grid, rough, found.pose), near, views)

    for name, shift in _LOG_ODDS.items():
        outputs[INDEX[name]] += shift
    shares = softmax(outputs[stages.CLASSES])[:-1] + np.float32(1e-7)
    total = shares.sum(0)
    require((total[near] > 0.5).any(), "no head could be found in the scan")
    solid = fill_holes(largest_part((total > 0.5) & near))
    inside = np.where(solid, total.clip(0.51), total.clip(0, 0.49) * ndimage.binary_dilation(solid))
    inside[ndimage.binary_erosion(solid)] = 1
    likeness = softmax(outputs[stages.CONTRAST][:, solid & (grid.data > 0)]).mean(1)
    left, right = outputs[stages.SIDE]
    return Outline(grid.holding(shares * (inside.clip(1e-6) / total)), right - left, found.pose, found.size, likeness)
