"""A brain to be registered, and which parts of it hold data."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.linalg import polar

from .. import separable
from ..cuts import find_cuts
from ..errors import require
from ..volume import Volume, bounding_box, translation

_MARGIN_MM = 12.0  # How far a gap is filled in, and so how far a map may stray into it unharmed.
_RIM_MM = 1.0  # Voxels this near to a gap are partly in it.
_THINNEST_GAP_MM = 3.0
_OUTLINE_MM, _SKULL_MM = 3.0, 6.0


@dataclass(frozen=True)
class Subject:
    """A brain, and where it lies in a template's space.

    Attributes
    ----------
    image : Volume
        The brain, with a mean of 1 and zeros around it.
    affine : numpy.ndarray
        The 4×4 matrix from the template's RAS millimetres to the image's.
    weight : Volume, optional
        1 where the image holds data, and 0 in lesions and beyond a cut field of view. It keeps its edge
        values past its edge. What has no weight pulls on nothing.
    """

    image: Volume
    affine: np.ndarray
    weight: Volume | None = None

    def known(self, grid: Volume) -> np.ndarray:
        """Where on a grid in the template's space the subject has data, going by the affine alone."""
        if self.weight is None:
            return np.ones(grid.shape, bool)
        return self.weight.onto(grid, self.affine, extend=True).data > 0.5


def _blank_parts(brain: Volume, mask: np.ndarray) -> np.ndarray:
    """Thick stretches of zeros that reach into the mask from outside, as resampling a cut scan leaves them."""
    blank = brain.data == 0
    core = blank & mask
    if core.any():
        core = separable.smooth(core.astype(np.float32), _THINNEST_GAP_MM / 2 / brain.spacing) > 0.9
    if not core.any():
        return core
    parts, _ = ndimage.label(blank)
    outside = parts == parts[0, 0, 0]
    near = separable.smooth((core & outside).astype(np.float32), _MARGIN_MM / 2 / brain.spacing) > 0.01
    return outside & near


def _filled_in(brain: Volume, known: np.ndarray) -> Volume:
    """Gaps take the values around them, so that they have no edge to be mistaken for the brain's."""
    sums, counts = separable.smooth(np.stack([brain.data * known, known]), _MARGIN_MM / 3 / brain.spacing)
    return brain.holding(np.where(known, brain.data, sums / (counts + np.float32(1e-3))))


def roughly_placed(image: Volume, mask: np.ndarray, pose: np.ndarray, lesion: np.ndarray | None = None) -> Subject:
    """The stripped brain, with its centre of mass at the origin and only the rotation of ``pose``.

    Its weight leaves out the ``lesion`` mask, and whatever a short field of view has cut off.
    """
    box = bounding_box(mask)
    hurt = np.zeros_like(mask) if lesion is None else lesion
    tight = image.cropped(box).holding(np.stack([image.data[box] * mask[box], mask[box], hurt[box]]))
    roomy = tight.padded(np.ceil(_MARGIN_MM / image.spacing).astype(int))
    brain, inside, gaps = roomy.holding(roomy.data[0]), roomy.data[1] > 0, roomy.data[2] > 0
    gaps |= _blank_parts(brain, inside)
    for cut in find_cuts(inside, image.spacing):
        gaps[cut.beyond] = True

    weight = None
    if gaps.any():
        known = separable.smooth(gaps.astype(np.float32), _RIM_MM / image.spacing) < 0.1
        require(brain.data[known].any(), "nothing of the brain is left outside its lesion")
        brain = _filled_in(brain.holding(brain.data / brain.data[known & inside].mean()), known)
        weight = brain.holding(known.astype(np.float32))
    else:
        brain = tight.holding(tight.data[0])
    affine = translation(brain.centroid())
    affine[:3, :3] = polar(pose[:3, :3])[0]
    return Subject(brain, affine, weight)


def with_skull(image: Volume, mask: np.ndarray) -> np.ndarray:
    """A brain mask, widened into whatever the scan shows around it."""
    is_near = separable.smooth(mask.astype(np.float32), _SKULL_MM / 2 / image.spacing) > 0.025
    return mask | (is_near & (image.data > 0))


def without_outline(subject: Subject) -> Subject:
    """With no weight near the image's outline. Between one person's scans, that shows only how each was masked."""
    image = subject.image.padded(np.ceil(_OUTLINE_MM / subject.image.spacing).astype(int))
    is_inner = separable.smooth((image.data > 0).astype(np.float32), _OUTLINE_MM / 1.5 / image.spacing) > 0.93
    weight = subject.weight.onto(image, extend=True).data if subject.weight else np.float32(1)
    return Subject(subject.image, subject.affine, image.holding(is_inner * weight))
