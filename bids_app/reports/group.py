"""The study's report."""

from pathlib import Path
from typing import Any

import pandas as pd

from ...interfaces.files import write_text
from ...interfaces.models import Model
from ...workflows.jobs import task_of
from ..dataset import methods_text
from ..records import Record
from ..table import COLUMNS, COMPARABLE, HEADLINES, headline_means, outliers
from . import plots
from .pages import html_table, render

_PLOTTED = {"synthesis": ["psnr", "ssim", "dice_gm"], "registration": ["correlation_after", "dice_gm", "jacobian_min"]}


def _job(table: pd.DataFrame, job: str) -> dict[str, Any]:
    means = headline_means(table, job)
    groups = table[table.job == job].groupby(COMPARABLE[1:-1])
    return {
        "name": job,
        "means": html_table(means, [*COMPARABLE[1:], "subjects"]) if len(means) else None,
        "plots": {
            f"{task}, {kind} input, model {model}, {segmenter} segmenter": plots.distributions(rows, _PLOTTED[job])
            for (task, model, kind, segmenter), rows in groups
        },
    }


def _model(model: Model) -> dict[str, Any]:
    if model.about["kind"] == "synthesis":
        title = f"Synthesis {task_of(model)}"
        pictures = [plots.synthesis_model(model)]
    else:
        title = f"Template of {model.about['contrast']}"
        pictures = [plots.template(model), *([plots.atoms(model)] if model.about["stages"] else [])]
    return {"title": title, "pictures": pictures, "about": model.about}


def write_group_report(output_dir: Path, records: list[Record], table: pd.DataFrame, models: list[Model]) -> Path:
    low = [
        (row.participant_id, f"{row.task}: {COLUMNS[metric]['LongName']} is only {getattr(row, metric):.3g}")
        for row in outliers(table).itertuples()
        if (metric := HEADLINES[row.job])
    ]
    page = render(
        "group.html",
        title="Study report",
        records=records,
        subjects=sorted({record.subject for record in records}),
        missing=list(table.participant_id[table.status == "missing"]),
        outliers=low,
        jobs=[_job(table, job) for job in HEADLINES if (table.job == job).any()],
        models=[_model(model) for model in models],
        methods=methods_text(max((record.methods for record in records), key=len, default="")),
    )
    write_text(output_dir / "group.html", page)
    return output_dir / "group.html"
