"""The built-in segmenter and ANTs Atropos against FSL FAST's own results, each on one core."""

import numpy as np
import pandas as pd
from common import DATA, RESULTS, peer, show, timed

from sparsebrain.interfaces.images import read
from sparsebrain.pipeline.anatomy.tissues import hard_labels, segment
from sparsebrain.pipeline.backend import cpu_threads
from sparsebrain.pipeline.metrics import dice

IN_FAST_ORDER = np.array([0, 2, 3, 1])

if __name__ == "__main__":
    rows, exchange = {}, RESULTS / "atropos.npz"
    RESULTS.mkdir(parents=True, exist_ok=True)
    for case in sorted((DATA / "fast").iterdir()):
        image = read(case / "input.nii.gz")
        fast = read(case / "fast_seg.nii.gz").data
        with cpu_threads(1):
            ours, seconds = [timed(segment, image, image.data > 0, "T1w") for _ in range(2)][1]
        np.savez(exchange, images=[image.data], spacing=image.spacing)
        peer("ants", "ants_tools.py", "atropos", exchange, 1, exchange)
        theirs = np.load(exchange)
        results = {
            "sparsebrain": (IN_FAST_ORDER[hard_labels(ours)], seconds),
            "Atropos": (theirs["results"][0], theirs["seconds"]),
        }
        for name, (labels, took) in results.items():
            scores = {
                tissue: dice(labels == label, fast == label) for label, tissue in enumerate(("CSF", "GM", "WM"), 1)
            }
            rows[case.name, name] = scores | {"s": float(took)}
    show("Agreement with FAST", pd.DataFrame(rows).T)
