"""Takes FSL FAST's arguments and writes its files, and fails as it does, but only clusters. It is not FAST."""

import argparse
import json
import os
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

parser = argparse.ArgumentParser()
for flag in ("-o", "-a", "-t", "-n", "-S"):
    parser.add_argument(flag)
parser.add_argument("-A", nargs=3)
parser.add_argument("-P", action="store_true")
parser.add_argument("image")
options = parser.parse_args()
with open(os.environ["FAST_CALLS"], "a") as calls:  # noqa: PTH123
    print(json.dumps(sys.argv[1:]), file=calls)

image = nib.load(options.image)
data = image.get_fdata()
assert all(nib.load(prior).shape == data.shape for prior in options.A or ())
if "FSLDIR" not in os.environ:
    sys.exit("Error: FSLDIR is not set")
if "FAST_FAILS" in os.environ:
    sys.exit(os.environ["FAST_FAILS"])
if options.A and not Path(os.environ["FSLDIR"], "bin", "flirt").exists():
    print("csf prior image not transformed correctly! priors are not used!", file=sys.stderr, flush=True)
    os.abort()
logs = np.log(data.clip(0) + data.max() / 3)
means = np.quantile(logs[data > 0], [0.02, 0.5, 0.98])
for _ in range(20):  # Like FAST, k-means spends a class on a dark rim.
    classes = 1 + np.digitize(logs, (means[1:] + means[:-1]) / 2)
    means = np.array([logs[(classes == label) & (data > 0)].mean() for label in (1, 2, 3)])
classes = (4 - classes if options.t == "2" else classes) * (data > 0)  # Dark to bright, reversed only for T2.
outputs = {"seg": classes, "pveseg": 0 * classes, "mixeltype": classes} | {
    f"pve_{i}": classes == i + 1 for i in range(3)
}
for name, values in outputs.items():
    nib.Nifti1Image(values.astype("f"), image.affine).to_filename(f"{options.o}_{name}.nii")
