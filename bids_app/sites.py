"""Each subject's site: the column ``site`` of ``participants.tsv``, where there is one."""

import csv
import logging
from pathlib import Path

log = logging.getLogger("sparsebrain")


def read_sites(bids_dir: Path) -> dict[str, str]:
    """By the subjects' labels. One whose site is not given is left out."""
    path = bids_dir / "participants.tsv"
    if not path.exists():
        return {}
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    table = ([cell.strip() for cell in row] for row in csv.reader(lines, delimiter="\t") if any(row))
    names = [name.lower() for name in next(table, [])]
    if "participant_id" not in names:
        log.warning("Warning: %s: is not UTF-8 with tabs and a column participant_id, so no site is known", path)
    rows = [dict(zip(names, row, strict=False)) for row in table]
    known = (row for row in rows if row.get("participant_id") and row.get("site", "") not in ("", "n/a"))
    return {row["participant_id"].removeprefix("sub-"): row["site"] for row in known}
