"""What `participant` made for each session, and from what: the source of both reports and of the table."""

from dataclasses import asdict, dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any, Self

from ..interfaces.files import file_digest, read_json, write_json
from ..interfaces.study import ROLES, Part, Session
from ..pipeline.errors import require
from .migration import from_format_1

FORMAT_VERSION = 2


def _folder(output_dir: Path) -> Path:
    return output_dir / "logs" / "sessions"


@dataclass(frozen=True)
class Written:
    """A file as it was when we wrote it. Format 1 kept no digest, and of sidecars not even the size."""

    size: int | None = None
    modified: int = 0
    digest: str = ""

    @classmethod
    def of(cls, path: Path, digest: str) -> Self:
        return cls(path.stat().st_size, path.stat().st_mtime_ns, digest)

    def is_unchanged(self, path: Path) -> bool:
        status = path.stat()
        if self.size not in (None, status.st_size):
            return False
        return not self.digest or status.st_mtime_ns == self.modified or file_digest(path) == self.digest


@dataclass(frozen=True)
class Origin:
    """What a derivative was made from.

    ``inputs`` holds facts about the raw data, as `currency.Inputs` gives them; ``None`` is a file that was absent.
    ``models`` gives each model's hash by its name, and ``elsewhere`` says that they did not lie in the output folder.
    ``recipe`` is a digest of the code and the options.
    """

    inputs: dict[str, str | None] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)
    elsewhere: bool = False
    recipe: str = ""


@dataclass
class Derivative:
    """The files, scores and warnings of one `Part`, which stay and go together. A failed one has only errors.

    A real scan also has what `Segment` ``measured``.
    """

    part: Part
    origin: Origin = field(default_factory=Origin)
    files: dict[str, Written] = field(default_factory=dict)
    scores: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        files = {name: Written(**written) for name, written in content["files"].items()}
        rest = {name: value for name, value in content.items() if name not in ("part", "origin", "files")}
        return cls(Part(*content["part"]), Origin(**content["origin"]), files, **rest)

    def file_ending(self, ending: str) -> str | None:
        return next((name for name in self.files if name.endswith(ending)), None)

    def edited(self, output_dir: Path) -> list[Path]:
        """Those of its files that someone has changed."""
        paths = {output_dir / name: written for name, written in self.files.items()}
        return [path for path, written in paths.items() if path.exists() and not written.is_unchanged(path)]

    def delete(self, output_dir: Path) -> list[Path]:
        """Remove its files, but for those that someone has changed, which are returned."""
        edited = self.edited(output_dir)
        for path in {output_dir / name for name in self.files}.difference(edited):
            path.unlink(missing_ok=True)
        return edited


@dataclass
class Record:
    """One session's derivatives.

    ``filters`` and ``mask_folders`` say how its scans were chosen, so that `group` can choose them again.
    ``digests`` gives each input's digest by its `file_stamp`. ``command`` is that of the last run that made
    anything. ``outdated`` is filled by `group`, and never stored.
    """

    subject: str
    session: str | None
    derivatives: list[Derivative] = field(default_factory=list)
    filters: dict[str, dict[str, Any]] = field(default_factory=dict)
    mask_folders: list[str] = field(default_factory=list)
    digests: dict[str, list[str]] = field(default_factory=dict)
    command: str = ""
    outdated: dict[Part, str] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_json(path)
        written = content.pop("format_version", None)
        require(
            written in (1, FORMAT_VERSION),
            f"{path}: has format {written}, which this release cannot read; upgrade sparsebrain",
        )
        if written == 1:
            content = from_format_1(content, path.parents[2] / "models")
        content["derivatives"] = [Derivative.from_json(entry) for entry in content["derivatives"]]
        return cls(**content)

    @property
    def name(self) -> str:
        return Session(self.subject, self.session, {}).name

    @property
    def identity(self) -> dict[str, Any]:
        """The columns with which its rows begin."""
        return {
            "participant_id": f"sub-{self.subject}",
            "session_id": f"ses-{self.session}" if self.session else None,
            "status": "failed" if self.errors else "flagged" if self.warnings else "ok",
        }

    @property
    def volumes(self) -> dict[str, dict[str, float | None]]:
        """Of each scan, by its contrast."""
        return {one.part.name: one.measured["Volumes"] for one in self.derivatives if one.measured}

    def ordered(self) -> list[Derivative]:
        return sorted(self.derivatives, key=lambda one: (ROLES.index(one.part.role), one.part.name))

    @property
    def scores(self) -> list[dict[str, Any]]:
        return [row for derivative in self.ordered() for row in derivative.scores]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for derivative in self.ordered() for text in derivative.warnings))

    @property
    def errors(self) -> list[str]:
        return sorted({text for derivative in self.derivatives for text in derivative.errors})

    @property
    def methods(self) -> str:
        return " ".join(dict.fromkeys(text for derivative in self.ordered() for text in derivative.methods))

    def path(self, output_dir: Path) -> Path:
        return _folder(output_dir) / f"{self.name}.json"

    def save(self, output_dir: Path) -> None:
        def defined(value: Any) -> Any:
            return None if isinstance(value, float) and not isfinite(value) else value

        content = asdict(self)
        del content["outdated"]
        for derivative in content["derivatives"]:
            derivative["scores"] = [{name: defined(v) for name, v in row.items()} for row in derivative["scores"]]
        write_json(self.path(output_dir), {"format_version": FORMAT_VERSION} | content)


def record_paths(output_dir: Path, subject: str = "*") -> list[Path]:
    folder = _folder(output_dir)
    return sorted({*folder.glob(f"sub-{subject}.json"), *folder.glob(f"sub-{subject}_ses-*.json")})


def load_records(output_dir: Path, subject: str = "*") -> list[Record]:
    return [Record.load(path) for path in record_paths(output_dir, subject)]
