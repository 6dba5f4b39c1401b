"""Choosing the models that apply to a session, and telling what its subject was to each."""

import logging
from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..interfaces import bundled
from ..interfaces.files import file_digest, read_json
from ..interfaces.images import Header
from ..interfaces.jobs import Jobs, Timeline
from ..interfaces.models import Model, SynthesisModel, TemplateModel
from ..interfaces.study import ANY, Session, Task
from ..pipeline.errors import InputError, require
from .parser import names_study

log = logging.getLogger("sparsebrain")


class Models:
    """The models of one folder, as one run of `participant` applies them."""

    def __init__(self, models: list[Model], options: Namespace) -> None:
        self.options, self.tasks = options, [Task(*task) for task in options.synthesize or ()]
        if options.models == bundled.FOLDER:  # They fill no gap unasked.
            models = [one for one in models if isinstance(one, SynthesisModel) and any(map(one.serves, self.tasks))]
        self.all = models
        self.folder: Path = options.models or options.output_dir / "models"
        self.elsewhere = self.folder != options.output_dir / "models"
        self.syntheses = {model.task: model for model in models if isinstance(model, SynthesisModel)}
        self.template = next((model for model in models if isinstance(model, TemplateModel)), None)
        self.standards: tuple[TemplateModel, ...] = ()
        self.method = options.deformation
        if self.template and not self.template.has_predictor and self.method != "optimize":
            log.warning("The template has no predictor, as it had too few subjects; deformations are optimised")
            self.method = "optimize"

    def _maker(self, task: Task) -> SynthesisModel | None:
        """The task's own model, or else one that takes any source."""
        return self.syntheses.get(task) or next((one for one in self.syntheses.values() if one.serves(task)), None)

    def _syntheses(self, session: Session) -> dict[Task, SynthesisModel]:
        """A model of any source takes all that the session has, unless --synthesize names its sources."""
        named = [(task, model) for task in self.tasks if (model := self._maker(task))]
        unnamed = [(task, model) for task, model in self.syntheses.items() if all(model is not one for _, one in named)]
        tasks = {}
        for task, model in [*sorted(unnamed, key=lambda pair: pair[0].sources != ANY), *named]:  # The last one wins.
            if sources := tuple(contrast for contrast in task.sources_in(session) if contrast in model.sources):
                tasks[Task(sources, task.target)] = model
        return tasks

    def asked_for(self) -> list[Model]:
        """All the models, unless --synthesize or --register names some. --output-spaces decides on the template."""
        known = ", ".join([*map(str, self.syntheses), *([self.template.contrast] if self.template else [])])
        wanted: dict[str, Model | None] = {str(task): self._maker(task) for task in self.tasks}
        if contrast := self.options.register:
            wanted[contrast] = self.template if self.template and self.template.contrast == contrast else None
        for name, model in wanted.items():
            require(
                model, f"{self.folder}: has no model for {name}, only for {known or 'anatomy'}; run train for it first"
            )
        asked = [model for model in self.all if not wanted or any(model is one for one in wanted.values())]
        if not self.options.output_spaces:
            return asked
        require(self.template or not names_study(self.options), f"{self.folder}: has no template for the space study")
        others = [model for model in asked if model is not self.template]
        return [*others, self.template] if self.template and names_study(self.options) else others

    def _is_of_this_study(self, model: Model) -> bool:
        """Every study has a sub-01, so scans decide. Format 1 lists none, but its folder names its study."""
        bids = self.options.bids_dir
        if not self.elsewhere:
            return True
        if model.training_scans:
            paths = {bids / name: then for name, then in model.training_scans.items()}
            return any(path.is_file() and file_digest(path) == then for path, then in paths.items())
        description = self.folder.parent / "dataset_description.json"
        link = read_json(description).get("DatasetLinks", {}).get("raw", "") if description.exists() else ""
        return bids.as_uri() == link or (self.folder.parent / link).resolve() == bids

    @cached_property
    def borrowed(self) -> frozenset[str]:
        return frozenset(model.name for model in self.all if not self._is_of_this_study(model))

    def _split(self, model: Model, session: Session, digests: Collection[str]) -> str:
        """A scan that the model learned from gives its subject away, even under a new label."""
        if any(then in digests for then in model.inherited_scans):
            return "training"
        labels = {
            name.split("/")[0].removeprefix("sub-") for name, then in model.training_scans.items() if then in digests
        }
        if model.name not in self.borrowed:
            labels.add(session.subject)
        return next((split for split, subjects in model.subjects.items() if labels.intersection(subjects)), "test")

    def _standards_for(self, session: Session) -> tuple[TemplateModel, ...]:
        """A single slice fits no standard template, and so gets none unless they were named."""
        if self.standards and not self.options.output_spaces:
            with suppress(InputError):  # `Conform` will name the cause.
                if 1 in Header(session.scans[session.reference].path).shape:
                    return ()
        return self.standards

    def jobs(self, session: Session, digests: Collection[str] = (), timeline: Timeline | None = None) -> Jobs:
        """All that applies to ``session``, whose files have these ``digests``, whether or not it is asked for."""
        tasks = self._syntheses(session)
        template, stand_in = self.template, None
        if template and not session.has(template.contrast) and not timeline:
            makers = [task for task in tasks if task.target == template.contrast]
            stand_in = max(makers, key=lambda task: len(task.sources), default=None)
            template = template if stand_in else None
        splits = {model.name: self._split(model, session, digests) for model in self.all}
        standards = self._standards_for(session)
        return Jobs(session, tasks, template, self.method, stand_in, splits, self.borrowed, standards, timeline)
