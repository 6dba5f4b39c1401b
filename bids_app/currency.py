"""The one question that `participant` and `group` both ask: is what a derivative was made from still there?"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..interfaces.files import digest, file_digest, file_stamp, read_json
from ..interfaces.jobs import Timeline
from ..interfaces.models import TEMPLATE_NAME
from ..interfaces.stored import MODEL_FILE
from ..interfaces.study import STUDY_SPACE, Session
from .records import Derivative, Origin

TIMELINE = "subject's series of sessions"


class Inputs:
    """Facts about a session's raw files as they are now. ``known`` spares reading a file that has not been touched.

    A link whose content is dropped, as by DataLad, keeps the digest that it had.
    """

    def __init__(self, session: Session, known: dict[str, list[str]]) -> None:
        self.digests: dict[str, list[str]] = {}
        self.facts: dict[str, str | None] = {}
        for contrast, scan in session.scans.items():
            self.facts[contrast] = f"{scan.stem}_{contrast}"
            for kind, path in (("scan", scan.path), ("brain mask", scan.mask), ("lesion mask", scan.lesion)):
                self.facts[f"{contrast} {kind}"] = self._digest(path, known) if path else None

    def _digest(self, path: Path, known: dict[str, list[str]]) -> str:
        stamp = file_stamp(path)
        stamp_then, found = self.digests.get(path.name) or known.get(path.name) or ("", "absent")
        if stamp not in (stamp_then, "absent"):
            try:
                found = file_digest(path)
            except OSError:  # The step that reads it will name the cause.
                stamp = found = "unreadable"
        self.digests[path.name] = [stamp, found]
        return found

    def add_timeline(self, sessions: Sequence[Session], known: dict[str, list[str]]) -> None:
        """One fact for all that a subject's template is made from."""
        timeline, facts = Timeline(tuple(sessions)), []
        for session in sessions:
            scan, reference = timeline.scan_of(session), session.scans[session.reference]
            paths = (scan.path, scan.mask, scan.lesion, reference.path, reference.mask)
            facts.append([scan.stem, *(self._digest(path, known) if path else None for path in paths)])
        self.facts[TIMELINE] = digest(facts)

    def about(self, contrasts: Iterable[str], with_lesions: bool) -> dict[str, str | None]:
        """The facts on these contrasts, the absence of one included."""
        kinds = ["", " scan", " brain mask", *([" lesion mask"] if with_lesions else [])]
        return {contrast + kind: self.facts.get(contrast + kind) for contrast in sorted(contrasts) for kind in kinds}


def _hashes(folder: Path | None) -> dict[str, str]:
    paths = folder.glob(f"[!.]*/{MODEL_FILE}") if folder else ()
    return {path.parent.name: read_json(path).get("hash", "") for path in paths}


class Currency:
    """Judges derivatives against the models and the template that one run can see."""

    def __init__(self, options: Namespace) -> None:
        self.output_dir: Path = options.output_dir
        self.own, self.given = _hashes(self.output_dir / "models"), _hashes(options.models)
        self.published: dict[str, set[str]] = defaultdict(set)
        for path in self.output_dir.glob("tpl-*/anat/tpl-*.json"):
            folder = path.parents[1].name
            name = TEMPLATE_NAME if folder == f"tpl-{STUDY_SPACE}" else folder
            self.published[name] |= {read_json(path).get("TemplateHash", "")} - {""}

    def _has_model(self, origin: Origin, name: str, then: str) -> bool:
        """A model elsewhere can be checked only where its folder is given again."""
        if self.published[name] and then not in self.published[name]:
            return False
        if name.startswith("tpl-"):  # A standard template lies in no folder of models.
            return True
        return (self.given.get(name, then) if origin.elsewhere else self.own.get(name)) == then

    def objection(self, derivative: Derivative, inputs: Inputs) -> str | None:
        """Why ``derivative`` is out of date, or ``None`` if it is current."""
        for fact, then in derivative.origin.inputs.items():
            if inputs.facts.get(fact) != then:
                return f"its {fact} has changed"
        for name, then in derivative.origin.models.items():
            if not self._has_model(derivative.origin, name, then):
                return f"the model {name} has changed"
        for name, written in derivative.files.items():
            if written.size is not None and not (self.output_dir / name).exists():
                return f"{Path(name).name} is missing"
        return None
