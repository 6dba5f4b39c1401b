"""The launches, waits and uploads of one LDDMM iteration and one training step. Needs no GPU and no data.

Given the path of a module that makes the real CuPy count its calls in ``COUNTS`` instead of running them, it prints
CuPy's own counts. With no path it prints the estimate of the tests' stand-in.
"""

import os
import runpy
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from launch_cases import lddmm_iteration, training_step, without_graphs

if __name__ == "__main__":
    if sys.argv[1:]:
        device = runpy.run_path(sys.argv[1])
        counts, columns = device["COUNTS"], ("launch", "sync", "h2d")
    else:
        import stand_in_cupy

        sys.modules["cupy"] = stand_in_cupy.cupy
        counts, columns = stand_in_cupy.COUNTS, ("launches", "waits", "uploads")
    with without_graphs():
        rows = {
            "LDDMM iteration": lddmm_iteration(counts),
            "Training step": training_step(counts),
            "Training step that renews the bases": training_step(counts, basis_interval=3),
        }
    if not sys.argv[1:]:
        rows["LDDMM iteration, with its graph"] = lddmm_iteration(counts)
        rows["Training step, as a graph"] = training_step(counts)
    print("| | Launches | Waits | Uploads |\n|---|---|---|---|")
    for name, row in rows.items():
        print("|", " | ".join([name, *(str(row[column]) for column in columns)]), "|", flush=True)
    os._exit(0)  # CuPy cannot shut down without its device.
