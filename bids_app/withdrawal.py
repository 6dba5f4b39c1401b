"""Removing what was made of sessions that have left the study."""

import logging
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..interfaces.files import remove_partial_files
from ..interfaces.study import Session
from .layout import Study, read_session
from .ownership import delete_own, discard
from .records import Record, load_records
from .reports.subject import report_name
from .workspace import forget_sessions, locked

log = logging.getLogger("sparsebrain")


def session_now(record: Record, options: Namespace, mask_folders: list[Path]) -> Session | None:
    """A recorded session as the data set has it now, or ``None`` if it has left.

    It is read by the filters that it was processed with, since this run's may only be passing it over.
    """
    study = Study(filters=record.filters)
    session = read_session(options.bids_dir, record.subject, record.session, mask_folders, study)
    return session if session.scans else None


def has_left(record: Record, options: Namespace) -> bool:
    return session_now(record, options, []) is None


def withdraw(records: list[Record], options: Namespace) -> None:
    """Delete these sessions' files, records and work, and their subjects' reports. An edited file stays.

    The caller holds those subjects' locks.
    """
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


def withdraw_absent(subjects: Iterable[str], options: Namespace) -> None:
    """`withdraw` the sessions of these subjects that have left, each subject under its lock.

    Then delete the work on every session whose raw folder is gone, even if it was only trained on.
    """
    for subject in sorted(subjects):
        with locked(options, [f"sub-{subject}"]):
            records = load_records(options.output_dir, subject)  # The job that held the lock may have changed them.
            withdraw([record for record in records if has_left(record, options)], options)
    forget_sessions(options, lambda name: not options.bids_dir.joinpath(*name.replace("__", "+").split("_")).is_dir())
