"""``group --export``: the study with its gaps filled, as a raw BIDS data set."""

import logging
import os
import shutil
from argparse import Namespace
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from ..interfaces.files import atomic, file_stamp, read_json, sidecar_of, write_json
from ..interfaces.study import Session
from ..pipeline.errors import require
from .dataset import NOTICE
from .records import Derivative, Record
from .withdrawal import session_now

log = logging.getLogger("sparsebrain")

type Content = Path | dict
"""A file to copy, or JSON to write."""

_MANIFEST = Path("code", "sparsebrain-export.json")
_NOT_RAW = ("derivatives", "sourcedata", "code")


def _raw_files(root: Path, subjects: set[str]) -> dict[Path, Content]:
    """All but the other subjects, what BIDS keeps beside raw data, and hidden files."""
    files: dict[Path, Content] = {}
    for folder, inner, names in os.walk(root, followlinks=True):
        place = Path(folder).relative_to(root)
        inner[:] = [name for name in inner if not name.startswith(".")]
        if place == Path():
            inner[:] = [n for n in inner if n not in _NOT_RAW and (not n.startswith("sub-") or n[4:] in subjects)]
        files |= {place / n: Path(folder, n) for n in names if not n.startswith(".") or n == ".bidsignore"}
    return files


def _makers(record: Record, session: Session) -> dict[str, Derivative]:
    """For each missing contrast, the sound synthesis from the most sources."""
    doubted = {one.part.name for one in record.derivatives if any("does not look like" in w for w in one.warnings)}
    makers = {}
    for one in sorted(record.derivatives, key=lambda one: (one.part.name.count("+"), one.part.name)):
        sources, _, target = one.part.name.partition(":")
        if one.part.role == "synthesis" and not (one.errors or session.has(target) or doubted & {*sources.split("+")}):
            makers[target] = one
    return makers


def _filled_files(record: Record, options: Namespace) -> dict[Path, Content]:
    files: dict[Path, Content] = {}
    session = session_now(record, options, [])
    if session is None:
        return files
    for target, maker in _makers(record, session).items():
        image = options.output_dir / str(maker.file_ending(f"_{target}.nii.gz"))
        sidecar = read_json(sidecar_of(image))
        sidecar["Sources"] = [uri.replace("bids:raw:", "bids::") for uri in sidecar["Sources"]]
        name = Path(*session.parts, "anat", f"{session.name}_rec-synth_{target}.nii.gz")
        files |= {name: image, sidecar_of(name): sidecar}
    return files


def _description(root: Path) -> dict:
    path = root / "dataset_description.json"
    description = read_json(path) if path.exists() else {"Name": root.name, "BIDSVersion": "1.11.0"}
    maker = {"Name": "sparsebrain", "Version": version("sparsebrain"), "Description": f"Made rec-synth. {NOTICE}"}
    return description | {"DatasetType": "raw", "GeneratedBy": [*description.get("GeneratedBy", ()), maker]}


def _stamp(path: Path) -> str:
    """Size and time of modification, which a move or a faithful copy of the folder keeps."""
    return file_stamp(path).rpartition(":")[0]


def check_export_folder(options: Namespace) -> None:
    folder = options.export
    for other in (options.bids_dir, options.output_dir):
        is_apart = not (folder.is_relative_to(other) or other.is_relative_to(folder))
        require(
            is_apart or folder.parent.is_relative_to(other / "derivatives"), f"{folder}: must lie apart from {other}"
        )
    is_free = not folder.exists() or (folder / _MANIFEST).exists() or not any(folder.iterdir())
    require(is_free, f"{folder}: is not empty, and is no earlier export; choose a new folder")


def export(records: list[Record], subjects: set[str], options: Namespace) -> None:
    """Bring an earlier export up to date. A file that was added to it or edited there is never touched."""
    folder: Path = options.export
    filled = {name: content for record in records for name, content in _filled_files(record, options).items()}
    files = filled | _raw_files(options.bids_dir, subjects)
    files[Path("dataset_description.json")] = _description(options.bids_dir)
    for source in (content for content in files.values() if isinstance(content, Path)):
        require(source.exists(), f"{source}: is a link to a file that is not there; try `datalad get`")

    known = read_json(folder / _MANIFEST) if (folder / _MANIFEST).exists() else {}
    ours = {Path(name) for name, stamp in known.items() if stamp in ("unfinished", _stamp(folder / name))}
    for name in files.keys() - ours:
        require(
            not (folder / name).exists(), f"{folder / name}: is not as sparsebrain wrote it; move it, and run again"
        )
    write_json(folder / _MANIFEST, dict.fromkeys(map(str, ours | files.keys()), "unfinished"))
    for name in ours - files.keys():
        (folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # It is not empty.
            os.removedirs((folder / name).parent)
    for name, content in files.items():
        if isinstance(content, dict):
            write_json(folder / name, content)
        elif _stamp(content) != _stamp(folder / name):
            with atomic(folder / name) as partial:
                shutil.copyfile(content, partial)
                os.utime(partial, ns=(content.stat().st_atime_ns, content.stat().st_mtime_ns))
    write_json(folder / _MANIFEST, {str(name): _stamp(folder / name) for name in sorted(files)})
    log.info("Exported the study with %d filled scans to %s", len(filled) // 2, folder)
