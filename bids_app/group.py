"""The `group` level: one table and one report for the whole study."""

import logging
from argparse import Namespace

from ..interfaces.files import write_json, write_text
from ..interfaces.models import load_models
from ..pipeline.errors import require
from .layout import labels_in, select
from .records import load_records
from .reports.group import write_group_report
from .table import COLUMNS, metrics_table

log = logging.getLogger("sparsebrain")


def run(options: Namespace) -> bool:
    """Failed subjects are listed; they do not make this level fail."""
    out = options.output_dir
    records = load_records(out)
    require(records, f"{out}: holds no results; run the participant level first")
    done = {record.subject for record in records}
    subjects = set(select(options.participant_label, sorted({*done, *labels_in(options.bids_dir, "sub-")}), "subject"))
    if options.session_label:
        sessions = select(options.session_label, sorted({r.session for r in records if r.session}), "session")
        records = [record for record in records if record.session in sessions]
    records = [record for record in records if record.subject in subjects]
    if options.dry_run:
        print(f"Gather {len(records)} sessions; {len(subjects - done)} subjects have no results")
        return True
    table = metrics_table(records, sorted(subjects - done))
    write_json(out / "group_metrics.json", COLUMNS)
    write_text(
        out / "group_metrics.tsv",
        table.to_csv(sep="\t", na_rep="n/a", index=False, float_format="%.6g", lineterminator="\n"),
    )
    log.info("Wrote %s", write_group_report(out, records, table, load_models(options.models or out / "models")))
    return True
