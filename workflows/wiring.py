"""A few words for wiring Nipype nodes, so that a builder reads as a list of steps."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from networkx import ancestors
from nipype.interfaces.utility import IdentityInterface, Merge
from nipype.pipeline.engine import MapNode, Node
from niworkflows.engine.workflows import LiterateWorkflow

from ..interfaces.base import Step
from ..interfaces.derivatives import Publish
from ..interfaces.study import Part


class Port(NamedTuple):
    """An output of a node, or of a nested workflow."""

    owner: Any
    field: str


class Needs(NamedTuple):
    """A node's cores and memory. With ``each``, there is one node for every entry of those inputs."""

    threads: int = 1
    mem_gb: float = 0.5
    each: tuple[str, ...] = ()


class Outputs:
    """``outputs.name`` is the `Port` of that name."""

    def __init__(self, owner: Any, prefix: str = "") -> None:
        self._owner, self._prefix = owner, prefix

    def __getattr__(self, field: str) -> Port:
        return Port(self._owner, self._prefix + field)


class Workflow(LiterateWorkflow):
    """Each keyword argument of a method is an input: a constant, a `Port`, or a list of ports.

    Every node has a ``part``, by which the run knows whose outputs it makes. ``methods`` describes each part.
    """

    def __init__(self, name: str, base_dir: str | None = None) -> None:
        super().__init__(name, base_dir)
        self.methods: dict[Part | None, list[str]] = {}
        self._part: Part | None = None

    @contextmanager
    def adding(self, part: Part) -> Iterator[None]:
        """Whatever is added in this block belongs to ``part``."""
        self._part = part
        yield
        self._part = None

    def describe(self, sentences: str) -> None:
        """Add to the methods text of the part that is being added."""
        self.methods.setdefault(self._part, []).append(sentences.strip())

    def steps(self) -> list[Node]:
        """The nodes that do work, those of nested workflows too."""
        return [node for node in self._get_all_nodes() if isinstance(node.interface, Step)]

    def reserve(self, gigabytes: float) -> None:
        """Let no step that holds whole scans claim less memory than this."""
        for node in self.steps():
            if not isinstance(node.interface, Publish):
                node._mem_gb = max(node._mem_gb, gigabytes)

    def keep(self, parts: Collection[Part]) -> None:
        """Drop all that ``parts`` do not need. Of another part's workflow, only what feeds its outputs is left."""
        self._keep_feeding([node for node in self._graph if node.part in parts])
        for node in self._graph:
            if isinstance(node, Workflow) and node.part not in parts:
                node._keep_feeding([node.get_node("outputnode")])

    def _keep_feeding(self, wanted: list[Any]) -> None:
        needed = set(wanted).union(*(ancestors(self._graph, node) for node in wanted))
        self.remove_nodes([node for node in self._graph if node not in needed and node.name != "inputnode"])

    def _feed(self, owner: Any, inputs: dict[str, Any], prefix: str = "") -> None:
        owner.part = self._part
        self.add_nodes([owner])
        for field, value in inputs.items():
            if isinstance(value, list) and value and isinstance(value[0], Port):
                merge = Node(Merge(len(value)), f"{owner.name}_{field}", run_without_submitting=True)
                self._feed(merge, {f"in{index}": port for index, port in enumerate(value, 1)})
                value = Port(merge, "out")
            if isinstance(value, Port):
                self.connect(*value, owner, prefix + field)
            elif value is not None:
                setattr(owner.inputs.inputnode if prefix else owner.inputs, field, value)

    def step(self, interface: Any, name: str, needs: Needs | None = None, /, **inputs: Any) -> Outputs:
        """Add a node."""
        threads, mem_gb, each = needs or Needs()
        options = {"name": name, "n_procs": threads, "mem_gb": mem_gb}
        node = MapNode(interface(), list(each), **options) if each else Node(interface(), **options)
        self._feed(node, inputs)
        return Outputs(node)

    def nest(self, workflow: Workflow, **inputs: Any) -> Outputs:
        """Add a workflow, by way of its ``inputnode`` and ``outputnode``."""
        self._feed(workflow, inputs, "inputnode.")
        for node in workflow.steps():
            node.part = self._part
        if workflow.__desc__:
            self.describe(workflow.__desc__)
        return Outputs(workflow, "outputnode.")

    def inputnode(self, *fields: str) -> Outputs:
        node = Node(IdentityInterface(fields=list(fields)), "inputnode")
        self._feed(node, {})
        return Outputs(node)

    def give(self, **inputs: Any) -> None:
        """Set the ``inputnode`` of a workflow that is not nested."""
        self.get_node("inputnode").inputs.trait_set(**inputs)

    def outputnode(self, **ports: Port) -> None:
        self._feed(Node(IdentityInterface(fields=list(ports)), "outputnode"), ports)

    def publish(self, port: Port | str, path: Path, sidecar: dict[str, Any] | None = None, **inputs: Any) -> None:
        """Write a file, or ``port``'s, as a derivative."""
        name = "publish_" + "".join(c if c.isalnum() else "_" for c in path.name)
        self.step(Publish, name, Needs(mem_gb=0.1), in_file=port, out_file=str(path), sidecar=sidecar, **inputs)
