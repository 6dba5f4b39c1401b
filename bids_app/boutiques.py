"""The Boutiques descriptor, made from the parser: ``python -m sparsebrain.bids_app.boutiques``."""

import json
from argparse import Action
from importlib.metadata import version
from typing import Any

from .parser import build_parser

_FILES = {"bids_dir", "models", "atlas", "config", "bids_filter_file", "derivatives", "use_plugin"}
_NUMBERS = {"nprocs", "omp_nthreads", "random_seed"}


def _kind(action: Action) -> str:
    if action.nargs == 0:
        return "Flag"
    if action.dest in _FILES:
        return "File"
    return "Number" if action.dest in _NUMBERS else "String"


def _input(action: Action) -> dict[str, Any]:
    kind = _kind(action)
    flags = [flag for flag in action.option_strings if flag.startswith("--")]
    entry = {
        "id": action.dest,
        "name": action.dest,
        "description": action.help,
        "type": kind,
        "value-key": f"[{action.dest.upper()}]",
    }
    extras = {
        "optional": bool(flags),
        "command-line-flag": flags and flags[0],
        "list": action.nargs == "+",
        "integer": kind == "Number",
        "value-choices": list(action.choices or ()),
    }
    return entry | {key: value for key, value in extras.items() if value}


def descriptor() -> dict[str, Any]:
    parser = build_parser()
    inputs = [_input(action) for action in parser._actions if action.dest not in ("help", "version")]
    return {
        "name": "sparsebrain",
        "description": parser.description,
        "tool-version": version("sparsebrain"),
        "schema-version": "0.5",
        "command-line": " ".join(["sparsebrain", *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [
            {"id": "derivatives_dir", "name": "Derivatives, models and reports", "path-template": "[OUTPUT_DIR]"}
        ],
    }


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
