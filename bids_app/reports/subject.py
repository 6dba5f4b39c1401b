"""A subject's report, assembled by nireports from a summary and the workflows' pictures."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nireports.assembler.report import Report

from ...interfaces.files import atomic, write_text
from ..dataset import methods_text
from ..records import Record
from ..table import metrics_table
from .pages import FOLDER, html_table, render

_CAPTIONS = {  # By the pattern of a picture's desc, in the order shown.
    r"(T1w|T2w|PDw|FLAIR)": (
        r"\1: bias correction, mask and tissues",
        "The mask should follow the inside of the skull. Tissue outlines are red around the parenchyma and blue "
        "around white matter. Novelty is high where the scan is unlike the training scans.",
    ),
    r"(\w+)AlignedTo(\w+)": (r"\1 aligned to \2", "The outlines of the fixed scan should fit the aligned one too."),
    r"(\w+)SynthFrom(\w+)": (
        r"Synthetic \1 from \2",
        "The real scan and the error are shown where the session has one. "
        "Lesions that the source does not show will be missing.",
    ),
    r"registration": (
        "Registration to the study template",
        "The template's outlines should fit the warped scan. The Jacobian is red where the subject is larger.",
    ),
}


def report_path(output_dir: Path, subject: str) -> Path:
    return output_dir / f"sub-{subject}.html"


def _pictures(record: Record) -> list[dict[str, Any]]:
    descs = [match[1] for name in record.files if (match := re.search(r"_desc-(\w+)_figure\.jpg$", name))]
    return [
        {
            "bids": {"desc": desc, "session": record.session, "suffix": "figure"},
            "subtitle": match.expand(title),
            "caption": caption,
        }
        for pattern, (title, caption) in _CAPTIONS.items()
        for desc in descs
        if (match := re.fullmatch(pattern, desc))
    ]


def write_subject_report(output_dir: Path, records: list[Record]) -> Path:
    subject, table = records[0].subject, metrics_table(records)
    figures = output_dir / f"sub-{subject}" / "figures"
    path = report_path(output_dir, subject)
    labels = ["session_id", "task", "method", "input", "segmenter", "split"]
    tables = {job: html_table(rows, [c for c in labels if rows[c].notna().any()]) for job, rows in table.groupby("job")}
    summary = render("summary.html", records=records, tables=tables)
    write_text(figures / f"sub-{subject}_desc-summary_text.html", summary)
    methods = methods_text(max((record.methods for record in records), key=len))
    write_text(figures / f"sub-{subject}_desc-methods_text.html", render("methods.html", methods=methods))

    sections = [
        {"name": "Summary", "reportlets": [{"bids": {"desc": "summary"}}]},
        *({"name": f"Session {r.session}" if r.session else "Images", "reportlets": _pictures(r)} for r in records),
        {"name": "Methods", "reportlets": [{"bids": {"desc": "methods"}}]},
    ]
    layout = {"title": f"sub-{subject}", "template_path": str(FOLDER / "subject.html"), "sections": sections}
    with TemporaryDirectory() as scratch, atomic(path) as partial:
        (bootstrap := Path(scratch) / "layout.yml").write_text(json.dumps(layout))
        Report(output_dir, None, bootstrap, partial, figures, plugins=[]).generate_report()
    return path
