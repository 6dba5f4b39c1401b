"""What the manual shows keeps working."""

import doctest
import re
import tomllib
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import pytest

from sparsebrain.bids_app.config import load_settings
from sparsebrain.bids_app.parser import build_parser

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_examples_run(derivatives, tmp_path, monkeypatch):
    for folder in ("models", "sub-01"):
        (tmp_path / folder).symlink_to(derivatives / folder)
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (DOCS / "api.md").read_text(), re.DOTALL):
        exec(example, names)
    assert names["codes"].shape == (4, 64, 64, 16)
    assert names["found"].contrast == "T2w"
    assert names["uncertainty"].data[names["brain"]].min() > 0
    assert names["field"].shape == names["model"].template.shape
    assert names["result"].outputs.measures["correlation_after"] > 0.9


@pytest.mark.parametrize(
    "name", ["csc.learning", "lddmm.maps", "lddmm.registration", "scdl.dictionary", "metrics", "transforms"]
)
def test_the_docstrings_examples_hold(name):
    failed, attempted = doctest.testmod(import_module(f"sparsebrain.pipeline.{name}"))
    assert attempted
    assert not failed


def test_every_setting_is_listed_with_its_default():
    listed = {}
    for names, values in re.findall(
        r"^\| (`.*?`) \| (.*?) \| .* \|$", (DOCS / "settings.md").read_text(), re.MULTILINE
    ):
        names, values = re.findall(r"\w+", names), tomllib.loads(f"v = [{values.replace('`', '')}]")["v"]
        for name, value in zip(names, values * len(names), strict=False):
            listed.setdefault(name, []).append(tuple(value) if isinstance(value, list) else value)
    for section in asdict(load_settings()).values():
        assert {name: value for name, value in section.items() if value not in listed.get(name, ())} == {}


def test_every_option_is_listed():
    usage = (DOCS / "usage.md").read_text()
    options = [action.option_strings for action in build_parser()._actions if action.dest not in ("help", "version")]
    assert [flags for flags in options if flags and not any(f"`{flag}" in usage for flag in flags)] == []
