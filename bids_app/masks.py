"""Finding a user's own brain and lesion masks for a scan."""

import re
from dataclasses import replace
from pathlib import Path

from ..interfaces.study import Scan
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require

_NATIVE = "|".join([*CONTRASTS, "orig", "anat"])
_IN_NATIVE_SPACE = rf"sub-(?!.*_space-(?!({_NATIVE})_)).*"
_BRAIN = re.compile(rf"{_IN_NATIVE_SPACE}_desc-(brain|{'|'.join(CONTRASTS)})_mask\.nii(\.gz)?")
_LESION = re.compile(rf"{_IN_NATIVE_SPACE}_label-[lL]esion_(roi|mask)\.nii(\.gz)?")


def is_lesion_mask(path: Path) -> bool:
    return bool(_LESION.fullmatch(path.name))


def check_mask_folder(folder: Path) -> None:
    require(folder.is_dir(), f"{folder}: is not a folder")
    files = (path for pattern in ("sub-*/anat/*", "sub-*/ses-*/anat/*") for path in folder.glob(pattern))
    require(
        any(_BRAIN.fullmatch(path.name) or is_lesion_mask(path) for path in files),
        f"{folder}: holds no mask in a scan's own space, such as sub-01/anat/sub-01_desc-brain_mask.nii.gz",
    )


def _pairs(name: str) -> set[str]:
    """The entities by which a file names its scan."""
    return {pair for pair in name.split("_") if "-" in pair and not pair.startswith(("space-", "desc-", "label-"))}


def _brain_mask(scan: Scan, folder: Path) -> Path | None:
    """Of those that name no other scan: the one that names this one most fully, and then its contrast."""
    own = f"_desc-{scan.contrast}_"
    masks = [path for path in sorted(folder.glob("sub-*")) if _BRAIN.fullmatch(path.name)]
    fitting = [m for m in masks if _pairs(m.name) <= _pairs(scan.stem) and (own in m.name or "_desc-brain_" in m.name)]
    return max(fitting, key=lambda mask: (len(_pairs(mask.name)), own in mask.name), default=None)


def _lesion_mask(scan: Scan, folders: list[Path]) -> Path | None:
    """The one that is named after the scan, else any of its session."""
    masks = [path for folder in folders for path in sorted(folder.glob("sub-*")) if is_lesion_mask(path)]
    return max(masks, key=lambda mask: _pairs(mask.name) == _pairs(scan.stem), default=None)


def with_masks(scan: Scan, derivatives: list[Path]) -> Scan:
    """``scan`` with the masks that these data sets, or for a lesion its own folder, hold for it."""
    scan = replace(scan, lesion=_lesion_mask(scan, [*(root / scan.folder for root in derivatives), scan.path.parent]))
    for root in derivatives:
        if mask := _brain_mask(scan, root / scan.folder):
            return replace(scan, mask=mask)
        # fMRIPrep and sMRIPrep keep one mask for all of a subject's sessions, beside the image that it belongs to.
        if mask := _brain_mask(scan, root / scan.folder.split("/")[0] / "anat"):
            images = mask.parent.glob(mask.name.partition("_desc-")[0] + "_desc-preproc_*.nii*")
            return replace(scan, mask=mask, mask_reference=min(images, default=None))
    return scan
