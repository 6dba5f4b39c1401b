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

from ..interfaces.files import read_json, sidecar_of
from ..interfaces.study import Scan, Session
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import InputError, require
from .masks import check_mask_folder, is_lesion_mask, with_masks

_LABEL = re.compile(r"[A-Za-z0-9+]+")
_SUFFIXES = {contrast: contrast for contrast in CONTRASTS} | {"PD": "PDw", "UNIT1": "T1w"}
_PLAIN_NAME = re.compile(r"sub-[A-Za-z0-9+]+(_[a-z]+-[A-Za-z0-9+]+)*_[A-Za-z0-9]+\.nii(\.gz)?")
_ANY = ("*", "<Query.ANY: 2>")
_FILTERED = "excluded by the filter file"

log = logging.getLogger("sparsebrain")

type Filters = dict[str, dict[str, Any]]


@dataclass
class Study:
    """``skipped`` says, for each file that is not used, why; ``faults`` does so for folders that hide scans."""

    sessions: list[Session] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    filters: Filters = field(default_factory=dict)


def report_faults(faults: dict[str, str]) -> bool:
    """Log each one, and return whether there are none."""
    for name, cause in faults.items():
        log.error("Failed: %s: %s", name, cause)
    return not faults


@cache
def _known_entities() -> dict[str, Any]:
    return Config.load("bids").entities | Config.load("derivatives").entities


def entities(path: Path) -> dict[str, Any]:
    """From the file's own name, whatever it links to and whatever its folders are called."""
    return parse_file_entities(f"/{path.name}", entities=list(_known_entities().values()))


def labels_in(folder: Path, prefix: str) -> list[str]:
    names = (path.name.removeprefix(prefix) for path in folder.glob(f"{prefix}*") if path.is_dir())
    return sorted(name for name in names if _LABEL.fullmatch(name))


def misnamed_folders(root: Path, subjects: list[str], of_subjects_too: bool = True) -> dict[str, str]:
    """The folders of subjects, and of these subjects' sessions, whose labels BIDS does not allow."""
    folders = [folder for subject in subjects for folder in (root / f"sub-{subject}").glob("ses-*/")]
    folders += root.glob("sub-*/") if of_subjects_too else ()
    cause = "is not processed, since a label may hold only the letters A to Z, digits and +; rename it and its files"
    return {f.relative_to(root).as_posix(): cause for f in sorted(folders) if not _LABEL.fullmatch(f.name[4:])}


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


def _is_synthetic(path: Path) -> bool:
    """Sidecars are read for nothing else, so one that is broken, or not fetched yet, holds nothing up."""
    try:
        return read_json(sidecar_of(path)).get("Synthetic") in (True, "true", "True")
    except InputError:
        return False


def _objection(path: Path, found: dict[str, Any], filters: Filters) -> str | None:
    """Why a NIfTI file in ``anat`` is not used."""
    if not _PLAIN_NAME.fullmatch(path.name):
        return "not a BIDS file name"
    if found["suffix"] == "PDT2":
        return "dual-echo PDT2 is not read; split it into a _PDw and a _T2w file"
    if found["suffix"] not in _SUFFIXES:
        return "not a contrast that sparsebrain uses"
    if found.get("space", "orig") not in ("orig", found["suffix"]):
        return "resampled into another space, so not the scan itself"
    if _is_synthetic(path):
        return "its sidecar says that it is synthetic"
    query = filters.get(_SUFFIXES[found["suffix"]], {})
    if not all(_matches(found.get(name), wanted) for name, wanted in query.items()):
        return _FILTERED
    if "ceagent" in found and "ceagent" not in query:
        return "post-contrast; a filter file can ask for it"
    return "not a magnitude image" if found.get("part", "mag") != "mag" else None


def read_session(root: Path, subject: str, label: str | None, derivatives: list[Path], study: Study) -> Session:
    """Choose a session's scans by the filters of ``study``, and note there why others are skipped."""
    session = Session(subject, label, {})
    anat, candidates = Path(*session.parts, "anat"), []
    for path in (root / anat).glob("[!.]*.nii*"):
        if is_lesion_mask(path):
            continue
        found = entities(path)
        misplaced = (found.get("subject"), found.get("session")) != (subject, label)
        if objection := _objection(path, found, study.filters) or (misplaced and "its name and its folder disagree"):
            study.skipped[path] = objection
        else:
            rank = found["suffix"] == "UNIT1", path.name.count("_"), -found.get("run", 0)
            candidates.append((rank, path, _SUFFIXES[found["suffix"]]))
    for _, path, contrast in sorted(candidates):
        if session.has(contrast):
            chosen = session.scans[contrast].path.name
            study.skipped[path] = f"{chosen} is used (fewest entities, then last run, then first by name)"
        else:
            session.scans[contrast] = with_masks(Scan(path, contrast), derivatives)
    return session


def natural_order(label: str | None) -> list[str | int]:
    """A key by which ses-2 comes before ses-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"(\d+)", label or ""))]


def sessions_of(root: Path, subject: str, derivatives: list[Path], filters: Filters) -> list[Session]:
    """All of a subject's sessions that have a scan, whichever a run was asked for."""
    labels = sorted(labels_in(root / f"sub-{subject}", "ses-"), key=natural_order)
    sessions = (read_session(root, subject, label, derivatives, Study(filters=filters)) for label in labels)
    return [session for session in sessions if session.scans]


def _is_passed_over(session: Session, filters: Filters) -> bool:
    """Whether the filters name other sessions only. It is then left as it is, and not as if it had lost those scans."""
    named = [query["session"] for query in filters.values() if "session" in query]
    return bool(named) and not any(_matches(session.label, wanted) for wanted in named)


def find_study(options: Namespace) -> Study:
    """Look into the folders of the subjects asked for, and no others."""
    root = options.bids_dir
    study = Study(filters=read_filters(options.bids_filter_file))
    derivatives = options.derivatives or []
    if not options.skip_bids_validation:
        description = root / "dataset_description.json"
        require(description.exists(), f"{description}: is missing; is this a BIDS folder? See --skip-bids-validation")
        read_json(description)
    for folder in derivatives:
        check_mask_folder(folder)
    subjects = select(options.participant_label, labels_in(root, "sub-"), "subject")
    visits = {subject: labels_in(root / f"sub-{subject}", "ses-") for subject in subjects}
    wanted = select(options.session_label, sorted({label for labels in visits.values() for label in labels}), "session")
    for subject, labels in visits.items():
        for label in [*([] if options.session_label else [None]), *(label for label in labels if label in wanted)]:
            session = read_session(root, subject, label, derivatives, study)
            if session.scans and not _is_passed_over(session, study.filters):
                study.sessions.append(session)
    if not options.session_label:
        study.faults = misnamed_folders(root, subjects, of_subjects_too=not options.participant_label)
    causes = [*study.faults.items(), *((path.name, reason) for path, reason in sorted(study.skipped.items()))]
    reasons = "".join(f"\n  {name}: {cause}" for name, cause in causes[:10])
    require(study.sessions, f"{root}: the subjects asked for have no usable {', '.join(CONTRASTS)} scan{reasons}")
    excluded = {_SUFFIXES[entities(path)["suffix"]] for path, reason in study.skipped.items() if reason == _FILTERED}
    for contrast in sorted(excluded.difference(*(session.scans for session in study.sessions))):
        log.warning("Warning: %s excludes every %s scan", options.bids_filter_file, contrast)
    for session in study.sessions if derivatives else ():
        if not any(scan.mask or scan.lesion for scan in session.scans.values()):
            log.warning("Warning: --derivatives has no mask for %s, so its brain is found as usual", session.name)
    return study


def describe(study: Study) -> list[str]:
    """The plan's lines on which files are used."""
    lines = ["Scans:"]
    for session in study.sessions:
        for scan in sorted(session.scans.values(), key=lambda scan: scan.path):
            masks = {"mask": scan.mask, "lesion mask": scan.lesion}
            lines.append(f"  {scan.path.name}" + "".join(f" with the {k} {path}" for k, path in masks.items() if path))
    return lines + [f"  skipped {path.name}: {reason}" for path, reason in sorted(study.skipped.items())]
