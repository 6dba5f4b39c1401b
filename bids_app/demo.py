"""The ``sparsebrain-demo`` command."""

import sys
from argparse import ArgumentParser
from pathlib import Path

from . import cli, machine
from .parser import parse_options

TRAINING = ["--synthesize", "T1w:T2w", "T2w+PDw:T1w", "--register", "T1w"]
SPACES = ["--output-spaces", "study", "MNI152NLin2009aSym:res-3", "--longitudinal"]


def main() -> None:
    parser = ArgumentParser(
        prog="sparsebrain-demo",
        description="Simulate a small study, run train, participant and group on it, and print the report's path.",
        epilog="Other options, such as --nprocs, are passed on to sparsebrain.",
    )
    parser.add_argument(
        "folder",
        metavar="OUT",
        type=Path,
        help="gets the study in bids/, the results in derivatives/, the export in filled/",
    )
    options, extra = parser.parse_known_args()
    bids, out = (options.folder.resolve() / name for name in ("bids", "derivatives"))
    common = ["--preset", "quick", "--config", str(Path(__file__).with_name("demo.toml")), *extra]
    machine.prepare(parse_options([str(bids), str(out), "train", *common]))

    from ..interfaces.files import read_json
    from .simulated import NAME, simulate_study

    description = bids / "dataset_description.json"
    if description.exists() and read_json(description).get("Name") != NAME:
        parser.error(f"{bids} holds another data set; choose an empty folder")
    print(f"This study is simulated; no person was imaged. It is in {bids}", flush=True)
    if not description.exists():
        try:
            simulate_study(bids)
        except OSError as error:
            parser.error(str(error))
    for level, own in (
        ("train", TRAINING),
        ("participant", SPACES),
        ("group", ["--export", str(bids.with_name("filled"))]),
    ):
        if code := cli.run([str(bids), str(out), level, *own, *common]):
            sys.exit(code)
    print(out / "group.html")
