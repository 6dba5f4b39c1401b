"""Takes FSL FAST's arguments and writes its files, but only thresholds. It tests wiring, not FAST."""

import argparse
import json
import os
import sys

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
if options.A and not os.environ.get("FSLDIR"):
    print("csf prior image not transformed correctly! priors are not used!", file=sys.stderr)
classes = 1 + np.digitize(data, np.quantile(data[data > 0], [0.18, 0.6] if options.t == "1" else [0.37, 0.8]))
classes = (4 - classes if options.t == "2" else classes) * (data > 0)  # Dark to bright, reversed only for T2.
outputs = {"seg": classes, "pveseg": 0 * classes, "mixeltype": classes} | {
    f"pve_{i}": classes == i + 1 for i in range(3)
}
for name, values in outputs.items():
    nib.Nifti1Image(values.astype("f"), image.affine).to_filename(f"{options.o}_{name}.nii")
