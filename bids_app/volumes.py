"""The study's table of volumes: one row for each session."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..interfaces.study import SUBJECT_SPACE
from ..pipeline.anatomy.structures import label_names
from .atlases import Atlas, regional_volumes
from .records import Record
from .table import COLUMNS

TOTALS = {
    "tiv_ml": "The brain mask, where the scan has data.",
    "gm_ml": "Grey matter, summed from its fractions.",
    "wm_ml": "White matter, likewise.",
    "csf_ml": "Cerebrospinal fluid, likewise.",
    "lesion_ml": "The lesion mask within the brain. It counts as intracranial, and as no tissue.",
}
CHANGE = "brain_change_percent"


def describe_columns(atlases: Iterable[Atlas]) -> dict[str, dict[str, Any]]:
    """The table's columns, as its sidecar gives them."""

    def volume(description: str) -> dict[str, str]:
        return {"Description": description, "Units": "ml"}

    columns = {name: COLUMNS[name] for name in ("participant_id", "session_id", "status", "input")}
    columns["contrast"] = {"Description": "The scan that was measured: the session's reference."}
    columns |= {name: volume(description) for name, description in TOTALS.items()}
    columns[CHANGE] = {
        "Description": "The change of grey plus white matter since the first session, by the maps to the subject's "
        "template. It needs --longitudinal.",
        "Units": "%",
    }
    for number, name in label_names().items():
        columns[f"{name}_ml"] = volume(f"Label {number} of desc-aseg_dseg, summed from its fractions.")
    for atlas in atlases:
        for column, (number, name) in zip(atlas.columns, atlas.regions.items(), strict=True):
            columns[column] = volume(f"{name}: label {number} of {atlas.name} in {atlas.space}, mapped to the session.")
    return columns


def _row(record: Record) -> dict[str, Any]:
    references = [one.part.name for one in record.derivatives if one.file_ending("_desc-brain_mask.nii.gz")]
    measured: dict[str, Any] = {}
    for contrast in references:
        measured = {"input": "real", "contrast": contrast, **record.volumes.get(contrast, {})}
    sizes = [row.get("mapped_brain_ml", np.nan) for row in record.scores if row["task"] == SUBJECT_SPACE]
    return record.identity | measured | {CHANGE: sizes[0] if sizes else np.nan}


def volumes_table(records: list[Record], atlases: list[Atlas], out: Path) -> pd.DataFrame:
    """``records`` are in the order of their sessions. What a scan does not cover, or is not current, is missing."""
    rows = [_row(record) | regional_volumes(record, atlases, out) for record in records]
    columns = describe_columns(atlases)
    table = pd.DataFrame(rows, columns=list(columns)).astype({n: float for n, c in columns.items() if "Units" in c})
    first = table.groupby("participant_id")[CHANGE].transform(lambda sizes: sizes.iloc[0])
    table[CHANGE] = 100 * (table[CHANGE] / first - 1)
    return table
