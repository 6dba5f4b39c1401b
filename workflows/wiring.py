"""A few words for wiring Nipype nodes, so that a builder reads as a list of steps."""

from pathlib import Path
from typing import Any, NamedTuple

from nipype.interfaces.utility import IdentityInterface, Merge
from nipype.pipeline.engine import MapNode, Node
from niworkflows.engine.workflows import LiterateWorkflow

from ..interfaces.derivatives import Publish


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
    """Each keyword argument of a method is an input: a constant, a `Port`, or a list of ports."""

    def _feed(self, owner: Any, inputs: dict[str, Any], prefix: str = "") -> None:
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

    def nest(self, workflow: "Workflow", **inputs: Any) -> Outputs:
        """Add a workflow, by way of its ``inputnode`` and ``outputnode``."""
        self._feed(workflow, inputs, "inputnode.")
        return Outputs(workflow, "outputnode.")

    def inputnode(self, *fields: str) -> Outputs:
        node = Node(IdentityInterface(fields=list(fields)), "inputnode")
        self.add_nodes([node])
        return Outputs(node)

    def outputnode(self, **ports: Port) -> None:
        self._feed(Node(IdentityInterface(fields=list(ports)), "outputnode"), ports)

    def publish(self, port: Port, path: Path, sidecar: dict[str, Any] | None = None, **inputs: Any) -> None:
        """Write ``port``'s file as a derivative."""
        name = "publish_" + "".join(c if c.isalnum() else "_" for c in path.name)
        self.step(Publish, name, Needs(mem_gb=0.1), in_file=port, out_file=str(path), sidecar=sidecar, **inputs)
