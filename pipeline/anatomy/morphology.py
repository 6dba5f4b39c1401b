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
_STRIPPED_EXCESS, _STRIPPED_FILL = 1.08, 0.9  # The most nonzero voxels, over the head's and over the array's.
_SKULL_DEPTH_MM, _CROWN_MM = (7, 15), 80
_SKULL_DARKNESS, _LEAST_SKULL = 0.35, 0.15  # Of the brain's median; and the share of the band that is so dark.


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
    labels, count = ndimage.label(~np.pad(mask, 1), links)
    open_air = np.zeros(count + 1, bool)
    open_air[labels[0, 0]] = True
    return ~open_air[labels[1:-1, 1:-1, 1:-1]]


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


def is_stripped(image: Volume, head: np.ndarray) -> bool:
    """Whether a volume has only zeros around it, and under its surface no dark band that could be skull."""
    if np.count_nonzero(image.data) > min(_STRIPPED_EXCESS * np.count_nonzero(head), _STRIPPED_FILL * head.size):
        return False
    coarse = image.coarsened(2.0)
    inside = image.holding(head.astype(np.float32)).onto(coarse).data > 0.5
    heights = coarse.positions()[2]
    depth = ndimage.distance_transform_edt(inside, coarse.spacing)
    band = (depth > _SKULL_DEPTH_MM[0]) & (depth < _SKULL_DEPTH_MM[1]) & (heights > heights[inside].max() - _CROWN_MM)
    dark = coarse.data[band] < _SKULL_DARKNESS * np.median(coarse.data[depth > depth.max() / 2])
    return bool(dark.sum() <= _LEAST_SKULL * dark.size)


def brain_of_slice(image: Volume) -> np.ndarray | None:
    """The brain in a single slice, which no atlas can be fitted to; ``None`` if it is stripped already.

    Erosion parts the brain from the scalp. A stripped slice has nothing but zeros around what is left.
    """
    spacing, support = image.spacing[:2], image.data[..., 0] > 0
    bright = image.data[..., 0] > 0.5 * np.median(image.data[head_mask(image)])
    core = largest_part(ndimage.distance_transform_edt(bright, spacing) > 3)
    near = ndimage.distance_transform_edt(~core, spacing)
    brain = ndimage.binary_fill_holes(near <= 5)
    return None if (brain & support).sum() > 0.85 * support.sum() else brain[..., None]
