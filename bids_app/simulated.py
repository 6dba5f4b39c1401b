"""Writing a small simulated study as a BIDS data set."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..interfaces import icbm
from ..interfaces.files import write_json, write_text
from ..interfaces.images import write
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.simulation import Head

NAME = "Simulated study for the sparsebrain demo"

DEMO_SUBJECTS: dict[str, Sequence[str]] = {f"{number:02}": CONTRASTS[:3] for number in range(1, 6)}
DEMO_SUBJECTS |= {"06_ses-1": ("T1w", "FLAIR"), "06_ses-2": ("T1w",), "07": ("T2w", "PDw")}

_README = """These scans are simulated. No person was imaged.

Their anatomy is the ICBM152 2009a atlas (Fonov et al. 2011; copyright McConnell Brain Imaging Centre,
McGill University), randomly deformed, and imaged with head motion, bias fields and noise.
derivatives/truth holds each scan's true tissues: 1 GM, 2 WM, 3 CSF.
"""


def simulate_study(
    root: Path, subjects: Mapping[str, Sequence[str]] = DEMO_SUBJECTS, voxel_mm: float = 3.0, seed: int = 0
) -> None:
    """Write the given contrasts of each subject, or session (``01_ses-1``). The description comes last."""
    average = Head.from_maps(*icbm.tissue_maps())
    people = list(dict.fromkeys(name.partition("_")[0] for name in subjects))
    for index, (name, contrasts) in enumerate(subjects.items()):
        head = average.individual(np.random.default_rng([seed, people.index(name.partition("_")[0])]))
        place = Path(*f"sub-{name}".split("_"), "anat")
        anat, truth = root / place, root / "derivatives" / "truth" / place
        for folder in (anat, truth):
            folder.mkdir(parents=True, exist_ok=True)
        for contrast in contrasts:
            rng = np.random.default_rng([seed, index, 1 + CONTRASTS.index(contrast)])
            image, labels = head.scan(contrast, voxel_mm, rng)
            write(anat / f"sub-{name}_{contrast}.nii.gz", image.holding(image.data.round()))
            write(truth / f"sub-{name}_desc-{contrast}_dseg.nii.gz", labels)
    write_text(root / "README", _README)
    write_json(root / "dataset_description.json", {"Name": NAME, "BIDSVersion": "1.10.0", "DatasetType": "raw"})
