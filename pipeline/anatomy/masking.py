"""Where a scan's head and brain are, and whether it came without skull."""

from dataclasses import dataclass

import numpy as np

from ..volume import Volume, bounding_box
from .morphology import brain_of_slice, fill_holes, head_mask
from .outline import Outline, outline
from .regions import region_map
from .survey import survey
from .views import Networks

_MOST_BEYOND_BRAIN = 0.12  # Of a stripped scan's signal. Skull and scalp alone make up over a quarter of a head.


@dataclass(frozen=True)
class Located:
    """``pose`` maps the atlas's mm to the scan's. For a single slice, which has no ``outline``, it gives the axes."""

    region: np.ndarray
    pose: np.ndarray
    stripped: bool
    outline: Outline | None


def locate_brain(networks: Networks, image: Volume, mask: Volume | None = None) -> Located:
    """A stripped scan keeps its own support as its brain. A user's ``mask`` says where to look, as a last resort."""
    support, found = image.data > 0, None
    if image.is_slice:
        pose = np.eye(4)
        pose[:3, :3] = image.affine[:3, :3] / image.spacing
        brain = brain_of_slice(image)
    else:
        found = outline(networks, image, survey(networks, image, mask))
        pose, inside = found.pose, found.brain(image)
        brain = inside if np.count_nonzero(support & ~inside) > _MOST_BEYOND_BRAIN * np.count_nonzero(support) else None
    if brain is not None:
        return Located(region_map(head_mask(image), brain), pose, False, found)
    box = bounding_box(support)
    support[box] = fill_holes(support[box])
    return Located(region_map(support, support), pose, True, found)
