"""ANTs, in an environment of its own: ``ants_tools.py syn|syn-cc|atropos DATA.npz CORES OUT.npz [ITERATIONS]``."""

import os
import sys
import time

import numpy as np

os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = sys.argv[3]

import ants

CORRELATION = {"syn_metric": "CC", "syn_sampling": 2}

method, data = sys.argv[1], dict(np.load(sys.argv[2]))
results, seconds = [], []
for array in data["images"]:
    spacing = tuple(data["spacing"][: array.ndim].tolist())
    image = ants.from_numpy(array, spacing=spacing)
    start = time.perf_counter()
    if method == "atropos":
        result = ants.atropos(
            image, image.new_image_like((array > 0).astype("f")), i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]"
        )["segmentation"]
    else:
        options = {}
        if method == "syn-cc":
            options = CORRELATION | {"reg_iterations": tuple(map(int, sys.argv[5].split("x")))}
        found = ants.registration(
            ants.from_numpy(data["template"], spacing=spacing), image, "SyNOnly", "Identity", **options
        )
        result = ants.image_read(found["fwdtransforms"][0])
    seconds.append(time.perf_counter() - start)
    results.append(result.numpy())
np.savez(sys.argv[4], results=results, seconds=np.mean(seconds))
