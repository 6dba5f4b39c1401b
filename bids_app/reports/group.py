"""The study's report."""

from typing import Any

import pandas as pd

from ...interfaces.models import Model, SynthesisModel, TemplateModel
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
    if isinstance(model, SynthesisModel):
        title, pictures = f"Synthesis {model.task}", [plots.synthesis_model(model)]
    else:
        assert isinstance(model, TemplateModel)
        title = f"Template of {model.contrast}"
        pictures = [plots.template(model), *([plots.atoms(model)] if model.has_predictor else [])]
    return {"title": title, "pictures": pictures, "about": model.about}


def group_report(records: list[Record], table: pd.DataFrame, models: list[Model], faults: dict[str, str]) -> str:
    low = [
        (row.participant_id, f"{row.task}: {COLUMNS[metric]['LongName']} is only {getattr(row, metric):.3g}")
        for row in outliers(table).itertuples()
        if (metric := HEADLINES[row.job])
    ]
    return render(
        "group.html",
        title="Study report",
        records=records,
        subjects=sorted({record.subject for record in records}),
        missing=list(table.participant_id[table.status == "missing"]),
        outliers=low,
        faults=faults,
        jobs=[_job(table, job) for job in HEADLINES if (table.job == job).any()],
        models=[_model(model) for model in models],
        methods=methods_text(max((record.methods for record in records), key=len, default="")),
    )
