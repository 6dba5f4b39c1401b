"""Which steps get a GPU, and which card. A small module takes CuPy's name, so nothing here computes on one."""

import json
import os
import sys
import time
from argparse import Namespace
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from nipype.interfaces.base import File

from sparsebrain.bids_app import runner
from sparsebrain.bids_app.launch import choose_device
from sparsebrain.interfaces import base
from sparsebrain.interfaces.base import CAUSE_FILE, ComputeInputSpec, Step, StepOutputSpec, TrainingInputSpec
from sparsebrain.interfaces.devices import Gpus, find_gpus
from sparsebrain.interfaces.images import write
from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.volume import Volume
from sparsebrain.workflows.wiring import Needs, Workflow

TWO_CARDS = """
from types import SimpleNamespace
from numpy import arange
cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=lambda: 2))
"""


class OutOfMemoryError(MemoryError):
    pass


class _ImageInputSpec(ComputeInputSpec):
    in_file = File()


class Where(Step):
    """Says on which device it was run."""

    input_spec, output_spec = _ImageInputSpec, StepOutputSpec

    def _compute(self, folder):
        return {"scores": [{"device": self.inputs.device}]}


class Learner(Where):
    input_spec = TrainingInputSpec


class Greedy(Where):
    def _compute(self, folder):
        raise OutOfMemoryError("Out of memory allocating 8 bytes.")


class Tenant(Where):
    """Notes which card its worker sees, and when. It opens none."""

    def _chosen_device(self):
        return "cpu"

    def _compute(self, folder):
        start = time.time()
        time.sleep(0.05)
        row = {"name": folder.name, "card": os.environ.get("CUDA_VISIBLE_DEVICES"), "times": (start, time.time())}
        (folder / "stay.json").write_text(json.dumps(row))
        return {}


@pytest.fixture
def install_cupy(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    find_gpus.cache_clear()
    yield (tmp_path / "cupy.py").write_text
    find_gpus.cache_clear()


@pytest.fixture
def cupy(monkeypatch):
    module = Mock(cuda=SimpleNamespace(memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError)))
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setattr(base, "find_gpus", lambda: Gpus(("0",)))
    return module


@pytest.fixture
def images(tmp_path):
    shapes = {"large": (64, 64, 64), "small": (256, 256, 1)}
    volumes = {name: Volume(np.zeros(shape, np.float32), np.eye(4)) for name, shape in shapes.items()}
    return {name: str(write(tmp_path / f"{name}.nii", volume)) for name, volume in volumes.items()}


def device_of(step, folder):
    return step.run(cwd=folder).outputs.scores[0]["device"]


def test_an_unusable_cupy_is_explained(install_cupy):
    install_cupy("raise RuntimeError('the driver is too old')")
    assert choose_device("auto") == ("cpu", "the CPU (CuPy cannot run: RuntimeError: the driver is too old)")
    with pytest.raises(InputError, match="the driver is too old"):
        choose_device("cuda")


def test_only_the_granted_cards_are_used(install_cupy, monkeypatch):
    install_cupy(TWO_CARDS)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert find_gpus() == Gpus(("3", "5"))
    assert choose_device("auto")[0] == "auto"


def test_under_a_cluster_plugin_the_node_decides(install_cupy, images, tmp_path, capsys):
    install_cupy("raise RuntimeError('no driver')")
    assert [choose_device(wanted, is_local=False)[0] for wanted in ("auto", "cuda")] == ["auto", "cuda"]
    assert device_of(Where(device="auto", in_file=images["large"]), tmp_path) == "cpu"
    assert "computing on the CPU (CuPy cannot run: RuntimeError: no driver)" in capsys.readouterr().err
    with pytest.raises(InputError):
        Where(device="cuda").run(cwd=tmp_path)
    assert "no driver" in (tmp_path / CAUSE_FILE).read_text()


def test_auto_takes_the_gpu_only_for_large_work(cupy, images, tmp_path):
    steps = [*(Where(device="auto", in_file=images[size]) for size in ("small", "large")), Learner(device="auto")]
    assert [device_of(step, tmp_path) for step in steps] == ["cpu", "cuda", "cuda"]
    assert [step.inputs.device for step in steps] == ["auto"] * 3
    assert cupy.get_default_memory_pool().free_all_blocks.call_count == 2


def test_running_out_of_gpu_memory_is_explained(cupy, tmp_path):
    with pytest.raises(MemoryError):
        Greedy(device="cuda", label="sub-1").run(cwd=tmp_path)
    cause = (tmp_path / CAUSE_FILE).read_text()
    assert cause.startswith("sub-1: the GPU ran out of memory (Out of memory allocating 8 bytes)")
    assert "--device cpu" in cause
    cupy.get_default_memory_pool().free_all_blocks.assert_called_once()


def test_a_gpu_step_is_declared_to_nipype():
    workflow = Workflow("steps")
    for device in ("cpu", "cuda"):
        workflow.step(Where, device, device=device)
    assert [workflow.get_node(device).is_gpu_node() for device in ("cpu", "cuda")] == [False, True]


def test_cards_are_shared_out_with_one_step_on_each(images, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "find_gpus", lambda: Gpus(("3", "5")))
    monkeypatch.setattr(runner, "work_folder", lambda _: tmp_path)
    workflow = Workflow("steps")
    files = [images["large"]] * 4 + [images["small"]]
    workflow.step(Tenant, "each", Needs(mem_gb=0.1, each=("in_file",)), in_file=files, device="auto")
    workflow.step(Tenant, "wide", Needs(2, 0.1), in_file=images["small"], device="cuda")
    switches = {"use_plugin": None, "verbose": 0, "stop_on_first_crash": False, "write_graph": False}
    with runner.Runner(Namespace(device="auto", nprocs=4, mem=4, **switches)) as running:
        assert running.run([workflow])["steps"].is_done(None)
    rows = [json.loads(path.read_text()) for path in tmp_path.rglob("stay.json")]
    on_cards = {card: sorted(row["times"] for row in rows if row["card"] == card) for card in ("3", "5")}
    assert [row["name"] for row in rows if row["card"] not in on_cards] == ["_each4"]
    assert sum(map(len, on_cards.values())) == 5
    for times in on_cards.values():
        assert times
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(times))
