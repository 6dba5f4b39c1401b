"""The ``sparsebrain`` command."""

import gc
import importlib
import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from types import ModuleType

from ..pipeline.errors import InputError, require
from . import machine
from .parser import parse_options

log = logging.getLogger("sparsebrain")

SOME_FAILED, USAGE, INTERRUPTED = 1, 2, 130


def _check_folders(options: Namespace) -> None:
    bids = options.bids_dir
    require(bids.is_dir(), f"{bids}: is not a folder")
    for folder in (options.output_dir, options.work_dir):
        require(
            not folder.is_relative_to(bids) or folder.parent.is_relative_to(bids / "derivatives"),
            f"{folder}: lies in the raw data; choose a folder outside it, or one under {bids / 'derivatives'}",
        )


def _start_logging() -> None:
    from .progress import AboveTheBar  # Not before the options are parsed, so that --help stays quick.

    if not log.handlers:
        log.addHandler(AboveTheBar())
    log.setLevel(logging.INFO)
    log.propagate = False


def _import_level(name: str) -> ModuleType:
    """This takes a second or two. Modules are never garbage, so the collector is kept off them."""
    gc.disable()
    try:
        return importlib.import_module(f".{name}", __package__)
    finally:
        gc.freeze()
        gc.enable()


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one level, and return the exit code."""
    options = parse_options(arguments)
    _start_logging()
    try:
        _check_folders(options)
        machine.prepare(options)
        if options.analysis_level != "group" and not options.dry_run and options.nprocs > 1:
            machine.worker_context()  # Its imports then run beside ours.
        return 0 if _import_level(options.analysis_level).run(options) else SOME_FAILED
    except InputError as error:
        log.error("sparsebrain: error: %s", error)
        return USAGE
    except OSError as error:
        log.error("sparsebrain: error: %s", error)
        return SOME_FAILED
    except KeyboardInterrupt:
        log.error("sparsebrain: interrupted; run the same command again to resume")
        return INTERRUPTED


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As SLURM sends at a time limit.
    code = run()
    gc.freeze()  # Or Python, on leaving, searches every module for garbage several times.
    sys.exit(code)
