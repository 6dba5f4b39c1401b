"""Registration through the command line, and by each method through its interface, judged on the written fields."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import CORES, DATA, run_parts, show, subjects
from studies import (
    FEW,
    apply,
    carried_by_itk,
    in_session,
    labels_path,
    output,
    overlap,
    sessions,
    template_model,
    train,
)

from sparsebrain.bids_app.parser import build_parser
from sparsebrain.interfaces.files import read_json
from sparsebrain.interfaces.images import read_field, read_mask
from sparsebrain.interfaces.models import Model
from sparsebrain.interfaces.registration import Register
from sparsebrain.pipeline.lddmm import jacobian
from sparsebrain.pipeline.metrics import dice
from sparsebrain.pipeline.scdl.methods import METHODS

DEFAULT = build_parser().get_default("deformation")
FIELDS = ("from-T1w_to-study_mode-image_xfm.nii.gz", "from-study_to-T1w_mode-image_xfm.nii.gz")


def written_fields(out: Path, session: str, model: Model, method: str) -> Iterator[Path]:
    """Both fields of one method. The command line's own are there; `Register` writes the others from its scans."""
    sidecar = read_json(in_session(out, session, "space-study_momenta.json"))
    if (sidecar["Method"], sidecar["TemplateHash"]) == (method, model.hash):
        yield from (in_session(out, session, ending) for ending in FIELDS)
        return
    scan, mask = (in_session(out, session, f"desc-{name}.nii.gz") for name in ("preproc_T1w", "T1w_mask"))
    step = Register(in_file=scan, mask_file=mask, model_file=model.path, pose=sidecar["Affine"], num_threads=CORES)
    with TemporaryDirectory() as folder:
        made = step.run(cwd=folder, method=method).outputs
        yield from (Path(made.to_template), Path(made.to_subject))


def by_each_method(study: str, out: Path, model: Model, names: list[str], scored: list[str]) -> dict[str, dict]:
    rows = {}
    for method in METHODS:
        least, maps = [], []
        for session in names:
            for direction, path in enumerate(written_fields(out, session, model, method)):
                least.append(float(jacobian(read_field(path)).data.min()))
                if session in scored and direction == 0:
                    maps.append(carried_by_itk(study, session, path))
        rows[method] = {"scans": len(names), "least Jacobian": min(least), "overlap": maps and overlap(study, maps)}
    return rows


def registered(out: Path) -> list[str]:
    return sorted(path.name.removesuffix(f"_{FIELDS[0]}") for path in out.glob(f"sub-*/**/*_{FIELDS[0]}"))


def command_line(study: str, *options: str) -> None:
    """Train on the training subjects, and register at the defaults."""
    trained = train(study, subjects(study, "train"))
    model, out, test = template_model(study), output(study), sessions(study, "test")
    applied = apply(DATA / study, out, model, *options)
    rows = {
        "train": {"s": trained.seconds, "GB": trained.gigabytes, "mean momentum mm": model.about["mean_momentum_mm"]},
        "participant": {"s": applied.seconds, "GB": applied.gigabytes, "scans": len(registered(out))},
        DEFAULT: {"overlap": overlap(study, [carried_by_itk(study, s, in_session(out, s, FIELDS[0])) for s in test])},
    }
    if study == "ixi":
        pairs = [(in_session(out, s, "desc-T1w_mask.nii.gz"), labels_path(study, s)) for s in test]
        masks = [dice(*map(read_mask, pair)) for pair in pairs]
        rows["masks"] = {"mean Dice": np.mean(masks), "least Dice": min(masks)}
    show(f"Registration of {study}", pd.DataFrame(rows).T)


def slices() -> None:
    command_line("ixi-slices", "--participant-label", *subjects("ixi-slices", "test"))


def volumes() -> None:
    command_line("ixi", "--participant-label", *subjects("ixi", "test"))


def one_millimetre() -> None:
    command_line("oasis")


def methods() -> None:
    """After `one_millimetre`: every scan, by every method."""
    out = output("oasis")
    rows = by_each_method("oasis", out, template_model("oasis"), registered(out), sessions("oasis", "test"))
    show("Methods on oasis", pd.DataFrame(rows).T)


def few() -> None:
    """After `one_millimetre`: a template of five subjects, for the test subjects and for another scanner's heads."""
    train("oasis", FEW, "few")
    model, test = template_model("oasis", "few"), sessions("oasis", "test")
    show("Template of five on oasis", pd.DataFrame(by_each_method("oasis", output("oasis"), model, test, test)).T)
    apply(DATA / "ms-raw", out := output("ms-raw"), model)
    show("Template of five on ms-raw", pd.DataFrame(by_each_method("ms-raw", out, model, registered(out), [])).T)


if __name__ == "__main__":
    run_parts(slices, volumes, one_millimetre, methods, few)
