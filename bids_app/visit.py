"""One session during a run of `participant`: what is due, and putting what was made on record."""

import logging
from argparse import Namespace
from dataclasses import asdict, replace
from os.path import relpath
from pathlib import Path
from typing import Any

from ..interfaces.files import digest, file_digest
from ..interfaces.jobs import Timeline
from ..interfaces.models import Model
from ..interfaces.segmentation import Segment
from ..interfaces.study import STUDY_SPACE, Context, Part, Session
from .choice import Models
from .currency import TIMELINE, Currency, Inputs
from .dataset import shareable
from .layout import Study
from .migration import is_placeholder
from .ownership import discard, not_ours
from .parser import shareable_command
from .records import Derivative, Origin, Record, Written
from .runner import Outcome
from .workspace import code_digest

log = logging.getLogger("sparsebrain")


class Visit:
    """``origins`` says what each part would be made from now. Its inputs are read before any work starts."""

    def __init__(
        self, session: Session, record: Record | None, models: Models, context: Context, timeline: Timeline | None
    ) -> None:
        self.record = record or Record(session.subject, session.label)
        self.is_new = record is None
        self.context, self.options = context, models.options
        self.inputs = Inputs(session, self.record.digests)
        self.jobs = models.jobs(session, [digest for _, digest in self.inputs.digests.values()], timeline)
        if timeline:
            self.inputs.add_timeline(timeline.sessions, self.record.digests)
        self.parts = self.jobs.parts(context.segmentation.priors)
        self.origins = {part: self._origin(part, models.elsewhere) for part in self.parts}
        self.due: list[Part] = []

    def _origin(self, part: Part, elsewhere: bool) -> Origin:
        context, (contrasts, models) = self.context, self.parts[part]
        is_registered, study = part.role == "registration", self.jobs.template
        if context.segmentation.priors and study:  # Every tissue map then rests on that registration.
            its_contrasts, its_models = self.parts[study.space.part]
            contrasts, models, is_registered = contrasts | its_contrasts, models + its_models, True
        inputs = self.inputs.about(contrasts, with_lesions=part.role != "alignment")
        choices: list[Any] = [context.segmenter, context.judge, asdict(context.segmentation)]
        choices += [self.jobs.splits.get(model.name) for model in models]
        if any(model is study for model in models) and is_registered:
            choices.append(self.jobs.method)
        if self.jobs.timeline and is_registered:
            inputs[TIMELINE] = self.inputs.facts[TIMELINE]
            choices.append(asdict(context.registration))
        hashes = {model.name: model.hash for model in models}
        return Origin(inputs, hashes, elsewhere, digest(code_digest(), choices))

    def settle(self, asked: list[Model], currency: Currency, study: Study) -> bool:
        """Find what is due, and delete what is superseded. Returns whether the session's results change."""
        out, priors = self.context.output_dir, self.context.segmentation.priors
        wanted = list(self.jobs.only(asked, priors).parts(priors))
        kept: list[Derivative] = []
        gone: list[Derivative] = []
        for derivative in self.record.derivatives:
            part, planned = derivative.part, self.origins.get(derivative.part)
            if part in wanted:
                holds = derivative.origin == planned and not derivative.errors
            else:  # What came from other models stays while it is current, unless it is only a step towards them.
                is_orphan = not planned and not derivative.origin.elsewhere and not self.options.models
                is_orphan &= part.role != "registration" or part.name == STUDY_SPACE  # Others need no model.
                is_orphan &= part.role != "synthesis" or not self.options.synthesize  # Other sources were named then.
                holds = not is_orphan and not is_placeholder(part)
            (kept if holds and not currency.objection(derivative, self.inputs) else gone).append(derivative)
        discard(gone, out)
        for path in (path for derivative in kept for path in derivative.edited(out)):
            log.warning("Warning: %s", not_ours(path.relative_to(out).as_posix()))
        self.due = [part for part in wanted if part not in {derivative.part for derivative in kept}]
        folders = [relpath(folder, self.options.bids_dir) for folder in self.options.derivatives or ()]
        command = shareable_command(self.options, self.record.subject) if self.due else self.record.command
        subject, session = self.record.subject, self.record.session
        record = Record(subject, session, kept, study.filters, folders, self.inputs.digests, command)
        if self.is_new or record != self.record:
            record.save(out)
        self.record = record
        return bool(self.is_new or gone or self.due)

    def fail(self, errors: list[str], parts: list[Part]) -> None:
        """Put these due parts on record as failed."""
        errors = _shareable(errors, self.options)
        self.record.derivatives += [Derivative(part, self.origins[part], errors=errors) for part in parts]
        self.due = [part for part in self.due if part not in parts]
        self.record.save(self.context.output_dir)

    def _derivative(self, part: Part, outcome: Outcome, methods: list[str]) -> Derivative:
        out, staged = self.context.output_dir, outcome.gathered("staged", part)
        warnings = _shareable(outcome.gathered("warnings", part), self.options)
        failure = Derivative(part, self.origins[part], warnings=warnings)
        if not outcome.is_done(part):
            return replace(failure, errors=_shareable(outcome.errors, self.options))
        names = {Path(file["path"]).relative_to(out).as_posix(): file for file in staged}
        taken = [
            name for name, file in names.items() if (out / name).exists() and file_digest(out / name) != file["digest"]
        ]
        if taken:
            log.error("Failed: %s", "\n".join(errors := [not_ours(name) for name in taken]))
            return replace(failure, errors=errors)
        files = {name: Written.of(Path(file["staged"]), file["digest"]) for name, file in names.items()}
        measured = outcome.outputs(Segment, part).get("measured") if part.role == "input" else None
        scores = outcome.gathered("scores", part)
        return replace(failure, files=files, scores=scores, methods=methods, measured=dict(measured or {}))

    def commit(self, outcome: Outcome, methods: dict[Part | None, list[str]]) -> None:
        """The record goes first. After a kill its files are missing, and none of ours is ever unaccounted for."""
        made = [self._derivative(part, outcome, methods.get(part, [])) for part in self.due]
        self.record.derivatives += made
        self.record.save(self.context.output_dir)
        for derivative in made:
            for file in outcome.gathered("staged", derivative.part):
                if derivative.errors:
                    Path(file["staged"]).unlink()
                else:
                    Path(file["staged"]).replace(file["path"])


def _shareable(messages: list[str], options: Namespace) -> list[str]:
    return [shareable(message, options) for message in dict.fromkeys(messages)]
