"""How much memory a session's largest step takes, going by its headers alone."""

from collections.abc import Iterable
from contextlib import suppress
from math import prod

from ..interfaces.images import Header
from ..interfaces.models import TemplateModel
from ..interfaces.study import Scan
from ..pipeline.errors import InputError

_BASE_GB = 0.5
_BYTES_FOR_A_VOXEL = 110


def gigabytes_for(scans: list[Scan], spaces: Iterable[TemplateModel] = ()) -> float:
    voxels = [0, *(model.mask.data.size for model in spaces)]
    for scan in scans:
        with suppress(InputError):  # `Conform` will name the cause.
            voxels.append(prod(Header(scan.path).shape))
    return _BASE_GB + _BYTES_FOR_A_VOXEL * max(voxels) / 2**30


def too_large(name: str, needed: float, granted: float) -> str:
    return f"{name}: needs about {needed:.1f} GB of memory, and the run has {granted:.1f}; give it more, with --mem"
