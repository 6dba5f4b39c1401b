"""What `participant` found for each session: the source of both reports, and the proof that it is done."""

from dataclasses import asdict, dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any, Self

from ..interfaces.files import read_json, write_json
from ..pipeline.errors import require
from ..workflows.study import Session

FORMAT_VERSION = 1


def _folder(output_dir: Path) -> Path:
    return output_dir / "logs" / "sessions"


@dataclass
class Record:
    """``stamp`` hashes all that went into the results. ``files`` gives each one's size, by its relative path."""

    subject: str
    session: str | None
    stamp: str = ""
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    methods: str = ""

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_json(path)
        written = content.pop("format_version", None)
        require(
            written == FORMAT_VERSION,
            f"{path}: has format {written}, which this release cannot read; upgrade sparsebrain",
        )
        return cls(**content)

    @property
    def name(self) -> str:
        return Session(self.subject, self.session, {}).name

    def save(self, output_dir: Path) -> None:
        def defined(value: Any) -> bool:
            return not isinstance(value, float) or isfinite(value)

        scores = [{name: value if defined(value) else None for name, value in row.items()} for row in self.scores]
        content = {"format_version": FORMAT_VERSION} | asdict(self) | {"scores": scores}
        write_json(_folder(output_dir) / f"{self.name}.json", content)

    def is_current(self, stamp: str, output_dir: Path) -> bool:
        """Whether running the session again would change nothing."""
        paths = {output_dir / name: size for name, size in self.files.items()}
        whole = all(path.exists() and path.stat().st_size == size for path, size in paths.items())
        return whole and self.stamp == stamp and not self.errors


def load_records(output_dir: Path, subject: str = "*") -> list[Record]:
    paths = {*_folder(output_dir).glob(f"sub-{subject}.json"), *_folder(output_dir).glob(f"sub-{subject}_ses-*.json")}
    return [Record.load(path) for path in sorted(paths)]
