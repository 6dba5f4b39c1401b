"""The models that apply to a session, and the parts into which their work falls."""

from dataclasses import dataclass, field, replace

from .models import Model, SynthesisModel, TemplateModel
from .study import Part, Session, Task


@dataclass(frozen=True)
class Jobs:
    """``stand_in`` is the task whose image is registered where the session lacks the template's contrast.

    By each model's name, ``splits`` says what the subject was to it. ``borrowed`` names those from another study.
    """

    session: Session
    syntheses: dict[Task, SynthesisModel]
    template: TemplateModel | None = None
    method: str = "optimize"
    stand_in: Task | None = None
    splits: dict[str, str] = field(default_factory=dict)
    borrowed: frozenset[str] = frozenset()

    @property
    def anchor(self) -> str | None:
        """The contrast on whose grid the registration is done."""
        if self.stand_in:
            return self.stand_in.sources[0]
        return self.template.contrast if self.template else None

    @property
    def contrasts(self) -> dict[str, Model]:
        """The scans that are used, each with a model that knows what its contrast should look like."""
        used: dict[str, Model] = {self.template.contrast: self.template} if self.template and not self.stand_in else {}
        for task, model in self.syntheses.items():
            used |= {contrast: model for contrast in task.contrasts if self.session.has(contrast)}
        return dict(sorted(used.items()))

    def only(self, asked: list[Model], must_register: bool) -> "Jobs":
        """Those of the models that are asked for, and what they build on."""
        names = {model.name for model in asked}
        template = self.template if self.template and (must_register or self.template.name in names) else None
        stand_in = self.stand_in if template else None
        tasks = {task: model for task, model in self.syntheses.items() if model.name in names or task == stand_in}
        return replace(self, syntheses=tasks, template=template, stand_in=stand_in)

    def couples(self, all_to_anchor: bool) -> set[tuple[str, str]]:
        """The alignments that are needed, as (moving, fixed)."""
        couples = {(c, task.sources[0]) for task in self.syntheses for c in task.contrasts[1:] if self.session.has(c)}
        if all_to_anchor and self.anchor:
            couples |= {(self.anchor, contrast) for contrast in self.contrasts if contrast != self.anchor}
        return couples

    def parts(self, all_to_anchor: bool) -> dict[Part, tuple[set[str], list[Model]]]:
        """Each part, with the contrasts and the models that its results rest on."""
        parts: dict[Part, tuple[set[str], list[Model]]] = {}
        for contrast, model in self.contrasts.items():
            parts[Part("input", contrast)] = {contrast}, [model]
        for moving, fixed in sorted(self.couples(all_to_anchor)):
            parts[Part("alignment", f"{moving}:{fixed}")] = {moving, fixed}, []
        for task, model in self.syntheses.items():
            parts[Part("synthesis", str(task))] = set(task.contrasts), [model]
        if self.template:
            contrasts = set(self.stand_in.contrasts) if self.stand_in else {self.template.contrast}
            models: list[Model] = [self.template, *([self.syntheses[self.stand_in]] if self.stand_in else [])]
            parts[self.template.space.part] = contrasts, models
        return parts
