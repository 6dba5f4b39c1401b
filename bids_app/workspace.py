"""The work folder: where it lies, its locks, and deleting from it. None of this needs Nipype."""

import logging
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from .. import interfaces, pipeline, workflows
from ..interfaces.files import digest, file_digest

log = logging.getLogger("sparsebrain")

PARENT = "sparsebrain"
"""The workflow, and so the folder, that holds all others."""


@cache
def code_digest() -> str:
    """Changes with any of sparsebrain's code or bundled models, so that nothing cached by other code is reused."""
    folders = (Path(package.__path__[0]) for package in (interfaces, pipeline, workflows))
    paths = [path for folder in folders for name in ("*.py", "model.json") for path in sorted(folder.rglob(name))]
    return digest([file_digest(path) for path in paths])


def work_folder(options: Namespace) -> Path:
    """This data set's and this code's alone. It is hidden, so that no BIDS tool takes its files for derivatives."""
    return options.work_dir / f".{digest(options.bids_dir, code_digest())}"


def forget_sessions(options: Namespace, is_gone: Callable[[str], bool]) -> None:
    """Delete the work on each session whose workflow's name ``is_gone``, and that on models, which may hold it."""
    is_ours_alone = options.work_dir == options.output_dir / "work"
    for folder in options.work_dir.glob(f"*/{PARENT}") if is_ours_alone else [work_folder(options) / PARENT]:
        gone = [path for path in folder.glob("sub-*") if is_gone(path.name)]
        models = [path for path in folder.glob("*") if not path.name.startswith("sub-") and path.is_dir()]
        for path in [*models, *folder.parent.glob("checkpoints"), *gone] if gone else ():
            shutil.rmtree(path)


@contextmanager
def locked(options: Namespace, names: Iterable[str]) -> Iterator[None]:
    """Keep other jobs off these subjects or models. Locks are taken in order, and end with their process."""
    with ExitStack() as held:
        for name in sorted(names):
            lock = FileLock(work_folder(options) / "locks" / digest(name))
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                log.info("Waiting for another job that is working on %s", name)
                held.enter_context(lock)
        yield
