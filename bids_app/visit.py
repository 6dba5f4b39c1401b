"""One session during a run of `participant`: what is due, and putting what was made on record."""

import logging
from argparse import Namespace
from dataclasses import asdict, replace
from os.path import relpath
from pathlib import Path

from ..interfaces.files import digest, file_digest
from ..interfaces.models import Model
from ..interfaces.study import Context, Part, Session
from .choice import Models
from .currency import Currency, Inputs
from .dataset import shareable
from .layout import Study
from .migration import is_placeholder
from .ownership import discard, not_ours
from .records import Derivative, Origin, Record, Written
from .runner import Outcome
from .workspace import code_digest

log = logging.getLogger("sparsebrain")


class Visit:
    """``origins`` says what each part would be made from now. Its inputs are read before any work starts."""

    def __init__(self, session: Session, record: Record | None, models: Models, context: Context) -> None:
        self.record = record or Record(session.subject, session.label)
        self.is_new = record is None
        self.context, self.options = context, models.options
        self.inputs = Inputs(session, self.record.digests)
        self.jobs = models.jobs(session, [digest for _, digest in self.inputs.digests.values()])
        self.parts = self.jobs.parts(context.segmentation.priors)
        self.origins = {part: self._origin(part, models.elsewhere) for part in self.parts}
        self.due: list[Part] = []

    def _origin(self, part: Part, elsewhere: bool) -> Origin:
        context, (contrasts, models) = self.context, self.parts[part]
        is_registered = part.role == "registration"
        if context.segmentation.priors:  # Every tissue map then rests on the registration.
            for other, (its_contrasts, its_models) in self.parts.items():
                if other.role == "registration":
                    contrasts, models, is_registered = contrasts | its_contrasts, models + its_models, True
        splits = [self.jobs.splits[model.name] for model in models]
        method = is_registered and self.jobs.method
        recipe = digest(code_digest(), context.segmenter, asdict(context.segmentation), method, splits)
        hashes = {model.name: model.hash for model in models}
        return Origin(self.inputs.about(contrasts, is_registered), hashes, elsewhere, recipe)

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
                holds = not is_orphan and not is_placeholder(part)
            (kept if holds and not currency.objection(derivative, self.inputs) else gone).append(derivative)
        discard(gone, out)
        for path in (path for derivative in kept for path in derivative.edited(out)):
            log.warning("Warning: %s", not_ours(path.relative_to(out).as_posix()))
        self.due = [part for part in wanted if part not in {derivative.part for derivative in kept}]
        folders = [relpath(folder, self.options.bids_dir) for folder in self.options.derivatives or ()]
        record = Record(self.record.subject, self.record.session, kept, study.filters, folders, self.inputs.digests)
        if self.is_new or record != self.record:
            record.save(out)
        self.record = record
        return bool(self.is_new or gone or self.due)

    def fail(self, errors: list[str]) -> None:
        self.record.derivatives += [Derivative(part, self.origins[part], errors=errors) for part in self.due]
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
        return replace(failure, files=files, scores=outcome.gathered("scores", part), methods=methods)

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
