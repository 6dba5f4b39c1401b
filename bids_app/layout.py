"""Finding the scans of a BIDS data set: at most one of each contrast in each session."""

import logging
import re
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bids.layout import Config, parse_file_entities

from ..interfaces.files import read_json
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..workflows.study import Scan, Session

_LABEL = re.compile(r"[A-Za-z0-9+]+")
_SUFFIXES = {contrast: contrast for contrast in CONTRASTS} | {"PD": "PDw"}
_PLAIN_NAME = re.compile(r"sub-[A-Za-z0-9+]+(_[a-z]+-[A-Za-z0-9+]+)*_[A-Za-z0-9]+\.nii(\.gz)?")
_LESION = re.compile(r"(?!.*_space-(?!(T1w|T2w|PDw|FLAIR|orig)_)).*_label-[lL]esion_(roi|mask)\.nii(\.gz)?")
_ANY = ("*", "<Query.ANY: 2>")
_FILTERED = "excluded by the filter file"

log = logging.getLogger("sparsebrain")

type Filters = dict[str, dict[str, Any]]


@dataclass
class Study:
    """``skipped`` says, for each file that is not used, why."""

    sessions: list[Session] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)


@cache
def _known_entities() -> dict[str, Any]:
    return Config.load("bids").entities | Config.load("derivatives").entities


def entities(path: Path) -> dict[str, Any]:
    """From the file's own name, whatever it links to and whatever its folders are called."""
    return parse_file_entities(f"/{path.name}", entities=list(_known_entities().values()))


def labels_in(folder: Path, prefix: str) -> list[str]:
    names = (path.name.removeprefix(prefix) for path in folder.glob(f"{prefix}*") if path.is_dir())
    return sorted(name for name in names if _LABEL.fullmatch(name))


def select(wanted: Iterable[str] | None, present: list[str], kind: str) -> list[str]:
    """The labels asked for, or all of them. An unknown one is refused, with those that exist."""
    unknown = sorted(set(wanted or ()) - set(present))
    shown = ", ".join(present[:50]) + (f" and {len(present) - 50} more" if len(present) > 50 else "")
    require(not unknown, f"unknown {kind} {', '.join(unknown)}; the data set has {shown or 'none'}")
    return sorted(set(wanted or present))


def read_filters(path: Path | None) -> Filters:
    """fMRIPrep's format. Its keys for other kinds of scan are passed over, so that one file serves both tools."""
    names = {name.lower(): contrast for name, contrast in _SUFFIXES.items()}
    filters = {}
    for key, query in (read_json(path) if path else {}).items():
        if key.lower() in ("bold", "sbref", "fmap", "roi", "dwi", "pet", "asl"):
            continue
        require(key.lower() in names, f"{path}: unknown key {key!r}; choose from {', '.join(CONTRASTS)}")
        require(isinstance(query, dict), f'{path}: {key!r} must hold entities, such as {{"run": 1}}')
        for name in query:
            require(
                name in _known_entities(), f"{path}: unknown entity {name!r}; write names in full, such as acquisition"
            )
        filters[names[key.lower()]] = {name: value for name, value in query.items() if name != "datatype"}
    return filters


def _matches(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return any(_matches(value, option) for option in wanted)
    if wanted is None or value is None:
        return wanted is value
    if isinstance(value, int) or isinstance(wanted, int):
        return wanted in (value, *_ANY) or str(value).lstrip("0") == str(wanted).lstrip("0")
    return wanted in (value, *_ANY)


def _objection(path: Path, found: dict[str, Any], filters: Filters) -> str | None:
    """Why a NIfTI file in ``anat`` is not used."""
    if not _PLAIN_NAME.fullmatch(path.name):
        return "not a BIDS file name"
    if found["suffix"] == "PDT2":
        return "dual-echo PDT2 is not read; split it into a _PDw and a _T2w file"
    if found["suffix"] not in _SUFFIXES:
        return "not a contrast that sparsebrain uses"
    query = filters.get(_SUFFIXES[found["suffix"]], {})
    if not all(_matches(found.get(name), wanted) for name, wanted in query.items()):
        return _FILTERED
    if "ceagent" in found and "ceagent" not in query:
        return "post-contrast; a filter file can ask for it"
    return "not a magnitude image" if found.get("part", "mag") != "mag" else None


def _find_mask(path: Path, contrast: str, folders: list[Path]) -> Path | None:
    """A native-space mask with the scan's own entities: that contrast's, else the session's brain mask."""
    stems = dict.fromkeys([path.name.rpartition("_")[0], re.sub(r"_(?!ses-).*", "", path.name)])
    for folder in folders:
        for stem in stems:
            for desc in (contrast, "brain"):
                if found := sorted(folder.glob(f"{stem}_desc-{desc}_mask.nii*")):
                    return found[0]
    return None


def _find_lesion(path: Path, contrast: str, folders: list[Path]) -> Path | None:
    """The native-space lesion mask that is named after the scan, else any of its session."""
    found = [mask for folder in folders for mask in sorted(folder.glob("sub-*")) if _LESION.fullmatch(mask.name)]
    stem = path.name.rpartition("_")[0]
    own = [mask for mask in found if mask.name.partition("_label-")[0] in (stem, f"{stem}_{contrast}")]
    return next(iter(own + found), None)


def _read_session(options: Namespace, subject: str, label: str | None, filters: Filters, study: Study) -> None:
    session = Session(subject, label, {})
    anat, candidates = Path(*session.parts, "anat"), []
    for path in (options.bids_dir / anat).glob("[!.]*.nii*"):
        if _LESION.fullmatch(path.name):
            continue
        found = entities(path)
        misplaced = (found.get("subject"), found.get("session")) != (subject, label)
        if objection := _objection(path, found, filters) or (misplaced and "its name and its folder disagree"):
            study.skipped[path] = objection
        else:
            candidates.append((path.name.count("_"), -found.get("run", 0), path, _SUFFIXES[found["suffix"]]))
    for *_, path, contrast in sorted(candidates):
        if session.has(contrast):
            chosen = session.scans[contrast].path.name
            study.skipped[path] = f"{chosen} is used (fewest entities, then last run, then first by name)"
        else:
            folders = [root / anat for root in options.derivatives or ()]
            lesion = _find_lesion(path, contrast, [*folders, path.parent])
            session.scans[contrast] = Scan(path, contrast, _find_mask(path, contrast, folders), lesion)
    if session.scans:
        study.sessions.append(session)


def find_study(options: Namespace) -> Study:
    """Look into the folders of the subjects asked for, and no others."""
    root = options.bids_dir
    study = Study()
    filters = read_filters(options.bids_filter_file)
    if not options.skip_bids_validation:
        description = root / "dataset_description.json"
        require(description.exists(), f"{description}: is missing; is this a BIDS folder? See --skip-bids-validation")
        read_json(description)
    for folder in options.derivatives or ():
        require(folder.is_dir(), f"{folder}: is not a folder")
    subjects = select(options.participant_label, labels_in(root, "sub-"), "subject")
    visits = {subject: labels_in(root / f"sub-{subject}", "ses-") for subject in subjects}
    wanted = select(options.session_label, sorted({label for labels in visits.values() for label in labels}), "session")
    for subject, labels in visits.items():
        for label in [*([] if options.session_label else [None]), *(label for label in labels if label in wanted)]:
            _read_session(options, subject, label, filters, study)
    reasons = "".join(f"\n  {path.name}: {reason}" for path, reason in sorted(study.skipped.items())[:10])
    require(study.sessions, f"{root}: the subjects asked for have no usable {', '.join(CONTRASTS)} scan{reasons}")
    excluded = {_SUFFIXES[entities(path)["suffix"]] for path, reason in study.skipped.items() if reason == _FILTERED}
    for contrast in sorted(excluded.difference(*(session.scans for session in study.sessions))):
        log.warning("Warning: %s excludes every %s scan", options.bids_filter_file, contrast)
    return study


def describe(study: Study) -> list[str]:
    """The plan's lines on which files are used."""
    lines = ["Scans:"]
    for session in study.sessions:
        for scan in sorted(session.scans.values(), key=lambda scan: scan.path):
            masks = {"mask": scan.mask, "lesion mask": scan.lesion}
            lines.append(f"  {scan.path.name}" + "".join(f" with the {k} {path}" for k, path in masks.items() if path))
    return lines + [f"  skipped {path.name}: {reason}" for path, reason in sorted(study.skipped.items())]
