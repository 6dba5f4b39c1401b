"""Reading a session record of format 1, which listed a session's files, scores and warnings in one heap.

Its names tell each file's part, and its scores each part's models. It kept nothing by which a scan's content could be
checked, so a scan counts as unchanged while its name is chosen. A part is redone when it is asked for.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from ..interfaces.models import TEMPLATE_NAME
from ..interfaces.study import STUDY_SPACE, Part, Task
from ..pipeline.contrasts import CONTRASTS

_C = f"({'|'.join(CONTRASTS)})"
_REGISTRATION = Part("registration", STUDY_SPACE)
_PLACEHOLDER = Part("input", "")


def is_placeholder(part: Part) -> bool:
    """Whether it only carries the errors of a session that wrote no file. Any new run of that session replaces it."""
    return part == _PLACEHOLDER


def _part_of_file(name: str) -> Part:
    if re.search(r"_(space|from|to)-study_|_desc-registration_", name):
        return _REGISTRATION
    if found := re.search(rf"_desc-(?P<a>{_C})SynthFrom(?P<b>[^_]+)_|_desc-synthFrom(?P<c>[^_]+)_(?P<d>{_C})\.", name):
        sources = re.findall(_C, found["b"] or found["c"])
        return Part("synthesis", str(Task(tuple(sources), found["a"] or found["d"])))
    if found := re.search(rf"_from-{_C}_to-{_C}_", name) or re.search(rf"_desc-{_C}AlignedTo{_C}_", name):
        return Part("alignment", f"{found[1]}:{found[2]}")
    if found := re.search(rf"_space-{_C}_desc-preproc_{_C}\.", name):
        return Part("alignment", f"{found[2]}:{found[1]}")
    return Part("input", re.findall(rf"_desc-(?:preproc_)?{_C}[_.]", name)[-1])


def _part_of_row(row: dict[str, Any]) -> Part:
    return _REGISTRATION if row["job"] == "registration" else Part(row["job"], row["task"])


def _model_of(part: Part) -> str:
    if part == _REGISTRATION:
        return TEMPLATE_NAME
    sources, target = part.name.split(":")
    return Task(tuple(sources.split("+")), target).name


def _empty() -> dict[str, Any]:
    return {"origin": {"inputs": {}, "models": {}}, "files": {}, "scores": [], "warnings": [], "errors": []}


def from_format_1(content: dict[str, Any], own_models: Path) -> dict[str, Any]:
    """The same session as format 2 stores it."""
    parts: dict[Part, dict[str, Any]] = defaultdict(_empty)
    scans = {}
    for name, size in content["files"].items():
        part = _part_of_file(Path(name).name)
        parts[part]["files"][name] = {"size": size}
        if name.endswith(".nii.gz"):
            parts[part]["files"][name.removesuffix(".nii.gz") + ".json"] = {}
        if part.role == "input" and "_desc-preproc_" in name:
            scans[part.name] = Path(name).name.removesuffix(".nii.gz").replace("_desc-preproc", "")
    for row in content["scores"]:
        part = _part_of_row(row)
        parts[part]["scores"].append(row)
        if part.role != "input":
            origin = parts[part]["origin"]
            origin["models"] = {_model_of(part): row["model"].partition("+")[0]}
            origin["elsewhere"] = not (own_models / _model_of(part)).exists()
    for part, entry in parts.items():
        named = " ".join([part.name, *(row["task"] for row in entry["scores"])])
        entry["origin"]["inputs"] = {
            contrast: scans[contrast] for contrast in re.findall(_C, named) if contrast in scans
        }
    if content["errors"] or content["warnings"]:
        for entry in list(parts.values()) or [parts[_PLACEHOLDER]]:
            entry["errors"], entry["warnings"] = content["errors"], content["warnings"]
    subject = f"sub-{content['subject']}"
    for entry in parts.values():  # Pieces of the report, which no longer needs them.
        entry["files"] |= {f"{subject}/figures/{subject}_desc-{name}_text.html": {} for name in ("summary", "methods")}
    derivatives = [entry | {"part": part, "methods": [content["methods"]]} for part, entry in parts.items()]
    return {"subject": content["subject"], "session": content["session"], "derivatives": derivatives}
