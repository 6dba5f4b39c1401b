"""The templates of both reports. Whatever is put into them is escaped."""

from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from ..dataset import NOTICE
from ..table import COLUMNS, METRICS

FOLDER = Path(__file__).parent

_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(notice=NOTICE, **values)


def html_table(rows: pd.DataFrame, labels: list[str]) -> Markup:
    """The ``labels`` columns, and those metrics that any row has."""
    shown = rows[[*labels, *(name for name in METRICS if rows[name].notna().any())]]
    titles = {
        name: COLUMNS[name]["LongName"] + (f" ({unit})" if (unit := COLUMNS[name].get("Units")) else "")
        for name in METRICS
    }
    formats = {titles[name]: ("{:.2f}" if "Units" in COLUMNS[name] else "{:.3f}").format for name in METRICS}
    return Markup(
        shown.rename(columns=titles).to_html(index=False, na_rep="n/a", border=0, formatters=formats, justify="left")
    )
