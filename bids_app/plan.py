"""Deciding what to train, on which sessions, and which subjects stay out."""

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

from ..interfaces.files import digest
from ..interfaces.models import TEMPLATE_NAME
from ..interfaces.study import Session, Task
from ..interfaces.template import FEWEST_SUBJECTS
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from .config import Settings
from .parser import names_study

_FEWEST_TO_VALIDATE, _MOST_VALIDATION = 4, 10


@dataclass(frozen=True)
class Use:
    """What one session gives to a model. The first of ``contrasts`` sets the grid."""

    session: Session
    contrasts: tuple[str, ...]
    role: str = "pairs"
    split: str = "training"


@dataclass(frozen=True)
class ModelPlan:
    """A synthesis model, or with no ``task`` the template."""

    task: Task | None
    uses: list[Use]
    held_out: list[str]

    @property
    def name(self) -> str:
        return self.task.name if self.task else TEMPLATE_NAME

    @property
    def title(self) -> str:
        return f"Synthesize {self.task}" if self.task else f"Template of {self.uses[0].contrasts[0]}"

    def describe(self) -> list[str]:
        groups: dict[str, list[str]] = {}
        for use in self.uses:
            groups.setdefault(f"{use.split} {use.role}" if self.task else "from", []).append(use.session.name)
        groups |= {"held out": [f"sub-{subject}" for subject in self.held_out]} if self.held_out else {}
        lines = [f"{self.title}:", *(f"  {name} ({len(who)}): {' '.join(who)}" for name, who in sorted(groups.items()))]
        if self.task and not any(use.role == "pairs" for use in self.uses):
            lines.append("  no session gives both sides, so the model's accuracy will be unverified")
        return lines


def _shuffled(sessions: Iterable[Session], seed: int) -> list[str]:
    """The sessions' subjects, in an order that adding or removing others does not change."""
    return sorted({session.subject for session in sessions}, key=lambda subject: digest(seed, subject))


def _fifth(subjects: list[str]) -> list[str]:
    return sorted(subjects[: len(subjects) // 5])


def automatic_tasks(sessions: list[Session]) -> list[Task]:
    """For each gap, as many of the session's contrasts as leave half of the pairs that one of them would."""
    tasks = []
    for has in sorted({tuple(c for c in CONTRASTS if session.has(c)) for session in sessions}):
        for target in (contrast for contrast in CONTRASTS if contrast not in has):
            subsets = [subset for size in range(len(has), 0, -1) for subset in combinations(has, size)]
            pairs = {subset: sum(session.has(*subset, target) for session in sessions) for subset in subsets}
            if most := max(pairs.values()):
                enough = [subset for subset in subsets if 2 * pairs[subset] >= most]
                tasks.append(Task(max(enough, key=lambda subset: (len(subset), pairs[subset])), target))
    return list(dict.fromkeys(tasks))


def _one_side_each(task: Task, sessions: list[Session], seed: int) -> list[Use]:
    """Subjects that could give either side go to the one that has fewer."""
    options = {"sources": task.sources, "targets": (task.target,)}
    able = {role: {s.subject for s in sessions if s.has(*contrasts)} for role, contrasts in options.items()}
    sides = {"sources": able["sources"] - able["targets"], "targets": able["targets"] - able["sources"]}
    for subject in _shuffled(sessions, seed):
        if subject in able["sources"] and subject in able["targets"]:
            min(sides.values(), key=len).add(subject)
    return [
        Use(s, given, role)
        for role, given in options.items()
        for s in sessions
        if s.subject in sides[role] and s.has(*given)
    ]


def _with_validation(uses: list[Use], seed: int) -> list[Use]:
    """Set aside an eighth of the subjects: paired ones where there are enough, else some of each side."""

    def eighth(role: str) -> list[str]:
        # A subject with a pair in one session is never chosen for a lone scan in another.
        paired = set() if role == "pairs" else {use.session.subject for use in uses if use.role == "pairs"}
        subjects = [s for s in _shuffled((use.session for use in uses if use.role == role), seed) if s not in paired]
        count = min(max(len(subjects) // 8, 1), _MOST_VALIDATION)
        return subjects[::-1][:count] if len(subjects) >= _FEWEST_TO_VALIDATE else []

    sides = eighth("sources"), eighth("targets")
    chosen = eighth("pairs") or ([*sides[0], *sides[1]] if all(sides) else [])
    return [
        Use(u.session, u.contrasts, u.role, "validation" if u.session.subject in chosen else "training") for u in uses
    ]


def _plan_task(task: Task, sessions: list[Session], options: Namespace, few_pairs: int) -> ModelPlan:
    paired = _shuffled((session for session in sessions if session.has(*task.contrasts)), options.random_seed)
    held_out = [] if options.participant_label else _fifth(paired)
    sessions = [session for session in sessions if session.subject not in held_out]
    if options.pairing == "unpaired":
        uses = _one_side_each(task, sessions, options.random_seed)
    else:
        uses = [Use(session, task.contrasts) for session in sessions if session.has(*task.contrasts)]
        singles = _one_side_each(task, [s for s in sessions if not s.has(*task.contrasts)], options.random_seed)
        if len(paired) - len(held_out) < few_pairs and len(singles) > len(uses):
            uses += singles
    for role, wanted in (("sources", " and ".join(task.sources)), ("targets", task.target)):
        given = any(use.role in (role, "pairs") for use in uses)
        advice = "add sessions that have it, or apply another study's model with participant --models"
        require(given, f"{task}: no training subject is left to give {wanted}; {advice}")
    return ModelPlan(task, _with_validation(uses, options.random_seed), held_out)


def _plan_template(
    contrast: str, sessions: list[Session], options: Namespace, tasks: list[ModelPlan], most: int
) -> ModelPlan:
    """One session of each subject, so that no subject counts twice."""
    first = {session.subject: session for session in reversed(sessions) if session.has(contrast)}
    held_out = sorted({subject for plan in tasks for subject in plan.held_out if subject in first})
    if not (held_out or options.participant_label):
        held_out = _fifth(_shuffled(first.values(), options.random_seed))
    chosen = [subject for subject in _shuffled(first.values(), options.random_seed) if subject not in held_out]
    return ModelPlan(None, [Use(first[subject], (contrast,)) for subject in sorted(chosen[:most])], held_out)


def plan_training(sessions: list[Session], options: Namespace, settings: Settings) -> list[ModelPlan]:
    automatic = not (options.synthesize or options.register)
    asked = [Task(*task) for task in dict.fromkeys(options.synthesize or ())]
    tasks = automatic_tasks(sessions) if automatic else asked
    plans = [_plan_task(task, sessions, options, settings.synthesis.few_pairs) for task in tasks]
    wants_template = names_study(options) if options.output_spaces else automatic
    contrasts = [options.register] if options.register else ["T1w", "T2w"] if wants_template else []
    templates = [
        _plan_template(contrast, sessions, options, plans, settings.registration.template_subjects)
        for contrast in contrasts
    ]
    templates = [template for template in templates if len(template.uses) >= FEWEST_SUBJECTS]
    require(templates or not options.register, f"a template needs {FEWEST_SUBJECTS} subjects with {options.register}")
    require(
        plans or templates,
        "nothing to train: no missing contrast has paired sessions to learn from, and too few subjects have T1w or T2w "
        "for a template. Ask for a task with --synthesize, or run participant with --models bundled",
    )
    return plans + templates[:1]
