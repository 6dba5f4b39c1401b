"""The structures that the anatomy model tells apart, in FreeSurfer's numbering."""

from typing import NamedTuple

import numpy as np

from ..contrasts import TISSUES


class Structure(NamedTuple):
    """One on the midline has the same number for ``left`` and ``right``."""

    name: str
    left: int
    right: int
    tissue: str


STRUCTURES = (
    Structure("cerebral_white_matter", 2, 41, "WM"),
    Structure("cerebral_cortex", 3, 42, "GM"),
    Structure("outer_csf", 24, 24, "CSF"),
    Structure("lateral_ventricle", 4, 43, "CSF"),
    Structure("inferior_lateral_ventricle", 5, 44, "CSF"),
    Structure("third_ventricle", 14, 14, "CSF"),
    Structure("fourth_ventricle", 15, 15, "CSF"),
    Structure("cerebellar_white_matter", 7, 46, "WM"),
    Structure("cerebellar_cortex", 8, 47, "GM"),
    Structure("brain_stem", 16, 16, "WM"),
    Structure("ventral_diencephalon", 28, 60, "WM"),
    Structure("thalamus", 10, 49, "GM"),
    Structure("caudate", 11, 50, "GM"),
    Structure("putamen", 12, 51, "GM"),
    Structure("pallidum", 13, 52, "GM"),
    Structure("hippocampus", 17, 53, "GM"),
    Structure("amygdala", 18, 54, "GM"),
    Structure("accumbens", 26, 58, "GM"),
)
INDEX = {structure.name: index for index, structure in enumerate(STRUCTURES)}
DEEP = slice(INDEX["brain_stem"], None)
"""The structures whose borders show faintly, and are known mostly by their place."""

MEMBERS = np.array([[structure.tissue == tissue for structure in STRUCTURES] for tissue in TISSUES], np.float32)
"""(tissues, structures): 1 where a structure is of a tissue."""

NUMBERS = np.array([(structure.left, structure.right) for structure in STRUCTURES], np.uint8)


def label_names() -> dict[int, str]:
    """Each number of a map of structures, with its name."""
    names: dict[int, str] = {}
    for name, left, right, _ in STRUCTURES:
        names |= {left: name} if left == right else {left: f"left_{name}", right: f"right_{name}"}
    return dict(sorted(names.items()))
