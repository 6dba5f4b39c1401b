"""The `group` level: the tables and the report for the whole study, of the results that are current."""

import logging
from argparse import Namespace
from dataclasses import replace

from ..interfaces import bundled
from ..interfaces.files import json_text
from ..interfaces.models import load_models
from ..interfaces.study import SUBJECT_SPACE
from ..pipeline.errors import require
from .atlases import kept_atlases, load_atlases
from .currency import TIMELINE, Currency, Inputs
from .dataset import shareable
from .export import check_export_folder, export
from .layout import labels_in, misnamed_folders, natural_order, report_faults, select, sessions_of
from .ownership import claim_output, deliver
from .parser import command_for
from .records import Derivative, Record, load_records
from .reports.group import group_report
from .reports.subject import report_name, subject_report
from .sites import read_sites
from .table import COLUMNS, metrics_table, tsv_text
from .volumes import describe_columns, volumes_table
from .withdrawal import session_now, withdraw_absent

log = logging.getLogger("sparsebrain")


def _reviewed(record: Record, currency: Currency, options: Namespace) -> Record | None:
    """``record`` with only its current derivatives, or ``None`` if the session has left the study."""
    folders = [options.bids_dir / folder for folder in record.mask_folders]
    if not all(folder.is_dir() for folder in folders):  # The data set has moved since.
        folders = options.derivatives or []
    session = session_now(record, options, folders)
    if session is None:
        return None
    inputs = Inputs(session, record.digests)
    if any(TIMELINE in derivative.origin.inputs for derivative in record.derivatives):
        sessions = sessions_of(options.bids_dir, record.subject, folders, record.filters)
        inputs.add_timeline(sessions, record.digests)
    current, outdated = [], {}
    for derivative in record.derivatives:
        if record.mask_folders and not folders:  # Its masks are out of sight, which is no sign that they changed.
            inputs.facts |= {fact: then for fact, then in derivative.origin.inputs.items() if fact.endswith("mask")}
        if objection := currency.objection(derivative, inputs):
            outdated[derivative.part] = objection
        else:
            current.append(derivative)
    return replace(record, derivatives=current, outdated=outdated)


def _current_records(records: list[Record], options: Namespace) -> list[Record]:
    if not labels_in(options.bids_dir, "sub-"):
        log.warning("Warning: %s holds no subject, so the results cannot be checked against it", options.bids_dir)
        return records
    currency = Currency(options)
    reviewed = [_reviewed(record, currency, options) for record in records]
    if not options.dry_run:
        withdraw_absent({record.subject for record, now in zip(records, reviewed, strict=True) if not now}, options)
    return [record for record in reviewed if record]


def _without_paths(derivative: Derivative, options: Namespace) -> Derivative:
    """Records of format 1 hold messages as the log showed them."""
    return replace(derivative, errors=[shareable(error, options) for error in derivative.errors])


def run(options: Namespace) -> bool:
    """Failed and outdated sessions are listed; they do not make this level fail."""
    out = options.output_dir
    everyone = load_records(out)
    require(everyone, f"{out}: holds no results; run the participant level first")
    spaces = {one.part.name for record in everyone for one in record.derivatives if one.part.role == "registration"}
    given = {atlas.name: atlas for atlas in load_atlases(options.atlas, spaces - {SUBJECT_SPACE})}
    atlases = list(({atlas.name: atlas for atlas in kept_atlases(out)} | given).values())
    if options.export:
        check_export_folder(options)
    if not options.dry_run:
        claim_output(options)
    everyone = _current_records(everyone, options)
    done = {record.subject for record in everyone}
    subjects = set(select(options.participant_label, sorted({*done, *labels_in(options.bids_dir, "sub-")}), "subject"))
    records = [record for record in everyone if record.subject in subjects]
    records.sort(key=lambda record: (record.subject, natural_order(record.session)))
    if options.session_label:
        sessions = select(options.session_label, sorted({r.session for r in everyone if r.session}), "session")
        records = [record for record in records if record.session in sessions]
    if options.dry_run:
        print(f"Gather {len(records)} sessions; {len(subjects - done)} subjects have no results")
        return True
    for record in records:
        record.derivatives = [_without_paths(derivative, options) for derivative in record.derivatives]

    faults = {} if options.participant_label else misnamed_folders(options.bids_dir, sorted(subjects))
    table = metrics_table(records, sorted(subjects - done), read_sites(options.bids_dir))
    outdated = [record for record in records if record.outdated]
    volumes = volumes_table(records, atlases, out)
    models = load_models(options.models or out / "models")
    if options.models == bundled.FOLDER:
        models = [model for model in models if model.hash in set(table.model)]
    files = {
        "group_metrics.json": json_text(COLUMNS),
        "group_metrics.tsv": tsv_text(table),
        "group_volumes.json": json_text(describe_columns(atlases)),
        "group_volumes.tsv": tsv_text(volumes),
        "group.html": group_report(records, table, volumes, models, faults, out),
    }
    unreported = {r.subject for r in records if r.derivatives and not (out / report_name(r.subject)).exists()}
    for subject in unreported | {record.subject for record in outdated}:
        files[report_name(subject)] = subject_report([record for record in everyone if record.subject == subject])
    written = [deliver(out, name, content) for name, content in files.items()]
    if options.export:
        export(records, subjects, options)

    failed = sum(bool(record.errors) for record in records)
    log.info("Sessions: %d gathered, %d failed, %d out of date", len(records), failed, len(outdated))
    for record in outdated:
        log.warning("Out of date: %s: %s", record.name, "; ".join(dict.fromkeys(record.outdated.values())))
    is_whole = report_faults(faults)
    log.info("Report: %s", out / "group.html")
    if outdated or subjects - done:
        log.info("Next: %s", command_for("participant", options))
    return all(written) and is_whole
