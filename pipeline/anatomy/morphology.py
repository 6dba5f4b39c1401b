"""Masks from thresholds and shape alone."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from .. import separable
from ..errors import require
from ..volume import Volume

_ABOVE_AIR = 0.3  # Of Otsu's threshold, which lies between dark and bright tissue.
_SOLID, _SEALED, _DEEP_INSIDE = 0.4, 0.2, 0.85  # Levels of a blurred mask: as it is, widened, and narrowed again.
_WITHIN_15_MM = 0.025  # Of a mask blurred by 8 mm.


def otsu(values: np.ndarray) -> float:
    """The threshold that best splits ``values`` in two."""
    counts, edges = np.histogram(values, 256, (0, np.percentile(values, 99.5)))
    return float(threshold_otsu(hist=(counts, edges[1:])))


def largest_part(mask: np.ndarray) -> np.ndarray:
    labels, count = ndimage.label(mask)
    require(count, "nothing in the image stands out from its background")
    return labels == 1 + np.argmax(np.bincount(labels.ravel())[1:])


def fill_holes(mask: np.ndarray, in_plane: bool = False) -> np.ndarray:
    """Add the parts of the background that are closed off from its border, in 3D or within axial slices."""
    links = ndimage.generate_binary_structure(3, 1)
    if in_plane or mask.shape[2] == 1:
        links[..., ::2] = False
    return ndimage.binary_fill_holes(mask, links)


def head_mask(image: Volume) -> np.ndarray:
    """Everything inside the skin; for a stripped scan, the brain."""
    coarse = image.coarsened(2.0)
    bright = coarse.data > _ABOVE_AIR * otsu(coarse.data[coarse.data > 0])
    solid = largest_part(separable.smooth(bright.astype(np.float32), 2 / coarse.spacing) > _SOLID)
    sealed = fill_holes(separable.smooth(solid.astype(np.float32), 5 / coarse.spacing) > _SEALED, in_plane=True)
    head = solid | (separable.smooth(sealed.astype(np.float32), 5 / coarse.spacing) > _DEEP_INSIDE)
    return separable.resize(fill_holes(head, in_plane=True).astype(np.float32), image.shape) > 0.5


def around_brain(image: Volume, brain: np.ndarray) -> np.ndarray:
    """Whatever has signal within about 15 mm of the brain: skull and scalp, even where too dark for `head_mask`."""
    return (separable.smooth(brain.astype(np.float32), 8 / image.spacing) > _WITHIN_15_MM) & (image.data > 0)


def brain_of_slice(image: Volume) -> np.ndarray | None:
    """The brain in a single slice, which the anatomy model cannot read; ``None`` if it is stripped already.

    Erosion parts the brain from the scalp. A stripped slice has nothing but zeros around what is left.
    """
    spacing, support = image.spacing[:2], image.data[..., 0] > 0
    bright = image.data[..., 0] > 0.5 * np.median(image.data[head_mask(image)])
    core = largest_part(ndimage.distance_transform_edt(bright, spacing) > 3)
    near = ndimage.distance_transform_edt(~core, spacing)
    brain = ndimage.binary_fill_holes(near <= 5)
    return None if (brain & support).sum() > 0.85 * support.sum() else brain[..., None]
