"""The nouns of a study: its scans, sessions, tasks and spaces, and the parts into which a session's work falls."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..pipeline.anatomy.tissues import SegmentationSettings
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.lddmm.settings import RegistrationSettings
from .files import file_stamp

STUDY_SPACE, SUBJECT_SPACE, MNI_SPACE = "study", "subject", "MNI152NLin2009aSym"

ANY = ("any",)
"""The sources of a task that takes whichever contrasts a session has."""


@dataclass(frozen=True)
class Scan:
    """A raw scan. ``path`` is as named in the data set, even where that is a link.

    ``mask_reference`` is the image that ``mask`` was drawn on, if that may come from another session.
    """

    path: Path
    contrast: str
    mask: Path | None = None
    lesion: Path | None = None
    mask_reference: Path | None = None

    @property
    def stem(self) -> str:
        """The file's entities, without its suffix."""
        return self.path.name.rpartition("_")[0]

    @property
    def folder(self) -> str:
        """Its place in a data set: ``sub-*/[ses-*/]anat``."""
        return "/".join(self.path.parts[-4 if "_ses-" in self.path.name else -3 : -1])

    @property
    def uri(self) -> str:
        return f"bids:raw:{self.folder}/{self.path.name}"

    @property
    def fingerprint(self) -> str:
        """Changes when the scan or its brain mask does."""
        return " ".join(f"{path}:{file_stamp(path)}" for path in (self.path, self.mask) if path)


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

    @property
    def reference(self) -> str:
        """The contrast that gives the session its brain mask and its structures."""
        return next(contrast for contrast in CONTRASTS if contrast in self.scans)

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

    def sources_in(self, session: Session) -> tuple[str, ...]:
        """Those that the task takes from a session; none if it lacks one that is needed."""
        if self.sources == ANY:
            return tuple(contrast for contrast in CONTRASTS if contrast != self.target and session.has(contrast))
        return self.sources if session.has(*self.sources) else ()

    @property
    def name(self) -> str:
        """Of the model's folder."""
        return f"{self.target}SynthFrom{'Any' if self.sources == ANY else ''.join(self.sources)}"


class Part(NamedTuple):
    """Work on a session that succeeds or fails, and stays or goes, as a whole.

    ``role`` is one of `ROLES`, and ``name`` its contrast, its ``moving:fixed``, its task or its space.
    """

    role: str
    name: str


ROLES = ("input", "alignment", "synthesis", "registration")


@dataclass(frozen=True)
class TemplateSpace:
    """A space that scans are registered to: what file names call it, its template's contrast, and any ``res`` label."""

    name: str
    contrast: str
    resolution: int | None = None

    @property
    def entities(self) -> dict[str, str]:
        return {"space": self.name} | ({"res": str(self.resolution)} if self.resolution else {})

    @property
    def part(self) -> Part:
        """A session's registration to it."""
        return Part("registration", self.name)


@dataclass(frozen=True)
class PreparedScan:
    """A raw scan after `Conform`, `LocateBrain`, `CorrectBias` and `ExtractBrain`, as files in the work folder."""

    raw: Scan
    image: str
    mask: str
    region: str
    pose: list[list[float]]
    stripped: bool
    looks: str | None = None
    outline: str | None = None


@dataclass(frozen=True)
class Context:
    """The choices of one run that builders need. ``segmenter`` makes the tissue maps, and ``judge`` the Dice scores."""

    output_dir: Path
    device: str = "cpu"
    threads: int = 1
    seed: int = 0
    segmenter: str = "anatomy"
    judge: str = "anatomy"
    segmentation: SegmentationSettings = field(default_factory=SegmentationSettings)
    registration: RegistrationSettings = field(default_factory=RegistrationSettings)
