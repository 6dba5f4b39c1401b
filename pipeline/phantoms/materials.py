"""What a head is made of: the brain's structures, then whatever else needs a signal of its own."""

import numpy as np
from scipy import ndimage

from .. import separable
from ..anatomy.structures import INDEX, STRUCTURES
from ..volume import Volume

# Each of these looks different from the structure that it is counted with.
_WITHIN = {
    "lesion": "cerebral_white_matter",
    "ependyma": "cerebral_white_matter",
    "choroid_plexus": "lateral_ventricle",
    "dura": "outer_csf",
    "inner_vessel": "outer_csf",
}
_OUTSIDE = ("air", "bone", "diploe", "marrow", "vein", "artery", "eye", "muscle", "mucosa", "flesh", "scalp", "skin")
MATERIAL = {name: index for index, name in enumerate((*INDEX, *_WITHIN, *_OUTSIDE, "cord"))}
NO_STRUCTURE = len(STRUCTURES)
STRUCTURE_OF = np.array([INDEX.get(_WITHIN.get(name, name), NO_STRUCTURE) for name in MATERIAL], np.uint8)

_OTHER_LABELS = {
    "lesion": (25, 57),
    "putamen": (30, 62),
    "lateral_ventricle": (72,),
    "choroid_plexus": (136, 137, 163, 164),
    "cord": (85, 512, 530),
    "artery": (502,),
    "eye": (506,),
    "flesh": (507,),
    "muscle": (508,),
    "mucosa": (509,),
    "skin": (511,),
    "vein": (514,),
    "bone": (515,),
    "marrow": (516,),
}
_SCALP_MM = 9


def table(values: dict[str, float], default: float = 0) -> np.ndarray:
    """A value for each material, to be indexed by a map of them."""
    return np.array([values.get(name, default) for name in MATERIAL], np.float32)


def share_of(materials: np.ndarray, names: tuple[str, ...], sigma: float) -> np.ndarray:
    """How much of each voxel's Gaussian neighbourhood is made of the named materials."""
    return separable.smooth(table(dict.fromkeys(names, 1.0))[materials], [sigma] * 3)


def materials_of(labels: Volume) -> np.ndarray:
    """From a 1 mm label map in the numbering of SynthSeg's training maps, adding the layers that it lacks."""
    numbers = labels.data.astype(np.uint16)
    lookup = np.full(max(numbers.max(), 530) + 1, MATERIAL["air"], np.uint8)
    for name, left, right, _ in STRUCTURES:
        lookup[[left, right]] = MATERIAL[name]
    for name, others in _OTHER_LABELS.items():
        lookup[list(others)] = MATERIAL[name]
    materials = lookup[numbers]

    def convert(old: str, new: str, where: np.ndarray) -> None:
        materials[(materials == MATERIAL[old]) & where] = MATERIAL[new]

    inside = share_of(materials, (*INDEX, *_WITHIN), 2.0)
    for name in ("artery", "vein", "bone", "flesh", "cord", "air"):
        convert(name, "inner_vessel", inside > 0.6)
    convert("outer_csf", "dura", share_of(materials, ("bone", "marrow", "vein", "flesh"), 0.8) > 0.15)
    convert("cerebral_white_matter", "ependyma", share_of(materials, ("lateral_ventricle",), 1.2) > 0.12)
    convert("bone", "diploe", share_of(materials, ("bone", "marrow"), 1.6) > 0.88)
    convert("flesh", "scalp", ndimage.distance_transform_edt(materials != MATERIAL["air"]) < _SCALP_MM)
    return materials
