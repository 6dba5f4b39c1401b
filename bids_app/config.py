"""Hyperparameters from a preset and the user's TOML file."""

import tomllib
from dataclasses import dataclass, fields
from math import isfinite
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from ..pipeline.anatomy.tissues import SegmentationSettings
from ..pipeline.errors import InputError, require
from ..pipeline.lddmm.settings import RegistrationSettings
from ..pipeline.scdl.settings import PredictionSettings
from ..pipeline.transcscn.settings import SynthesisSettings

_WANTED = {bool: "true or false", int: "a whole number from 0 up", float: "a number from 0 up"}


@dataclass(frozen=True)
class Settings:
    """One field for each table of the file."""

    synthesis: SynthesisSettings
    registration: RegistrationSettings
    prediction: PredictionSettings
    segmentation: SegmentationSettings


def _checked(name: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        require(value in get_args(kind), f"{name} must be one of {', '.join(get_args(kind))}")
        return value
    if get_origin(kind) is tuple:
        require(isinstance(value, list), f"{name} must be a list, such as [1, 2]")
        return tuple(_checked(f"each of {name}", entry, get_args(kind)[0]) for entry in value)
    allowed = (bool,) if kind is bool else (int, float)
    fits = type(value) in allowed and isfinite(value) and value >= 0 and kind(value) == value
    require(fits, f"{name} must be {_WANTED[kind]}, not {value!r}")
    return kind(value)


def _build(kind: Any, section: str, values: dict[str, Any]) -> Any:
    types = {field.name: field.type for field in fields(kind)}
    for name in values:
        require(name in types, f"[{section}] has no setting {name!r}; it has {', '.join(types)}")
    return kind(**{name: _checked(f"{section}.{name}", value, types[name]) for name, value in values.items()})


def load_settings(preset: str = "default", path: Path | None = None) -> Settings:
    base = tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))[preset]
    kinds = {field.name: field.type for field in fields(Settings)}
    try:
        own = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        for section, values in own.items():
            is_table = section in kinds and isinstance(values, dict)
            require(is_table, f"{section!r} is not one of the tables {', '.join(kinds)}")
        if "steps" in own.get("synthesis", {}):  # Else a preset's epochs would overrule them.
            base.get("synthesis", {}).pop("epochs", None)
        tables = {name: base.get(name, {}) | own.get(name, {}) for name in kinds}
        return Settings(**{name: _build(kind, name, tables[name]) for name, kind in kinds.items()})
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8, as TOML must be; save it again as UTF-8") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error
