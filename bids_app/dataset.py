"""The files that make the output folder a BIDS derivative data set, and the record of each run."""

import os
import sys
import uuid
from argparse import Namespace
from dataclasses import asdict
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from ..interfaces.files import json_text, write_json
from ..pipeline.anatomy.structures import label_names
from ..pipeline.contrasts import TISSUES
from .config import Settings
from .ownership import write_own

NOTICE = "Synthetic images are for research only. They cannot show what their sources do not."

_NOT_IN_BIDS = (
    "*.html *_xfm.* *_momenta.* *_jacobian.* *_novelty.* *_uncertainty.* "
    "figures group_metrics.* group_volumes.* logs models work"
)
_REFERENCES = {
    "Huang 2022": "Huang Y, Zheng F, Sun X, Li Y, Shao L, Zheng Y. Generalized brain image synthesis with "
    "transferable convolutional sparse coding networks. ECCV 2022.",
    "Cao 2015": "Cao T, Singh N, Jojic V, Niethammer M. Semi-coupled dictionary learning for "
    "deformation prediction. ISBI 2015.",
    "Miller 2006": "Miller MI, Trouvé A, Younes L. Geodesic shooting for computational anatomy. "
    "J Math Imaging Vis 24(2), 2006.",
    "Zhang 2001": "Zhang Y, Brady M, Smith S. Segmentation of brain MR images through a hidden Markov random field "
    "model and the expectation-maximization algorithm. IEEE Trans Med Imaging 20(1), 2001.",
    "Tustison 2010": "Tustison NJ et al. N4ITK: improved N3 bias correction. IEEE Trans Med Imaging 29(6), 2010.",
    "Billot 2023": "Billot B et al. SynthSeg: segmentation of brain MRI scans of any contrast and resolution without "
    "retraining. Med Image Anal 86, 2023.",
    "Fonov 2011": "Fonov V et al. Unbiased average age-appropriate atlases for pediatric studies. "
    "NeuroImage 54(1), 2011.",
    "Gorgolewski 2011": "Gorgolewski K et al. Nipype: a flexible, lightweight and extensible neuroimaging data "
    "processing framework in Python. Front Neuroinform 5, 2011.",
}


def methods_text(description: str) -> str:
    """A methods paragraph, and after blank lines the works that it cites."""
    text = (
        f"Images were processed with sparsebrain {version('sparsebrain')}, on Nipype [Gorgolewski 2011]. {description}"
    )
    return "\n\n".join([text, *(f"[{key}] {work}" for key, work in sorted(_REFERENCES.items()) if key in text)]) + "\n"


def shareable(message: str, options: Namespace) -> str:
    """``message`` with no path but those inside the data sets, as reports and tables must be."""
    roots = {options.bids_dir: "", options.output_dir: "", options.work_dir: "work/", options.models: "models/"}
    roots |= dict.fromkeys(options.derivatives or (), "")
    for root in sorted(filter(None, roots), key=lambda root: -len(root.parts)):
        message = message.replace(f"{root}{os.sep}", roots[root])
    return message


def _raw_link(options: Namespace) -> str:
    """The way to the raw data where it names no third folder; else the place that BIDS keeps for a link to it."""
    way = Path(os.path.relpath(options.bids_dir, options.output_dir))
    return way.as_posix() if set(way.parts[:-1]) <= {".."} else "sourcedata/raw"


def describe_dataset(options: Namespace) -> None:
    """A user may add to these files, such as authors to the description. They are then left alone."""
    description = {
        "Name": "sparsebrain derivatives",
        "BIDSVersion": "1.11.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "sparsebrain", "Version": version("sparsebrain"), "Description": NOTICE}],
        "DatasetLinks": {"raw": _raw_link(options)},
    }
    write_own(options.output_dir, "dataset_description.json", json_text(description))
    write_own(options.output_dir, ".bidsignore", "\n".join(_NOT_IN_BIDS.split()) + "\n")
    for name, labels in (("dseg.tsv", dict(enumerate(TISSUES, 1))), ("desc-aseg_dseg.tsv", label_names())):
        rows = "".join(f"{index}\t{label}\n" for index, label in labels.items())
        write_own(options.output_dir, name, f"index\tname\n{rows}")


def record_run(options: Namespace, settings: Settings, **choices: str) -> Path:
    """Keep this run's options and settings in ``logs``, and give the path for its log."""
    name = f"{datetime.now():%Y%m%d-%H%M%S}_{options.analysis_level}_{uuid.uuid4().hex[:6]}"
    given = {key: str(value) for key, value in vars(options).items()}
    path = options.output_dir / "logs" / "runs" / f"{name}.json"
    write_json(
        path,
        {
            "version": version("sparsebrain"),
            "command": sys.argv,
            "options": given,
            **choices,
            "settings": asdict(settings),
        },
    )
    return path.with_suffix(".log")
