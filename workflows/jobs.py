"""Which models apply to a session, and what they need of it."""

from dataclasses import dataclass
from typing import Self

from ..interfaces.models import Model
from .study import Session, Task


def task_of(model: Model) -> Task:
    return Task(tuple(model.about["sources"]), model.about["target"])


@dataclass(frozen=True)
class Jobs:
    """``stand_in`` is the task whose image is registered where the session lacks the template's contrast."""

    session: Session
    syntheses: dict[Task, Model]
    template: Model | None = None
    method: str = "optimize"
    stand_in: Task | None = None

    @classmethod
    def choose(cls, session: Session, models: list[Model], method: str) -> Self:
        tasks = {task_of(model): model for model in models if model.about["kind"] == "synthesis"}
        tasks = {task: model for task, model in tasks.items() if session.has(*task.sources)}
        template = next((model for model in models if model.about["kind"] == "template"), None)
        if template is None or session.has(template.about["contrast"]):
            return cls(session, tasks, template, method)
        makers = [task for task in tasks if task.target == template.about["contrast"]]
        stand_in = max(makers, key=lambda task: len(task.sources), default=None)
        return cls(session, tasks, template if stand_in else None, method, stand_in)

    @property
    def anchor(self) -> str | None:
        """The contrast on whose grid the registration is done."""
        return self.stand_in.sources[0] if self.stand_in else self.template.about["contrast"] if self.template else None

    @property
    def contrasts(self) -> dict[str, Model]:
        """The scans that are used, each with a model that knows what its contrast should look like."""
        used = {self.anchor: self.template} if self.anchor and self.template and not self.stand_in else {}
        for task, model in self.syntheses.items():
            used |= {contrast: model for contrast in task.contrasts if self.session.has(contrast)}
        return dict(sorted(used.items()))

    def couples(self, all_to_anchor: bool) -> set[tuple[str, str]]:
        """The alignments that are needed, as (moving, fixed)."""
        couples = {(c, task.sources[0]) for task in self.syntheses for c in task.contrasts[1:] if self.session.has(c)}
        if all_to_anchor and self.anchor:
            couples |= {(self.anchor, contrast) for contrast in self.contrasts if contrast != self.anchor}
        return couples
