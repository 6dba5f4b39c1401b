"""Whether this machine has a GPU that works, whether a step's work is large enough for it, and its memory."""

import functools
import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from math import prod
from typing import Any, NamedTuple

import nibabel as nib
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from ..pipeline.backend import device_module

LARGE_VOXELS = 2**18
"""On a smaller image, the CPU is through with an iteration about as soon as Python has launched its kernels."""

_PROBE = """
import cupy
square = cupy.arange(4, dtype="f").reshape(2, 2)
assert float((square @ square + 1).sum()) == 26
print(cupy.cuda.runtime.getDeviceCount())
"""


class Gpus(NamedTuple):
    """The cards, as ``CUDA_VISIBLE_DEVICES`` names them; or why there are none."""

    cards: tuple[str, ...] = ()
    obstacle: str = ""


@functools.cache
def find_gpus() -> Gpus:
    """A broken driver can crash a process, so a real kernel is tried in another."""
    if not find_spec("cupy"):
        return Gpus(obstacle="CuPy is not installed")
    try:
        probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return Gpus(obstacle="the GPU does not answer")
    if probe.returncode:
        return Gpus(obstacle="CuPy cannot run: " + (probe.stderr.strip().splitlines() or ["it crashed"])[-1])
    count, granted = int(probe.stdout.split()[-1]), os.environ.get("CUDA_VISIBLE_DEVICES")
    return Gpus(tuple(granted.split(",")[:count] if granted else map(str, range(count))))


def holds_large_image(value: Any) -> bool:
    """Whether ``value``, or any item of a list, is the path of an image of `LARGE_VOXELS` or more."""
    if isinstance(value, list):
        return any(map(holds_large_image, value))
    if isinstance(value, str) and value.endswith((".nii", ".nii.gz")):
        with suppress(OSError, EOFError, ImageFileError, HeaderDataError):  # The step itself says what is wrong.
            image: Any = nib.load(value)
            return prod(image.shape[:3]) >= LARGE_VOXELS
    return False


@contextmanager
def gpu_memory() -> Iterator[None]:
    """Explain running out of it, and afterwards hand back what CuPy would keep for this process."""
    cupy = device_module("cuda")
    try:
        yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        advice = "End what else uses the card, choose a coarser template or a smaller batch, or pass --device cpu"
        raise MemoryError(f"the GPU ran out of memory ({str(error).rstrip('.')}). {advice}") from error
    finally:
        gc.collect()
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
