"""Strip charts as coordinates, for a template to draw as SVG in which every point is a link."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 280, 28, 196


def strip_chart(rows: pd.DataFrame, column: str, title: str, by: str) -> dict[str, Any] | None:
    """A point for each row that has a value, in one strip for each value of ``by``."""
    rows = rows.dropna(subset=[column, by])
    if rows.empty:
        return None
    room = 0.002 * rows[column].abs().max() + 1e-3
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(rows[column].min() - room, rows[column].max() + room)
    strips = sorted(rows[by].unique())
    width = (_RIGHT - _LEFT) / len(strips)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
    across = _LEFT + width * (rows[by].map(strips.index).to_numpy(float) + 0.5 + jitter)

    def height(value: float) -> float:
        return round(float(np.interp(value, [ticks[0], ticks[-1]], [_BOTTOM, _TOP])), 1)

    points = [
        {
            "x": round(float(x), 1),
            "y": height(row[column]),
            "subject": row["participant_id"],
            "label": " ".join(name for name in (row["participant_id"], row["session_id"]) if pd.notna(name)),
            "value": f"{row[column]:.4g}",
            "split": row.get("split", "test"),
        }
        for x, row in zip(across, rows.to_dict("records"), strict=True)
    ]
    return {
        "title": title,
        "points": points,
        "ticks": [(height(tick), f"{round(tick, 9) + 0:.6g}") for tick in ticks],
        "strips": [(round(_LEFT + width * (index + 0.5)), name) for index, name in enumerate(strips)],
        "left": _LEFT,
        "right": _RIGHT,
    }
