"""What this job may use: cores, memory and caches."""

import multiprocessing
import os
from argparse import Namespace
from math import ceil
from multiprocessing import forkserver
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_scratch: list[TemporaryDirectory] = []


def _limits(name: str) -> list[list[int]]:
    """The numbers in a control group's file, for this process's group and each one above it.

    Version 1 has a tree, and a line of its own, for each controller; ``name`` then starts with that controller.
    """
    controller, _, name = name.rpartition("/")
    lines = (line.split(":", 2) for line in (_OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ()))
    group = Path(next((path for _, controllers, path in lines if controller in controllers.split(",")), "").lstrip("/"))
    files = (_CGROUPS / controller / folder / name for folder in (group, *group.parents))
    rows = (file.read_text().split() for file in files if os.access(file, os.R_OK))
    return [list(map(int, row)) for row in rows if row and row[0].isdecimal()]


def granted_cores() -> int:
    """The fewest that affinity, control groups and SLURM allow."""
    counts = [os.process_cpu_count() or 1]
    version_1 = [q + p for q, p in zip(_limits("cpu/cpu.cfs_quota_us"), _limits("cpu/cpu.cfs_period_us"), strict=False)]
    counts += [ceil(quota / period) for quota, period in _limits("cpu.max") + version_1]
    return min(*counts, int(os.environ.get("SLURM_CPUS_PER_TASK") or counts[0]))


def granted_gigabytes() -> float:
    limits = [row[0] for row in _limits("memory.max") + _limits("memory/memory.limit_in_bytes")]
    for variable, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", granted_cores())):
        if megabytes := int(os.environ.get(variable) or 0):
            limits.append(megabytes * count * 2**20)
    return min([psutil.virtual_memory().total, *limits]) / 2**30


def _is_writable(folder: Path) -> bool:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    return existing.is_dir() and os.access(existing, os.W_OK)


def prepare(options: Namespace) -> None:
    """Fill in the options that the machine decides, and set what libraries read when they are imported."""
    options.nprocs = options.nprocs or granted_cores()
    options.mem = options.mem or 0.9 * granted_gigabytes()
    os.environ.setdefault("NUMBA_NUM_THREADS", str(max(options.nprocs, options.omp_nthreads or 1)))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # A stopped worker leaves a lock of Numba's behind. It is cleaned up, and is nothing for a user to read about.
    os.environ.setdefault("PYTHONWARNINGS", "ignore::UserWarning:multiprocessing.resource_tracker")
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # Idle threads soon yield, as other jobs may share the cores.
    if not _is_writable(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")):
        if options.dry_run:
            _scratch.append(TemporaryDirectory())
        cache = Path(_scratch[-1].name) if options.dry_run else options.work_dir / "cache"
        os.environ["XDG_CACHE_HOME"] = str(cache)
        os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))
        os.environ.setdefault("CUPY_CACHE_DIR", str(cache / "cupy"))


def worker_context() -> multiprocessing.context.BaseContext:
    """Workers fork from a clean server, which CUDA survives. It starts now, and imports the steps only once."""
    forkserver.set_forkserver_preload(["sparsebrain.workflows.participant", "sparsebrain.workflows.training"])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")
