"""Label images in an output space, and the volumes that their regions have in each session."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..interfaces.files import json_text, sidecar_of
from ..interfaces.images import read
from ..interfaces.naming import atlas_path
from ..pipeline.anatomy.volumes import voxel_ml
from ..pipeline.errors import InputError, require
from ..pipeline.volume import Volume, transform_points
from .ownership import deliver
from .records import Record

_LEAST_COVERAGE = 0.95


def _names(path: Path) -> dict[int, str]:
    try:
        table = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, encoding="utf-8-sig")
        table = table.rename(columns=str.strip)
        rows = zip(table["index"], table["name"], strict=True)
        return {int(index): name for index, name in rows if index.strip()}
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path}: must be UTF-8, with the tab-separated columns index and name ({error})") from error


@dataclass(frozen=True)
class Atlas:
    """``regions`` gives each label's name. ``points`` (3, n) are its voxels in mm, and ``owners`` their regions."""

    path: Path
    space: str
    name: str
    regions: dict[int, str]
    points: np.ndarray
    owners: np.ndarray
    voxel_ml: float

    @classmethod
    def load(cls, path: Path) -> Self:
        space, name = (re.search(rf"(?:^|_)(?:{key})-([A-Za-z0-9+]+)[_.]", path.name) for key in ("tpl|space", "atlas"))
        if not (space and name):
            raise InputError(f"{path}: must name its space and itself, as in tpl-MNI152NLin2009aSym_atlas-AAL_dseg.nii")
        labels = read(path)
        values = np.nan_to_num(labels.data)
        require(
            abs(values - values.round()).max() < 0.01 and values.max() > 0, f"{path}: must hold whole numbers above 0"
        )
        numbers, owners = np.unique(values[values > 0.5].round().astype(int), return_inverse=True)
        table = sidecar_of(path).with_suffix(".tsv")
        names = _names(table) if table.exists() else {}
        regions = {number: " ".join(names.get(number, "").split()) or str(number) for number in numbers.tolist()}
        return cls(path, space[1], name[1], regions, labels.positions()[:, values > 0.5], owners, voxel_ml(labels))

    @property
    def columns(self) -> list[str]:
        """A name that several regions share gets each one's number."""
        words = {number: re.sub(r"\W+", "_", name).strip("_") for number, name in self.regions.items()}
        shared = pd.Series(words).duplicated(keep=False)
        return [f"{self.name}_{word}{f'_{number}' if shared[number] else ''}_ml" for number, word in words.items()]

    def volumes(self, total_jacobian: Volume, valid: Volume) -> dict[str, float]:
        """Each region's size in the subject; NaN where the map does not rest on data."""
        voxels = transform_points(np.linalg.inv(valid.affine), self.points)
        sizes = np.bincount(self.owners, total_jacobian.at(voxels, extend=True)) * self.voxel_ml
        coverage = np.bincount(self.owners, valid.at(voxels)) / np.bincount(self.owners)
        return dict(zip(self.columns, np.where(coverage < _LEAST_COVERAGE, np.nan, sizes).tolist(), strict=True))

    def publish(self, out: Path) -> bool:
        """Keep a copy beside its template, so that `group` finds it."""
        path, content = atlas_path(self.space, self.name), self.path.read_bytes()
        image = path if self.path.suffix == ".gz" else path.with_suffix("")
        rows = "".join(f"{number}\t{name}\n" for number, name in self.regions.items())
        files = {image: content, sidecar_of(path).with_suffix(".tsv"): f"index\tname\n{rows}".encode()}
        files[sidecar_of(path)] = json_text({"SpatialReference": "orig"}).encode()
        return all(deliver(out, name.as_posix(), data) for name, data in files.items())


def load_atlases(paths: list[Path] | None, spaces: Collection[str]) -> list[Atlas]:
    """One that lies in none of ``spaces`` is refused."""
    atlases = [Atlas.load(path) for path in dict.fromkeys(paths or ())]
    for atlas in atlases:
        known = ", ".join(sorted(spaces)) or "none"
        require(atlas.space in spaces, f"{atlas.path}: lies in {atlas.space}, but the output spaces are: {known}")
        require([a.name for a in atlases].count(atlas.name) == 1, f"{atlas.path}: another atlas has the same name")
    return atlases


def kept_atlases(out: Path) -> list[Atlas]:
    return [Atlas.load(path) for path in sorted(out.glob("tpl-*/anat/tpl-*_atlas-*_dseg.nii*"))]


def regional_volumes(record: Record, atlases: list[Atlas], out: Path) -> dict[str, float]:
    """Those of every atlas whose space the session is registered to."""
    volumes: dict[str, float] = {}
    for derivative in record.derivatives:
        own = [atlas for atlas in atlases if derivative.part == ("registration", atlas.space)]
        paths = [derivative.file_ending(f"_desc-{ending}.nii.gz") for ending in ("total_jacobian", "valid_mask")]
        if own and all(paths):
            total, valid = (read(out / str(path)) for path in paths)
            for atlas in own:
                volumes |= atlas.volumes(total, valid)
    return volumes
