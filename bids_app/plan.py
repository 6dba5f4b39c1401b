"""Deciding what to train, on which sessions, and which subjects stay out."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..interfaces.files import digest
from ..interfaces.models import TEMPLATE_NAME, SynthesisModel
from ..interfaces.study import ANY, Session, Task
from ..interfaces.template import FEWEST_SUBJECTS
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from .config import Settings
from .parser import names_study
from .sites import read_sites

_FEWEST_TO_VALIDATE, _MOST_VALIDATION, _ONE_IN = 4, 10, 5


@dataclass(frozen=True)
class Use:
    """What one session gives to a model. The first of ``contrasts`` sets the grid."""

    session: Session
    contrasts: tuple[str, ...]
    role: str = "pairs"
    split: str = "training"


@dataclass(frozen=True)
class ModelPlan:
    """A synthesis model, or with no ``task`` the template. With ``may_restart``, its ``start`` must prove itself."""

    task: Task | None
    uses: list[Use]
    held_out: list[str]
    cross_validate: bool = False
    start: SynthesisModel | None = None
    may_restart: bool = False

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
        if self.cross_validate:
            lines.append("  too few subjects have pairs to hold any out, so each is scored by cross-validation")
        return lines


@dataclass(frozen=True)
class _Lottery:
    """Draws subjects for the splits, from each site in proportion."""

    seed: int
    sites: dict[str, str]

    def shuffled(self, sessions: Iterable[Session]) -> list[str]:
        """The sessions' subjects, in an order that adding or removing others does not change."""
        return sorted({session.subject for session in sessions}, key=lambda subject: digest(self.seed, subject))

    def drawn(self, subjects: list[str], count: int) -> list[str]:
        """The first of each site, which takes its turn by its size. No site gives its last while another has two."""
        sizes = Counter(self.sites.get(subject) for subject in subjects)
        taken: Counter[str | None] = Counter()
        turns = {}
        for subject in subjects:
            site = self.sites.get(subject)
            taken[site] += 1
            turns[subject] = taken[site] == sizes[site], (taken[site] - 0.5) / sizes[site]
        return sorted(sorted(subjects, key=turns.__getitem__)[:count])

    def fifth(self, sessions: Iterable[Session]) -> list[str]:
        subjects = self.shuffled(sessions)
        return self.drawn(subjects, len(subjects) // _ONE_IN)


def automatic_tasks(sessions: list[Session]) -> list[Task]:
    """One for each contrast that a session lacks and others can teach: from any source, if there are several."""
    tasks = []
    for target in CONTRASTS:
        taught = [c for c in CONTRASTS if c != target and any(session.has(c, target) for session in sessions)]
        if any(session.has(source) and not session.has(target) for session in sessions for source in taught):
            tasks.append(Task(ANY if len(taught) > 1 else tuple(taught), target))
    return tasks


def _pair(task: Task, session: Session) -> tuple[str, ...]:
    """The session's sources and the target, if it has both."""
    sources = task.sources_in(session)
    return (*sources, task.target) if sources and session.has(task.target) else ()


def _one_side_each(task: Task, sessions: list[Session], lottery: _Lottery) -> list[Use]:
    """Subjects that could give either side go to the one that has fewer, site by site."""
    uses = [Use(session, task.sources_in(session), "sources") for session in sessions if task.sources_in(session)]
    uses += [Use(session, (task.target,), "targets") for session in sessions if session.has(task.target)]
    able = {role: {use.session.subject for use in uses if use.role == role} for role in ("sources", "targets")}
    sides = {"sources": able["sources"] - able["targets"], "targets": able["targets"] - able["sources"]}
    for subject in sorted(lottery.shuffled(sessions), key=lambda subject: lottery.sites.get(subject, "")):
        if subject in able["sources"] and subject in able["targets"]:
            min(sides.values(), key=len).add(subject)
    return [use for use in uses if use.session.subject in sides[use.role]]


def _with_validation(uses: list[Use], lottery: _Lottery) -> list[Use]:
    """Set aside an eighth of the subjects: paired ones where there are enough, else some of each side."""

    def eighth(role: str) -> list[str]:
        # A subject with a pair in one session is never chosen for a lone scan in another.
        paired = set() if role == "pairs" else {use.session.subject for use in uses if use.role == "pairs"}
        subjects = [s for s in lottery.shuffled(use.session for use in uses if use.role == role) if s not in paired]
        count = min(max(len(subjects) // 8, 1), _MOST_VALIDATION)
        return lottery.drawn(subjects[::-1], count) if len(subjects) >= _FEWEST_TO_VALIDATE else []

    sides = eighth("sources"), eighth("targets")
    chosen = eighth("pairs") or ([*sides[0], *sides[1]] if all(sides) else [])
    return [
        Use(u.session, u.contrasts, u.role, "validation" if u.session.subject in chosen else "training") for u in uses
    ]


def _plan_task(task: Task, sessions: list[Session], options: Namespace, lottery: _Lottery, few_pairs: int) -> ModelPlan:
    paired = [session for session in sessions if _pair(task, session)]
    held_out = [] if options.participant_label else lottery.fifth(paired)
    sessions = [session for session in sessions if session.subject not in held_out]
    uses = [Use(s, _pair(task, s)) for s in sessions if _pair(task, s) and options.pairing != "unpaired"]
    teaching = len({use.session.subject for use in uses})
    singles = _one_side_each(task, [s for s in sessions if not (uses and _pair(task, s))], lottery)
    if teaching < max(few_pairs, 1) and len(singles) > len(uses):
        uses += singles
    named = "another contrast" if task.sources == ANY else " and ".join(task.sources)
    for role, wanted in (("sources", named), ("targets", task.target)):
        given = any(use.role in (role, "pairs") for use in uses)
        advice = f"add sessions that have it, or run participant --models bundled --synthesize {task}"
        require(given, f"{task}: no training subject is left to give {wanted}; {advice}")
    if not held_out and 1 < teaching < _ONE_IN:
        return ModelPlan(task, uses, held_out, cross_validate=True)
    return ModelPlan(task, _with_validation(uses, lottery), held_out)


def _plan_template(
    contrast: str, sessions: list[Session], options: Namespace, lottery: _Lottery, tasks: list[ModelPlan], most: int
) -> ModelPlan:
    """One session of each subject, so that no subject counts twice."""
    first = {session.subject: session for session in reversed(sessions) if session.has(contrast)}
    held_out = sorted({subject for plan in tasks for subject in plan.held_out if subject in first})
    if not (held_out or options.participant_label):
        held_out = lottery.fifth(first.values())
    chosen = lottery.drawn([subject for subject in lottery.shuffled(first.values()) if subject not in held_out], most)
    return ModelPlan(None, [Use(first[subject], (contrast,)) for subject in chosen], held_out)


def plan_training(sessions: list[Session], options: Namespace, settings: Settings) -> list[ModelPlan]:
    automatic = not (options.synthesize or options.register)
    asked = [Task(*task) for task in dict.fromkeys(options.synthesize or ())]
    tasks = automatic_tasks(sessions) if automatic else asked
    lottery = _Lottery(options.random_seed, read_sites(options.bids_dir))
    plans = [_plan_task(task, sessions, options, lottery, settings.synthesis.few_pairs) for task in tasks]
    wants_template = names_study(options) if options.output_spaces else automatic
    contrasts = [options.register] if options.register else ["T1w", "T2w"] if wants_template else []
    templates = [
        _plan_template(contrast, sessions, options, lottery, plans, settings.registration.template_subjects)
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
