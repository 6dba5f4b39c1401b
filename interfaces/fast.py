"""Running FSL FAST."""

import os
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from nipype.interfaces import fsl

from ..pipeline.anatomy.tissues import one_hot
from ..pipeline.contrasts import DARK_TO_BRIGHT, TISSUES
from ..pipeline.volume import Volume
from .images import read, write

_TYPES = {"T1w": 1, "FLAIR": 1, "T2w": 2, "PDw": 3}
_MEAN = 1000  # FAST models log(I + 1), so every image is given the same, ample range.


def takes_priors() -> bool:
    """FAST places its priors with FLIRT."""
    return "FSLDIR" in os.environ and Path(os.environ["FSLDIR"], "bin", "flirt").exists()


def run_fast(
    image: Volume, mask: np.ndarray, contrast: str, priors: np.ndarray | None, folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    """FAST's partial volumes and its hard segmentation (``_seg``), both (3, x, y, z) and in its own order."""
    # FAST takes whatever is above zero as brain. It runs on bare names, since Nipype quotes no path for the shell.
    write(folder / "brain.nii", image.holding((image.data * _MEAN).clip(1) * mask))
    with chdir(folder):
        fast = fsl.FAST(in_files="brain.nii", out_basename="fast", number_classes=3, output_type="NIFTI")
        fast.inputs.img_type = _TYPES[contrast]
        if priors is not None:
            np.savetxt("identity.mat", np.eye(4), "%d")
            names = [
                write(Path(f"{t}.nii"), image.holding(priors[TISSUES.index(t)])).name for t in DARK_TO_BRIGHT["T1w"]
            ]
            fast.inputs.trait_set(other_priors=names, init_transform="identity.mat", use_priors=True)
        result = fast.run(ignore_exception=True)
    said = " ".join(f"{result.runtime.stdout} {result.runtime.stderr}".split())
    if "priors are not used" in said:
        raise OSError("FSL FAST could not place the priors; it needs $FSLDIR/bin/flirt for that")
    if result.runtime.returncode != 0:
        raise OSError(f"FSL FAST failed with exit code {result.runtime.returncode}: {said}")
    fractions = np.stack([read(folder / f"fast_pve_{index}.nii").data for index in range(3)])
    return fractions, one_hot(read(folder / "fast_seg.nii").data)


def why_unusable(with_priors: bool) -> str | None:
    """Try FAST on a small image, and give the reason if it does not work."""
    if not shutil.which("fast"):
        return "FSL's `fast` is not on the PATH"
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)
    labels = np.select([radius < 6, radius < 9, radius < 11], [2, 1, 3])
    shades = np.array([0, 1.0, 1.4, 0.3])[labels] + rng.normal(0, 0.05, labels.shape)
    image = Volume(shades.astype(np.float32), np.diag([6.0, 6, 6, 1]))
    with TemporaryDirectory() as folder:
        try:
            run_fast(image, labels > 0, "T1w", one_hot(labels) if with_priors else None, Path(folder))
        except OSError as error:
            return str(error)
    return None
