"""Volumes in millilitres. They are summed from fractions, so that thick slices do not bias them."""

import numpy as np

from ..contrasts import TISSUES
from ..cuts import find_cuts
from ..volume import Volume
from .outline import Outline
from .structures import MEMBERS, STRUCTURES, label_names

_WIDEST_CUT = 0.4  # A cut's area over the volume to the power 2/3. A ball has then lost about 2.5%.


def voxel_ml(grid: Volume) -> float:
    return float(abs(np.linalg.det(grid.affine))) / 1000


def _cut_short(labels: Volume, mask: np.ndarray) -> np.ndarray:
    """For each number of a map of labels, whether the field of view has cut much of it off, or all."""
    cuts, areas = find_cuts(mask, labels.spacing), np.zeros(256)
    for cut in cuts:
        areas += np.bincount(labels.data[cut.face].ravel(), minlength=256) * np.delete(labels.spacing, cut.axis).prod()
    sizes = np.bincount(labels.data[mask], minlength=256) * labels.spacing.prod()
    return (areas >= _WIDEST_CUT * sizes ** (2 / 3)) & bool(cuts)


def tissue_volumes(tissues: Volume, lesion: np.ndarray | None = None) -> dict[str, float]:
    """Of the intracranial space, as ``tiv_ml``, of each tissue, and of a lesion. NaN for a brain that is cut short."""
    sums = dict(zip(TISSUES, tissues.data.sum((1, 2, 3), dtype=float), strict=True))
    mask = tissues.data.any(0)
    if lesion is not None:
        sums["lesion"], mask = lesion.sum(), mask | lesion
    unit = np.nan if _cut_short(tissues.holding(mask.view(np.uint8)), mask)[1] else voxel_ml(tissues)
    return {f"{name.lower()}_ml": float(voxels * unit) for name, voxels in ({"tiv": sum(sums.values())} | sums).items()}


def structure_volumes(tissues: Volume, labels: np.ndarray, found: Outline) -> dict[str, float]:
    """Each tissue is shared out among its structures by their probabilities. NaN for one that is cut short."""
    grid, volumes, names = found.structures, {}, label_names()
    is_lost = _cut_short(tissues.holding(labels), labels > 0)
    scales = tissues.padded().averaged_onto(grid).data / np.tensordot(MEMBERS, grid.data, 1) * voxel_ml(grid)
    for (_, left, right, tissue), share in zip(STRUCTURES, grid.data, strict=True):
        amounts = share * scales[TISSUES.index(tissue)]
        sides = {left: amounts} if left == right else {left: amounts[found.right <= 0], right: amounts[found.right > 0]}
        for number, part in sides.items():
            volumes[f"{names[number]}_ml"] = np.nan if is_lost[number] else float(part.sum(dtype=float))
    return volumes
