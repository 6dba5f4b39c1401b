"""Choosing the models that apply to a session, and telling what its subject was to each."""

import logging
from argparse import Namespace
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from ..interfaces.files import file_digest, read_json
from ..interfaces.images import Header
from ..interfaces.jobs import Jobs, Timeline
from ..interfaces.models import Model, SynthesisModel, TemplateModel
from ..interfaces.study import Session, Task
from ..pipeline.errors import InputError, require
from .parser import names_study

log = logging.getLogger("sparsebrain")


class Models:
    """The models of one folder, as one run of `participant` applies them."""

    def __init__(self, models: list[Model], options: Namespace) -> None:
        self.all, self.options = models, options
        self.folder: Path = options.models or options.output_dir / "models"
        self.elsewhere = self.folder != options.output_dir / "models"
        self.syntheses = {model.task: model for model in models if isinstance(model, SynthesisModel)}
        self.template = next((model for model in models if isinstance(model, TemplateModel)), None)
        self.standards: tuple[TemplateModel, ...] = ()
        self.method = options.deformation
        if self.template and not self.template.has_predictor and self.method != "optimize":
            log.warning("The template has no predictor, as it had too few subjects; deformations are optimised")
            self.method = "optimize"

    def asked_for(self) -> list[Model]:
        """All the models, unless --synthesize or --register names some. --output-spaces decides on the template."""
        names: dict[str, Model] = {str(task): model for task, model in self.syntheses.items()}
        if self.template:
            names[self.template.contrast] = self.template
        wanted = [str(Task(*task)) for task in self.options.synthesize or ()]
        if self.options.register:
            wanted.append(self.options.register)
        for name in wanted:
            known = ", ".join(names) or "anatomy"
            require(name in names, f"{self.folder}: has no model for {name}, only for {known}; run train for it first")
        asked = [model for name, model in names.items() if name in wanted or not wanted]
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
        tasks = {task: model for task, model in self.syntheses.items() if session.has(*task.sources)}
        template, stand_in = self.template, None
        if template and not session.has(template.contrast) and not timeline:
            makers = [task for task in tasks if task.target == template.contrast]
            stand_in = max(makers, key=lambda task: len(task.sources), default=None)
            template = template if stand_in else None
        splits = {model.name: self._split(model, session, digests) for model in self.all}
        standards = self._standards_for(session)
        return Jobs(session, tasks, template, self.method, stand_in, splits, self.borrowed, standards, timeline)
