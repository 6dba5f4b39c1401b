"""The study's report."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import pandas as pd

from ...interfaces.models import Model, SynthesisModel, TemplateModel
from ...pipeline.contrasts import CONTRASTS
from ..dataset import methods_text
from ..records import Record
from ..table import COLUMNS, COMPARABLE, HEADLINES, headline_means, outliers
from . import plots
from .pages import html_table, render
from .points import strip_chart

_PLOTTED = {"synthesis": ["psnr", "ssim", "dice_gm"], "registration": ["correlation_after", "dice_gm", "jacobian_min"]}
_CHECKS = ("uncertainty", "foreignness")
_VOLUMES = {
    "tiv_ml": "Intracranial, ml",
    "gm_ml": "Grey matter, ml",
    "wm_ml": "White matter, ml",
    "csf_ml": "Fluid, ml",
    "left_lateral_ventricle_ml": "Left lateral ventricle, ml",
    "left_hippocampus_ml": "Left hippocampus, ml",
    "lesion_ml": "Lesion, ml",
    "brain_change_percent": "Brain change since the first session, %",
}


def _job(table: pd.DataFrame, job: str) -> dict[str, Any]:
    means = headline_means(table, job)
    sites = ["site"] if means.site.notna().any() else []
    groups = table[table.job == job].groupby(COMPARABLE[1:-1])
    return {
        "name": job,
        "means": html_table(means, [*COMPARABLE[1:], "split", *sites, "subjects"]) if len(means) else None,
        "plots": {
            f"{task}, {kind} input, model {model}, {segmenter} segmenter": [
                strip_chart(rows, metric, COLUMNS[metric]["LongName"], "method") for metric in _PLOTTED[job]
            ]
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
    return {"title": title, "pictures": pictures, "about": model.about, "is_paired": getattr(model, "is_paired", True)}


def _state(record: Record, contrast: str) -> str:
    """Whether a session's image of this contrast is real, filled, failed or missing."""
    real = [one for one in record.derivatives if one.part == ("input", contrast)]
    made = [one for one in record.derivatives if one.part.role == "synthesis" and one.part.name.endswith(contrast)]
    for state, sources in (("real", real), ("filled", made)):
        if sources:
            return "failed" if all(one.errors for one in sources) else state
    return "outdated" if ("input", contrast) in record.outdated else "missing"


def _samples(records: list[Record], out: Path) -> list[tuple[Record, str, str]]:
    """For each task, the picture of an unseen session that can be compared with the truth, and of a filled one."""
    chosen: dict[tuple[str, bool], tuple[Record, Path]] = {}
    for record in records:
        for one in record.derivatives:
            scores = [row for row in one.scores if row["job"] == "synthesis"]
            is_unseen = all(row["split"] == "test" for row in scores)
            if one.part.role == "synthesis" and is_unseen and (name := one.file_ending("_figure.jpg")):
                chosen.setdefault((one.part.name, not scores), (record, out / name))
    return [
        (record, task, "data:image/jpeg;base64," + b64encode(path.read_bytes()).decode())
        for (task, _), (record, path) in sorted(chosen.items())
        if path.exists()
    ]


def group_report(
    records: list[Record],
    table: pd.DataFrame,
    volumes: pd.DataFrame,
    models: list[Model],
    faults: dict[str, str],
    out: Path,
) -> str:
    contrasts = [c for c in CONTRASTS if any(_state(record, c) != "missing" for record in records)]
    commands = {record.command.replace(f"-label {record.subject}", "-label LABEL") for record in records}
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
        contrasts=contrasts,
        grid=[(record, [_state(record, contrast) for contrast in contrasts]) for record in records],
        volumes=[strip_chart(volumes, column, title, "contrast") for column, title in _VOLUMES.items()],
        checks=[strip_chart(table[table.job == "check"], name, COLUMNS[name]["LongName"], "task") for name in _CHECKS],
        samples=_samples(records, out),
        commands=sorted(commands - {""}),
        jobs=[_job(table, job) for job in HEADLINES if (table.job == job).any()],
        models=[_model(model) for model in models],
        methods=methods_text(max((record.methods for record in records), key=len, default="")),
    )
