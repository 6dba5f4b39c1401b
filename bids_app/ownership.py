"""Whose an output folder is, and which of its study-level files sparsebrain may replace."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from ..interfaces.files import atomic, content_digest, digest, file_digest, read_json, write_json
from ..interfaces.stored import MODEL_FILE
from ..interfaces.study import Session
from ..pipeline.errors import require
from .records import Derivative, Record, record_paths

log = logging.getLogger("sparsebrain")

_MOST_SCANS_COMPARED = 20


def not_ours(name: str) -> str:
    where = "into a data set given by --derivatives, to have it used" if "_mask.nii" in name else "elsewhere"
    return f"{name}: is not as sparsebrain wrote it, so it is left alone. Move it {where}, and run again"


def _identity(output_dir: Path) -> Path:
    return output_dir / "logs" / "dataset.json"


def _known_scans(options: Namespace) -> Iterator[tuple[Path, str]]:
    """The raw files that results and models in the output folder came from, and their digests."""
    for path in record_paths(options.output_dir):
        record = Record.load(path)
        folder = options.bids_dir.joinpath(*Session(record.subject, record.session, {}).parts, "anat")
        yield from ((folder / name, then) for name, (_, then) in record.digests.items())
    for path in options.output_dir.glob(f"models/[!.]*/{MODEL_FILE}"):
        scans = read_json(path).get("training_scans", {})
        yield from ((options.bids_dir / name, then) for name, then in scans.items())


def _shares_a_scan(options: Namespace) -> bool | None:
    """Whether a raw file is what it was; ``None`` where none of the known ones is there to compare."""
    compared = 0
    for path, then in _known_scans(options):
        if path.is_file():
            if file_digest(path) == then:
                return True
            compared += 1
        if compared == _MOST_SCANS_COMPARED:
            break
    return False if compared else None


def claim_output(options: Namespace) -> None:
    """Refuse a folder that holds another tool's results, or another data set's. One that only moved goes on."""
    out, description = options.output_dir, options.bids_dir / "dataset_description.json"
    described = (out / "dataset_description.json").exists()
    if described:
        makers = [maker.get("Name") for maker in read_json(out / "dataset_description.json").get("GeneratedBy", ())]
        require("sparsebrain" in makers, f"{out}: holds another data set; choose an empty folder")
    name = read_json(description).get("Name") if description.exists() and not options.skip_bids_validation else None
    now = {"name": name, "place": digest(options.bids_dir)}
    # Format 1 kept no list of its study-level files, so in such a folder they are taken to be ours.
    before = read_json(_identity(out)) if _identity(out).exists() else {"unlisted_files_are_ours": described}
    if now.items() <= before.items():
        return
    if "place" in before:
        shared = _shares_a_scan(options)
        is_same = shared or (shared is None and (before["name"] == name or None in (before["name"], name)))
        require(is_same, f"{out}: holds the results of another data set than {options.bids_dir}; choose a new folder")
    write_json(_identity(out), before | now)


def _entry(output_dir: Path, name: str) -> Path:
    """Each file has its own, so that jobs which share the folder need no lock."""
    return output_dir / "logs" / "files" / f"{digest(name)}.json"


def _is_ours(output_dir: Path, name: str, found: str) -> bool:
    if _entry(output_dir, name).exists():
        return found in read_json(_entry(output_dir, name))["digests"]
    return _identity(output_dir).exists() and read_json(_identity(output_dir))["unlisted_files_are_ours"]


def write_own(output_dir: Path, name: str, content: bytes | str) -> bool:
    """Write a study-level file, unless someone else's is in its place. Returns whether it now holds ``content``."""
    content = content.encode() if isinstance(content, str) else content
    path, wanted = output_dir / name, content_digest(content)
    found = file_digest(path) if path.exists() else wanted
    if found != wanted and not _is_ours(output_dir, name, found):
        return False
    if not (path.exists() and found == wanted and _entry(output_dir, name).exists()):
        write_json(_entry(output_dir, name), {"name": name, "digests": [found, wanted]})  # Either, after a kill.
        with atomic(path) as partial:
            partial.write_bytes(content)
    return True


def deliver(output_dir: Path, name: str, content: bytes | str) -> bool:
    """`write_own` for a result, whose absence is an error."""
    if not (written := write_own(output_dir, name, content)):
        log.error("Failed: %s", not_ours(name))
    return written


def delete_own(output_dir: Path, name: str) -> None:
    path = output_dir / name
    if path.exists() and _is_ours(output_dir, name, file_digest(path)):
        path.unlink()
        _entry(output_dir, name).unlink(missing_ok=True)


def discard(derivatives: list[Derivative], output_dir: Path) -> None:
    """Delete their files, but for those that someone has edited."""
    for derivative in derivatives:
        for path in derivative.delete(output_dir):
            log.warning("Warning: %s is out of date, but is kept because it was changed by hand", path)
