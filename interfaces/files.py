"""Writing files so that none is ever seen half done, and naming things by their content."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..pipeline.errors import InputError


def hidden_beside(path: Path) -> Path:
    """A new name in the folder of ``path``, under which a file can be made before it takes that place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A hidden path to write to, which becomes ``path`` in one step if the block ends well."""
    partial = hidden_beside(path)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed run left in a folder that no other job is writing to."""
    for partial in folder.rglob(".*.partial"):
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def json_text(content: Any) -> str:
    return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    write_text(path, json_text(content))


def sidecar_of(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0] + ".json")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: must hold a JSON object")
    return content


def digest(*parts: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def content_digest(content: bytes) -> str:
    """What `file_digest` gives for a file of these bytes."""
    return hashlib.sha256(content).hexdigest()[:16]


def file_stamp(path: Path) -> str:
    """Changes whenever the file may have. While it stands, the file need not be read again."""
    if not path.exists():
        return "absent"
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def save_arrays(path: Path, arrays: dict[str, Any]) -> Path:
    with atomic(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    return path


def load_arrays(path: Path | str) -> dict[str, np.ndarray]:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)
