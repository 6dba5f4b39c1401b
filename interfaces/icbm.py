"""The ICBM152 2009a tissue maps (Fonov et al. 2011) that come with nilearn."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ..pipeline.volume import Volume
from .images import read


def map_path(name: str) -> Path:
    """The file of ``t1``, ``gm`` or ``wm``."""
    # Found rather than imported: importing nilearn takes longer than any step that needs its maps.
    package = find_spec("nilearn")
    assert package is not None and package.origin is not None, "nilearn is a dependency"
    return Path(package.origin).parent / "datasets" / "data" / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz"


def t1w() -> Volume:
    """The template itself: a stripped brain at 1 mm."""
    return read(map_path("t1"))


def tissue_maps() -> tuple[Volume, Volume, Volume]:
    """The brain mask, and the fractions of grey and white matter, at 1 mm."""
    t1, grey, white = t1w(), read(map_path("gm")), read(map_path("wm"))
    brain = t1.holding(t1.data > 0.2 * t1.data.max())
    return brain, grey.holding(grey.data / grey.data.max()), white.holding(white.data / white.data.max())


def brain_image() -> Volume:
    """A stripped T1w-like image of the tissue maps, in which white matter is 1."""
    brain, grey, white = tissue_maps()
    return brain.holding(brain.data * (np.float32(0.25) + 0.45 * grey.data + 0.75 * white.data))
