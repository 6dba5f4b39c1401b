"""Where each derivative goes, from the patterns in ``patterns.json``. Paths are relative to the output folder."""

from pathlib import Path

from bids.layout.writing import build_path

from .files import read_json
from .study import Scan, Session, TemplateSpace

_PATTERNS = read_json(Path(__file__).with_name("patterns.json"))


def _built(kind: str, **entities: str | None) -> Path:
    return Path(build_path(entities, [_PATTERNS[kind]]))


def image_path(scan: Scan, suffix: str, **entities: str) -> Path:
    """An image that keeps the raw scan's entities, and adds any of ``space``, ``res``, ``label`` and ``desc``."""
    return _built("image", folder=scan.folder, scan=scan.stem, suffix=suffix, **entities)


def transform_path(scan: Scan, kind: str, source: str, target: str) -> Path:
    """A ``rigid`` matrix or a ``field`` that resamples images from one space into another."""
    return _built(kind, folder=scan.folder, scan=scan.stem, source=source, target=target)


def figure_path(session: Session, desc: str, suffix: str = "figure") -> Path:
    return _built("figure", subject=session.subject, session=session.label, desc=desc, suffix=suffix)


def template_path(space: TemplateSpace) -> Path:
    return _built("template", suffix=space.contrast, **space.entities)


def template_mask_path(space: TemplateSpace) -> Path:
    return _built("template", desc="brain", suffix="mask", **space.entities)


def atlas_path(space: str, atlas: str) -> Path:
    return _built("template", space=space, atlas=atlas, suffix="dseg")


def subject_template_path(session: Session, contrast: str) -> Path:
    return _built("subject", subject=session.subject, suffix=contrast)
