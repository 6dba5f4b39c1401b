"""Tissue fractions and structures on a scan's own grid."""

import numpy as np

from .. import separable
from ..contrasts import TISSUES
from ..volume import Volume, bounding_box
from . import stages
from .bias import bias_field
from .outline import Outline
from .structures import DEEP, MEMBERS, NUMBERS
from .tissues import hard_labels
from .views import Networks, predict, softmax

_FINE_MM = 1.8  # With no voxel edge finer than this, the outline already holds all that the scan shows.
_TRUST, _DEEP_TRUST = 0.45, 0.8  # The outline's share of the blend.


def _fine_tissues(networks: Networks, image: Volume, found: Outline) -> Volume:
    """The detail network's fractions, blended with the outline's, whose wider view counts most in deep structures."""
    structures = found.structures
    image = image.holding(image.data * np.exp(-bias_field(image, found)))  # Even what is too faint to call a field.
    levels = stages.landmark_levels(image.averaged_onto(structures).data, structures.data[stages.LANDMARKS])
    grid = image.resized(stages.DETAIL_MM * found.size)
    wanted = found.brain(grid)
    box = bounding_box(wanted, 4)
    grid, wanted = grid.cropped(box), wanted[box]
    fine = softmax(predict(networks["detail"], stages.detail_scene(grid, levels, found.pose), wanted))
    deep = separable.smooth(structures.data[DEEP].sum(0), [1.0] * 3) * 2
    trust = structures.holding(_TRUST + (_DEEP_TRUST - _TRUST) * deep.clip(0, 1)).averaged_onto(grid).data
    return grid.holding(fine + np.where(wanted, trust, 1) * (found.tissues().averaged_onto(grid).data - fine))


def in_mask(tissues: Volume, mask: Volume) -> np.ndarray:
    """The fractions of GM, WM and CSF on a mask's grid. Within the mask, whatever is not solid is fluid."""
    box = bounding_box(mask.data)
    solid = tissues.holding(tissues.data[:2]).averaged_onto(mask.cropped(box)).data.clip(0, 1)
    fractions = np.zeros((len(TISSUES), *mask.shape), np.float32)
    fractions[:, *box] = np.stack([*solid, (1 - solid.sum(0)).clip(0)]) * mask.data[box]
    return fractions


def find_tissues(networks: Networks, image: Volume, mask: np.ndarray, found: Outline) -> np.ndarray:
    """Say how much of each voxel is grey matter, white matter and fluid.

    Parameters
    ----------
    networks : mapping
        ``anatomy_model().networks``, from `sparsebrain.interfaces.anatomy`.
    image : Volume
        The scan. Where its voxels are fine, what is left of its bias field is removed first.
    mask : numpy.ndarray
        Boolean: the brain.
    found : Outline
        From `outline`, for the same scan.

    Returns
    -------
    numpy.ndarray
        (3, x, y, z): the fractions of GM, WM and CSF. They sum to 1 in the mask, and are zero outside it.
    """
    is_fine = image.spacing.min() < _FINE_MM * found.size
    return in_mask(_fine_tissues(networks, image, found) if is_fine else found.tissues(), image.holding(mask))


def label_structures(tissues: Volume, found: Outline) -> np.ndarray:
    """Name each voxel after the likeliest structure of its tissue.

    Parameters
    ----------
    tissues : Volume
        The result of `find_tissues`, on the scan's grid.
    found : Outline
        From `outline`, for the same scan.

    Returns
    -------
    numpy.ndarray
        Labels in FreeSurfer's numbering, and 0 outside the mask.
    """
    classes = hard_labels(tissues.data)
    box = bounding_box(classes > 0)
    grid, own = tissues.cropped(box), classes[box]
    best, chosen = np.full(grid.shape, -1, np.float32), np.zeros(grid.shape, np.uint8)
    for index, share in enumerate(found.structures.data):
        likelihood = found.structures.holding(share).averaged_onto(grid).data
        wins = (likelihood > best) & (own == 1 + MEMBERS[:, index].argmax())
        np.copyto(best, likelihood, where=wins)
        chosen[wins] = index
    is_right = found.structures.holding(found.right).averaged_onto(grid).data > 0
    labels = np.zeros(classes.shape, np.uint8)
    labels[box] = NUMBERS[chosen, is_right.view(np.uint8)] * (own > 0)
    return labels
