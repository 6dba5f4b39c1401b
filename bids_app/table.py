"""The study's table of metrics, and what the group report draws from it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ..interfaces.files import read_json
from .records import Record

COLUMNS = read_json(Path(__file__).with_name("columns.json"))
METRICS = [name for name, column in COLUMNS.items() if "LongName" in column]
COMPARABLE = ["job", "task", "model", "input", "segmenter", "method"]
"""Rows may be averaged only where all of these agree."""

HEADLINES = {"synthesis": "psnr", "registration": "correlation_after"}
_OUTLYING, _FEWEST_FOR_OUTLIERS = 3.5, 5


def tsv_text(table: pd.DataFrame) -> str:
    return table.to_csv(sep="\t", na_rep="n/a", index=False, float_format="%.6g", lineterminator="\n")


def metrics_table(
    records: Iterable[Record], missing: Iterable[str] = (), sites: Mapping[str, str] = {}
) -> pd.DataFrame:
    """A row for each thing scored, and one for each session or ``missing`` subject with no score.

    A session with results that are out of date gets one more row, which names them and has no score.
    """
    rows: list[dict[str, Any]] = [{"participant_id": f"sub-{subject}", "status": "missing"} for subject in missing]
    for record in records:
        session = record.identity | {"notes": " ".join("; ".join(record.errors + record.warnings).split()) or None}
        if record.derivatives or not record.outdated:
            rows += [session | scores for scores in record.scores or [{}]]
        if record.outdated:
            parts = "; ".join(f"{' '.join(part)}: {reason}" for part, reason in record.outdated.items())
            rows.append(session | {"status": "outdated", "notes": parts})
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(dict.fromkeys(METRICS, float))
    table["site"] = [sites.get(name.removeprefix("sub-")) for name in table.participant_id]
    return table.sort_values(["participant_id", "session_id", *COMPARABLE, "split"], ignore_index=True)


def headline_means(table: pd.DataFrame, job: str) -> pd.DataFrame:
    """Means over the subjects that the model never saw, site by site; a subject's sessions are averaged first."""
    unseen, alike = (
        table[(table.job == job) & table.split.isin(["test", "cross-validation"])],
        [*COMPARABLE, "split", "site"],
    )
    subjects = unseen.groupby([*alike, "participant_id"], dropna=False)[METRICS].mean().groupby(alike, dropna=False)
    return pd.concat([subjects.size().rename("subjects"), subjects.mean()], axis=1).reset_index()


def outliers(table: pd.DataFrame) -> pd.DataFrame:
    """Rows whose headline score lies far below that of comparable rows, by the median absolute deviation."""
    found = []
    for job, metric in HEADLINES.items():
        rows = table[(table.job == job) & ~table.method.isin(["copy", "lookup"])]
        for _, alike in rows.groupby([*COMPARABLE, rows.split == "training", rows.site.fillna("")]):
            gaps = alike[metric].median() - alike[metric]
            if len(alike) >= _FEWEST_FOR_OUTLIERS:
                found += list(alike.index[gaps > _OUTLYING * 1.4826 * gaps.abs().median()])
    return table.loc[sorted(found)]
