"""What the builders are told about a study and a run."""

from dataclasses import dataclass, field
from pathlib import Path

from ..pipeline.anatomy.tissues import SegmentationSettings


@dataclass(frozen=True)
class Scan:
    """A raw scan. ``path`` is as named in the data set, even where that is a link."""

    path: Path
    contrast: str
    mask: Path | None = None
    lesion: Path | None = None

    @property
    def stem(self) -> str:
        """The file's entities, without its suffix."""
        return self.path.name.rpartition("_")[0]

    @property
    def fingerprint(self) -> str:
        """Changes when the scan or one of its masks does."""
        files = [path for path in (self.path, self.mask, self.lesion) if path]
        return " ".join(
            f"{p}:{p.stat().st_size}:{p.stat().st_mtime_ns}" if p.exists() else f"{p}:absent" for p in files
        )


@dataclass(frozen=True)
class Session:
    """One visit, with at most one scan of each contrast. Labels have no prefix."""

    subject: str
    label: str | None
    scans: dict[str, Scan]

    @property
    def parts(self) -> list[str]:
        return [f"sub-{self.subject}", *([f"ses-{self.label}"] if self.label else [])]

    @property
    def name(self) -> str:
        return "_".join(self.parts)

    @property
    def workflow_name(self) -> str:
        return self.name.replace("+", "__")

    def has(self, *contrasts: str) -> bool:
        return all(contrast in self.scans for contrast in contrasts)


@dataclass(frozen=True)
class Task:
    sources: tuple[str, ...]
    target: str

    def __str__(self) -> str:
        return f"{'+'.join(self.sources)}:{self.target}"

    @property
    def contrasts(self) -> tuple[str, ...]:
        return *self.sources, self.target

    @property
    def name(self) -> str:
        """Of the model's folder."""
        return f"{self.target}SynthFrom{''.join(self.sources)}"


@dataclass(frozen=True)
class Execution:
    """The choices of one run that builders need."""

    bids_dir: Path
    output_dir: Path
    device: str = "cpu"
    threads: int = 1
    seed: int = 0
    segmenter: str = "builtin"
    segmentation: SegmentationSettings = field(default_factory=SegmentationSettings)

    def source_uri(self, scan: Scan) -> str:
        return f"bids:raw:{scan.path.relative_to(self.bids_dir).as_posix()}"

    def anat_folder(self, scan: Scan) -> Path:
        return self.output_dir / scan.path.parent.relative_to(self.bids_dir)
