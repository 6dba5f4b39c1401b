"""The ICBM152 2009a tissue maps (Fonov et al. 2011) that come with nilearn."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..pipeline.anatomy.atlas import Atlas
from ..pipeline.volume import Volume
from .images import read


def tissue_maps() -> tuple[Volume, Volume, Volume]:
    """The brain mask, and the fractions of grey and white matter, at 1 mm."""
    # Found rather than imported: importing nilearn takes longer than any step that needs its maps.
    package = find_spec("nilearn")
    assert package is not None and package.origin is not None, "nilearn is a dependency"
    folder = Path(package.origin).parent / "datasets" / "data"
    t1, grey, white = (
        read(folder / f"mni_icbm152_{name}_tal_nlin_sym_09a_converted.nii.gz") for name in ("t1", "gm", "wm")
    )
    brain = t1.holding(t1.data > 0.2 * t1.data.max())
    return brain, grey.holding(grey.data / grey.data.max()), white.holding(white.data / white.data.max())


@cache
def atlas() -> Atlas:
    return Atlas.from_maps(*tissue_maps())
