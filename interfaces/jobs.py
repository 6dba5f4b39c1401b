"""The models that apply to a session, and the parts into which their work falls."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from ..pipeline.contrasts import CONTRASTS
from .models import Model, SynthesisModel, TemplateModel
from .study import SUBJECT_SPACE, Part, Scan, Session, Task

SUBJECT_PART = Part("registration", SUBJECT_SPACE)


@dataclass(frozen=True)
class Timeline:
    """A subject's sessions, in the order of their labels.

    Once their template is built, it is the ``model``. Then ``template_file`` holds its image, and ``onward`` the
    outputs of its `Register` to each space.
    """

    sessions: tuple[Session, ...]
    model: TemplateModel | None = None
    template_file: str = ""
    onward: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def contrast(self) -> str | None:
        """The first that all the sessions have."""
        return next((c for c in CONTRASTS if all(session.has(c) for session in self.sessions)), None)

    def scan_of(self, session: Session) -> Scan:
        return session.scans[self.contrast or session.reference]

    @property
    def scans(self) -> list[Scan]:
        return [self.scan_of(session) for session in self.sessions]


@dataclass(frozen=True)
class Jobs:
    """``template`` is the study's, and ``standards`` are the others that the session is registered to.

    ``stand_in`` is the task whose image is registered where the session lacks the study template's contrast.
    By each model's name, ``splits`` says what the subject was to it. ``borrowed`` names those from another study.
    """

    session: Session
    syntheses: dict[Task, SynthesisModel]
    template: TemplateModel | None = None
    method: str = "optimize"
    stand_in: Task | None = None
    splits: dict[str, str] = field(default_factory=dict)
    borrowed: frozenset[str] = frozenset()
    standards: tuple[TemplateModel, ...] = ()
    timeline: Timeline | None = None

    @property
    def spaces(self) -> list[TemplateModel]:
        return [*([self.template] if self.template else []), *self.standards]

    def stand_in_for(self, model: TemplateModel) -> Task | None:
        return self.stand_in if model is self.template else None

    def method_for(self, model: TemplateModel) -> str:
        return self.method if model is self.template else "optimize"

    def scan_for(self, model: TemplateModel) -> Scan:
        """The scan on whose grid a registration is done."""
        if self.timeline:
            return self.timeline.scan_of(self.session)
        if stand_in := self.stand_in_for(model):
            return self.session.scans[stand_in.sources[0]]
        return self.session.scans[model.contrast if model is self.template else self.session.reference]

    def is_by_tissues(self, model: TemplateModel) -> bool:
        """Whether that scan is unlike the template, or the subject's other scans, and so is matched by its tissues."""
        if self.timeline and not self.timeline.contrast:
            return True
        return not self.stand_in_for(model) and self.scan_for(model).contrast != model.contrast

    @property
    def contrasts(self) -> dict[str, Model | None]:
        """Each of the session's scans, with a model that knows what its contrast should look like, if one does."""
        used: dict[str, Model] = {self.template.contrast: self.template} if self.template else {}
        for task, model in self.syntheses.items():
            used |= dict.fromkeys(filter(model.has_reference, task.contrasts), model)
        return {contrast: used.get(contrast) for contrast in sorted(self.session.scans)}

    def only(self, asked: list[Model], must_register: bool) -> Self:
        """Those of the learned models that are asked for, and what they build on."""
        names = {model.name for model in asked}
        template = self.template if self.template and (must_register or self.template.name in names) else None
        stand_in = self.stand_in if template else None
        tasks = {task: model for task, model in self.syntheses.items() if model.name in names or task == stand_in}
        return replace(self, syntheses=tasks, template=template, stand_in=stand_in)

    def couples(self, all_to_anchor: bool) -> set[tuple[str, str]]:
        """The alignments that are needed, as (moving, fixed). The anchor is the scan that meets the study template."""
        couples = {(c, task.sources[0]) for task in self.syntheses for c in task.contrasts[1:] if self.session.has(c)}
        couples |= {(c, self.session.reference) for c in self.contrasts if c != self.session.reference}
        if all_to_anchor and self.template:
            anchor = self.scan_for(self.template).contrast
            couples |= {(anchor, contrast) for contrast in self.contrasts if contrast != anchor}
        return couples

    def parts(self, all_to_anchor: bool) -> dict[Part, tuple[set[str], list[Model]]]:
        """Each part, with the contrasts and the models that its results rest on."""
        parts: dict[Part, tuple[set[str], list[Model]]] = {}
        for contrast, model in self.contrasts.items():
            parts[Part("input", contrast)] = {contrast}, [model] if model else []
        for moving, fixed in sorted(self.couples(all_to_anchor)):
            parts[Part("alignment", f"{moving}:{fixed}")] = {moving, fixed}, []
        for task, model in self.syntheses.items():
            parts[Part("synthesis", str(task))] = set(task.contrasts), [model]
        if self.timeline:
            parts[SUBJECT_PART] = {self.timeline.scan_of(self.session).contrast}, []
        for space in self.spaces:
            if stand_in := self.stand_in_for(space):
                parts[space.space.part] = set(stand_in.contrasts), [space, self.syntheses[stand_in]]
            else:
                parts[space.space.part] = {self.scan_for(space).contrast}, [space]
        # All rest on the reference's mask, and so on the absence of the contrasts that would take its place.
        deciding = set(CONTRASTS[: CONTRASTS.index(self.session.reference) + 1])
        return {part: (contrasts | deciding, models) for part, (contrasts, models) in parts.items()}
