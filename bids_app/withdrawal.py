"""Removing what was made of sessions that have left the study."""

import logging
from argparse import Namespace
from contextlib import suppress

from ..interfaces.files import remove_partial_files
from ..interfaces.study import Session
from .layout import Study, read_session
from .ownership import delete_own
from .records import Record
from .reports.subject import report_name
from .runner import forget_sessions
from .visit import discard

log = logging.getLogger("sparsebrain")


def has_left(record: Record, options: Namespace) -> bool:
    """By the filters that the session was processed with, since this run's may only be passing it over."""
    return not read_session(options.bids_dir, record.subject, record.session, [], Study(filters=record.filters)).scans


def withdraw(records: list[Record], options: Namespace) -> None:
    """Delete these sessions' files, records and work, and their subjects' reports. An edited file stays."""
    out = options.output_dir
    for record in records:
        log.info("%s has no scan in the data set any more; its results are removed", record.name)
        discard(record.derivatives, out)
        delete_own(out, report_name(record.subject))
        remove_partial_files(subject := out / f"sub-{record.subject}")
        for folder in [*sorted(subject.rglob("*/"), reverse=True), subject]:
            with suppress(OSError):  # It is not empty.
                folder.rmdir()
        record.path(out).unlink()
    if names := {Session(record.subject, record.session, {}).workflow_name for record in records}:
        forget_sessions(options, names.__contains__)


def forget_absent(options: Namespace) -> None:
    """Delete the work on every session whose raw folder is gone, even if it was only trained on."""
    forget_sessions(options, lambda name: not options.bids_dir.joinpath(*name.replace("__", "+").split("_")).is_dir())
