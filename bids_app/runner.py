"""Running workflows under a Nipype plugin, and gathering what each one did."""

import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import yaml
from nipype.pipeline import plugins
from nipype.pipeline.engine import MapNode

from ..interfaces.base import CAUSE_FILE, Step
from ..interfaces.devices import find_gpus
from ..interfaces.study import Part
from ..pipeline.errors import InputError, require
from ..workflows.preprocess import SHARED_STEPS
from ..workflows.wiring import Workflow
from .workers import WatchfulPlugin, Workers, set_nipype_logging
from .workspace import PARENT, work_folder

log = logging.getLogger("sparsebrain")

LOCAL_PLUGINS = ("MultiProc", "LegacyMultiProc", "Linear")

_MOST_THREADS = 8
_LARGEST_BATCH = 48
_NUMBERS = {"n_procs", "n_gpu_procs", "memory_gb", "max_jobs", "max_tries", "retry_timeout"}


class Finished(NamedTuple):
    """A step that ended well."""

    name: str
    part: Part | None
    interface: type
    outputs: dict[str, Any]


@dataclass
class Outcome:
    """What one workflow did. ``waiting`` counts the steps of each part that have not ended well."""

    waiting: Counter[Part | None] = field(default_factory=Counter)
    steps: list[Finished] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def gathered(self, name: str, part: Part | None = None) -> list[Any]:
        """A list that the steps give, or those of one part, in an order that does not depend on which ran first."""
        steps = sorted((step for step in self.steps if part in (None, step.part)), key=lambda step: step.name)
        return [item for step in steps for item in step.outputs.get(name) or ()]

    def outputs(self, interface: type, part: Part | None = None) -> dict[str, Any]:
        """Those of the one step that ran ``interface``."""
        [found] = (step.outputs for step in self.steps if (step.interface, step.part) == (interface, part))
        return found

    def is_done(self, *parts: Part | None) -> bool:
        return not any(self.waiting[part] for part in parts)


def read_plugin(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"{path}: cannot be read as YAML: {' '.join(str(error).split())}") from error
    require(isinstance(content, dict) and "plugin" in content, f"{path}: must name a plugin, as in `plugin: SLURM`")
    name = str(content["plugin"])
    arguments = content.get("plugin_args") or {}
    require(isinstance(arguments, dict), f"{path}: plugin_args must be a mapping")
    arguments = {key: value for key, value in arguments.items() if value is not None}
    for key in arguments.keys() & _NUMBERS:
        require(isinstance(arguments[key], int | float), f"{path}: {key} must be a number, with no quotes")
    require(hasattr(plugins, f"{name}Plugin"), f"{path}: Nipype has no plugin {name!r}")
    require(
        not issubclass(getattr(plugins, f"{name}Plugin"), plugins.base.GraphPluginBase),
        f"{path}: {name} returns before its jobs have run; use a plugin that waits, such as SLURM",
    )
    return name, arguments


class Runner:
    """One run's plugin, workers and work folder."""

    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.plugin, self.arguments = read_plugin(options.use_plugin) if options.use_plugin else ("MultiProc", {})
        if self.plugin == "Linear":  # Nipype's own reports the steps after a failed one as done.
            self.arguments["n_procs"] = 1
        self.folder = work_folder(options)
        self.workers: Workers | None = None
        set_nipype_logging(options.verbose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self.workers:
            self.workers.stop(at_once=error is not None)

    @property
    def is_local(self) -> bool:
        return self.plugin in LOCAL_PLUGINS

    def threads(self, jobs: int = 1) -> int:
        """The cores for one step, when that many like it can run at once."""
        if not self.is_local:
            return self.options.omp_nthreads or 1
        return min(self.options.omp_nthreads or _MOST_THREADS, max(self.options.nprocs // jobs, 1))

    def batches(self, subjects: Sequence[str]) -> Iterator[Sequence[str]]:
        """Nipype's scheduler slows with the size of its graph, so subjects go through a few at a time."""
        size = min(4 * self.options.nprocs, _LARGEST_BATCH) if self.is_local else _LARGEST_BATCH
        return (subjects[first : first + size] for first in range(0, len(subjects), size))

    def tidy(self, name: str) -> None:
        """Delete a workflow's finished work, but for the prepared scans. A folder of the user's choice keeps it all."""
        if self.options.work_dir != self.options.output_dir / "work":
            return
        with TemporaryDirectory(dir=self.folder) as trash:  # Moved first, so that a kill leaves no step half deleted.
            for step in list((self.folder / PARENT / name).glob("*")):
                if not step.name.startswith(SHARED_STEPS):
                    step.rename(Path(trash) / step.name)

    def _cards(self) -> list[str]:
        """The card of each GPU step that may run at once: one step for each, unless ``n_gpu_procs`` says otherwise."""
        cards = () if self.options.device == "cpu" else find_gpus().cards
        return list(islice(cycle(cards), max(int(self.arguments.get("n_gpu_procs", len(cards))), 1)))

    def _plugin(self, status_callback: Callable[[Any, str], None]) -> Any:
        arguments = {"n_procs": self.options.nprocs, "memory_gb": self.options.mem} | self.arguments
        if self.is_local:
            self.workers = self.workers or Workers(arguments["n_procs"], self.options.verbose, self._cards())
            plugin = WatchfulPlugin(self.workers, arguments)
        else:
            plugin = getattr(plugins, f"{self.plugin}Plugin")(plugin_args=arguments)
        plugin._status_callback = status_callback  # Not among the arguments, which every MapNode pickles.
        return plugin

    def _cause(self, node: Any) -> str:
        # A MapNode with a single entry runs it by itself, in a folder below its own.
        if cause := next(Path(node.output_dir()).rglob(CAUSE_FILE), None):
            return cause.read_text(encoding="utf-8")
        return f"the step {node.fullname} crashed; see {self.folder / 'crashes'}"

    def run(
        self, workflows: Sequence[Workflow], ended: Callable[[str, Outcome], None] = lambda name, outcome: None
    ) -> dict[str, Outcome]:
        """Run workflows side by side; one's failure does not stop the others. Outcomes are by their names.

        ``ended`` hears of each once: as soon as it succeeds, or if it fails, when all else has run.
        """
        outcomes = {flow.name: Outcome(Counter(node.part for node in flow.steps())) for flow in workflows}
        parent = Workflow(PARENT, str(self.folder))
        parent.add_nodes(workflows)
        parent.config["execution"] = {
            "crashdump_dir": str(self.folder / "crashes"),
            "crashfile_format": "txt",
            "create_report": False,
            "remove_unnecessary_outputs": False,
            "stop_on_first_crash": self.options.stop_on_first_crash,
            "poll_sleep_duration": 0 if self.is_local else 1,
        }
        if self.options.write_graph:
            for workflow in workflows:
                path = self.options.output_dir / "logs" / f"{workflow.name}.dot"
                workflow.write_hierarchical_dotfile(path, colored=True, simple_form=True)

        def note(node: Any, status: str) -> None:
            name = Path(node.output_dir()).relative_to(self.folder / parent.name).parts[0]
            outcome = outcomes[name]
            if status == "exception":
                outcome.errors.append(self._cause(node))
                log.error("Failed: %s", outcome.errors[-1])
            elif status == "end" and hasattr(node, "part") and isinstance(node.interface, Step):
                outputs = {} if isinstance(node, MapNode) else node.result.outputs.trait_get()
                outcome.steps.append(Finished(node.fullname, node.part, type(node.interface), outputs))
                outcome.waiting[node.part] -= 1
                if not outcome.waiting.total():
                    ended(name, outcome)

        try:
            parent.run(self._plugin(note))
        except IndexError as error:  # Nipype found no job's number in the scheduler's answer, which it then drops.
            if self.is_local:
                raise
            advice = f"{self.options.use_plugin}: {self.plugin} refused a job; try its plugin_args by hand to see why"
            raise ChildProcessError(advice) from error
        except RuntimeError as error:  # How Nipype says, once all else has run, that a step failed.
            if not any(outcome.errors for outcome in outcomes.values()):
                raise
            if self.options.stop_on_first_crash:
                raise ChildProcessError("stopped at the first failure") from error
        for name, outcome in outcomes.items():
            if outcome.waiting.total():
                ended(name, outcome)
        return outcomes
