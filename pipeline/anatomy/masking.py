"""Deciding what kind of scan this is, and where its head and brain are."""

from dataclasses import dataclass

import numpy as np

from ..errors import require
from ..volume import Volume
from .atlas import Atlas
from .morphology import brain_of_slice, fill_holes, head_mask, is_stripped
from .regions import region_map

_LEAST_FIT = 0.15


@dataclass(frozen=True)
class Located:
    """``pose`` maps the atlas's mm to the scan's; for a single slice it only gives the plane's axes.

    ``fluid_over_white`` is the ratio of those tissues' intensities, or NaN where it cannot be told.
    """

    region: np.ndarray
    pose: np.ndarray
    stripped: bool
    is_final: bool
    fluid_over_white: float


def locate_brain(image: Volume, atlas: Atlas, given: np.ndarray | None = None) -> Located:
    """A stripped scan keeps its own support, and a ``given`` mask is kept; otherwise the brain is a rough one."""
    head = head_mask(image)
    support = image.data > 0
    pose = np.eye(4)
    ratio = np.nan
    if image.is_slice:
        pose[:3, :3] = image.affine[:3, :3] / image.spacing
        brain = brain_of_slice(image)
        stripped = brain is None
    else:
        stripped = is_stripped(image, head)
        pose, fit = atlas.locate(image, head, stripped)
        require(stripped or given is not None or fit > _LEAST_FIT, "no head could be found in the scan")
        brain = None if stripped else atlas.depth.onto(image, np.linalg.inv(pose), extend=True).data < 0
        ratio = atlas.fluid_over_white(image, pose)
    if brain is None:
        brain = head = fill_holes(support)
    is_final = stripped or image.is_slice or given is not None
    return Located(region_map(head, brain if given is None else given), pose, bool(stripped), bool(is_final), ratio)
