"""A subject's report: its warnings and scores, and the picture of each of its derivatives."""

from pathlib import Path

from ..dataset import methods_text
from ..records import Record
from ..table import metrics_table
from .pages import html_table, render

_CAPTIONS = {
    "input": (
        "{0}: bias correction, mask and tissues",
        "The mask should follow the inside of the skull. Tissue outlines are red around the parenchyma and blue "
        "around white matter. Novelty is high where the scan is unlike the training scans.",
    ),
    "alignment": ("{0} aligned to {1}", "The outlines of the fixed scan should fit the aligned one too."),
    "synthesis": (
        "Synthetic {1} from {0}",
        "The real scan and the error are shown where the session has one. "
        "Lesions that the source does not show will be missing, and bright spots can be invented. "
        "Where the uncertainty is high, trust neither.",
    ),
    "registration": (
        "Registration to the {0} template",
        "The template's outlines should fit the warped scan. The Jacobian is red where the subject is larger.",
    ),
}


def report_name(subject: str) -> str:
    return f"sub-{subject}.html"


def _pictures(record: Record) -> list[dict[str, str | None]]:
    pictures = []
    for one in record.ordered():
        if path := one.file_ending("_figure.jpg"):
            title, caption = _CAPTIONS[one.part.role]
            pictures.append(
                {
                    "title": title.format(*one.part.name.split(":")),
                    "caption": caption,
                    "anchor": Path(path).stem,
                    "path": path,
                    "flicker": one.file_ending("_flicker.jpg"),
                }
            )
    return pictures


def subject_report(records: list[Record]) -> str:
    table = metrics_table(records)
    scored = table[table.status != "outdated"].groupby("job")
    labels = ["session_id", "task", "method", "input", "segmenter", "split"]
    return render(
        "subject.html",
        title=f"sub-{records[0].subject}",
        records=records,
        tables={
            job: html_table(rows, [label for label in labels if rows[label].notna().any()]) for job, rows in scored
        },
        pictures={record.name: _pictures(record) for record in records},
        commands=sorted({record.command for record in records} - {""}),
        methods=methods_text(max((record.methods for record in records), key=len)),
    )
