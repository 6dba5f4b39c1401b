"""A user's own brain mask, as other tools leave it."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sparsebrain.interfaces.images import read, write
from sparsebrain.interfaces.preprocess import LocateBrain
from sparsebrain.pipeline.anatomy.regions import BRAIN
from sparsebrain.pipeline.metrics import dice
from sparsebrain.pipeline.volume import Volume, translation


@pytest.mark.parametrize("kind", ["smooth", "undefined outside", "of another session"])
def test_a_given_mask_covers_the_brain(average_head, rng, tmp_path, kind):
    scan, labels = average_head.scan("T1w", 4.0, rng)
    brain, inputs = labels.data > 0, {}
    mask = scan.holding(gaussian_filter(brain.astype("f"), 1) if kind == "smooth" else np.where(brain, 1, np.nan))
    if kind == "of another session":
        mask = Volume(mask.data, translation([12, -20, 8]) @ mask.affine)
        inputs["mask_reference"] = write(tmp_path / "reference.nii", mask.holding(scan.data))
    inputs |= {"in_file": write(tmp_path / "scan.nii", scan), "mask_file": write(tmp_path / "mask.nii", mask)}
    region = read(LocateBrain(contrast="T1w", **inputs).run(cwd=tmp_path).outputs.region_file)
    assert dice(region.data == BRAIN, brain) > 0.98
