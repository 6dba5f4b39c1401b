"""The files that make the output folder a BIDS derivative data set, and the record of each run."""

import sys
import uuid
from argparse import Namespace
from dataclasses import asdict
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from ..interfaces.files import read_json, write_json, write_text
from ..pipeline.contrasts import TISSUES
from ..pipeline.errors import require
from .config import Settings

NOTICE = "Synthetic images are for research only. They cannot show what their sources do not."

_NOT_IN_BIDS = "*.html *_xfm.* *_momenta.* *_jacobian.* *_novelty.* figures group_metrics.* logs models work"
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


def describe_dataset(options: Namespace) -> None:
    out: Path = options.output_dir
    description = out / "dataset_description.json"
    if description.exists():
        makers = [maker.get("Name") for maker in read_json(description).get("GeneratedBy", ())]
        require("sparsebrain" in makers, f"{out}: holds another data set; choose an empty folder")
    write_json(
        description,
        {
            "Name": "sparsebrain derivatives",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": "sparsebrain", "Version": version("sparsebrain"), "Description": NOTICE}],
            "DatasetLinks": {"raw": options.bids_dir.as_uri()},
        },
    )
    write_text(out / ".bidsignore", "\n".join(_NOT_IN_BIDS.split()) + "\n")
    write_text(out / "dseg.tsv", "index\tname\n" + "".join(f"{i}\t{name}\n" for i, name in enumerate(TISSUES, 1)))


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
