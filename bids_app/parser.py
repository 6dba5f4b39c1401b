"""The command line's options. Nothing heavy is imported here, so that ``--help`` is quick."""

import re
import shlex
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from ..interfaces import bundled
from ..pipeline.contrasts import CONTRASTS

_MEGABYTES = {"": 1, "K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _path_as_named(text: str) -> Path:
    """Its name carries entities, which the target of a DataLad link lacks."""
    return Path(text).expanduser().absolute()


def _models(text: str) -> Path:
    return bundled.FOLDER if text == "bundled" else _path(text)


def _start(text: str) -> Path | str:
    return text if text == "none" else _models(text)


def _derivatives(text: str) -> Path:
    """A folder, which fMRIPrep's users may give as NAME=FOLDER."""
    return _path(text if Path(text).exists() else text.partition("=")[2] or text)


def _contrast(text: str) -> str:
    name = "PDw" if text == "PD" else text
    if name not in CONTRASTS:
        raise ArgumentTypeError(f"unknown contrast {text!r}; choose from {', '.join(CONTRASTS)}")
    return name


def _task(text: str) -> tuple[tuple[str, ...], str]:
    if text.count(":") != 1:
        raise ArgumentTypeError(f"{text!r} is not SOURCE[+SOURCE]:TARGET, such as T1w:T2w")
    if text.partition(":")[0].lower() == "any":
        return ("any",), _contrast(text.partition(":")[2])
    *sources, target = map(_contrast, [*text.split(":")[0].split("+"), text.split(":")[1]])
    if len({*sources, target}) <= len(sources):
        raise ArgumentTypeError(f"{text!r} names a contrast twice")
    return tuple(sources), target


def _space(text: str) -> tuple[str, int | None]:
    """A name, and a resolution as fMRIPrep's users write it."""
    found = re.fullmatch(r"([A-Za-z0-9]+)(?::res-0*([1-9]))?", text)
    if not found or found[1] == "subject" or (found[2] and found[1] in ("anat", "study")):
        raise ArgumentTypeError(f"{text!r} is not a space, such as anat, study or MNI152NLin2009aSym:res-2")
    return "anat" if found[1] in CONTRASTS else found[1], int(found[2]) if found[2] else None


def _label(prefix: str) -> Callable[[str], str]:
    return lambda text: text.strip().removeprefix(prefix)  # A list saved on Windows leaves a carriage return.


def _whole(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {least} up")
        return int(text)

    return convert


def _gigabytes(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([KMGT]?)B?", text.upper())
    if not match or float(match[1]) * _MEGABYTES[match[2]] < 100:
        raise ArgumentTypeError(f"{text!r} is not a usable amount of memory, such as 8000 (MB) or 8G")
    return float(match[1]) * _MEGABYTES[match[2]] / 1024


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="sparsebrain",
        usage="%(prog)s BIDS OUT {train,participant,group} [options]",
        description="Learn from a study's own brain MRI to synthesize missing contrasts, and to predict each "
        "subject's deformation to a study template.",
    )
    add = parser.add_argument
    add("bids_dir", metavar="BIDS", type=_path, help="the raw BIDS data set; it is only read")
    add("output_dir", metavar="OUT", type=_path, help="the folder for derivatives, models and reports")
    add(
        "analysis_level",
        choices=["train", "participant", "group"],
        help="learn models, apply them, or gather the results",
    )
    add("--version", action="version", version=f"sparsebrain {version('sparsebrain')}")

    add = parser.add_argument_group("what to do (by default, train plans from the data)").add_argument
    add(
        "--synthesize",
        nargs="+",
        action="extend",
        type=_task,
        metavar="TASK",
        help="tasks such as T1w:T2w, T1w+T2w:FLAIR or any:T1w",
    )
    add("--register", type=_contrast, metavar="CONTRAST", help="the template's contrast")
    add(
        "--pairing",
        choices=["auto", "unpaired"],
        default="auto",
        help="unpaired never lets a subject give both contrasts",
    )
    add(
        "--deformation",
        choices=["predict", "refine", "optimize"],
        default="refine",
        help="SCDL alone, SCDL and then a few LDDMM iterations (default), or LDDMM from zero",
    )
    add(
        "--segmenter",
        choices=["auto", "anatomy", "fsl", "builtin"],
        default="auto",
        help="auto takes the anatomy model, and for Dice scores FSL FAST where that works",
    )
    add("--models", type=_models, metavar="DIR", help="the models to apply (default: OUT/models), or bundled")
    add(
        "--init-from",
        type=_start,
        metavar="DIR",
        help="the synthesis models to adapt, bundled or none (default: the bundled ones, where they do better)",
    )
    add(
        "--output-spaces",
        nargs="+",
        action="extend",
        type=_space,
        metavar="SPACE",
        help="anat, study, MNI152NLin2009aSym, or any template in TEMPLATEFLOW_HOME",
    )
    add(
        "--atlas",
        nargs="+",
        action="extend",
        type=_path_as_named,
        metavar="FILE",
        help="labels in an output space, for volumes",
    )
    add("--longitudinal", action="store_true", help="a template for each subject, and each session's change from it")
    add("--export", type=_path, metavar="DIR", help="with group: write the study with its gaps filled, as raw BIDS")
    add("--overwrite", action="store_true", help="let train replace a different model of the same name")
    add("--dry-run", action="store_true", help="print the plan and stop")

    add = parser.add_argument_group("which data").add_argument
    labels = {"nargs": "+", "action": "extend", "metavar": "LABEL"}
    add("--participant-label", "--participant_label", type=_label("sub-"), help="subjects to use", **labels)  # type: ignore[arg-type]
    add("--session-label", type=_label("ses-"), help="sessions to use", **labels)  # type: ignore[arg-type]
    add("--bids-filter-file", type=_path, metavar="FILE", help="JSON with the entities wanted of each contrast")
    add(
        "-d",
        "--derivatives",
        nargs="+",
        action="extend",
        type=_derivatives,
        metavar="DIR",
        help="data sets with your own brain and lesion masks",
    )
    add(
        "--skip-bids-validation",
        "--skip_bids_validation",
        action="store_true",
        help="do not ask for a dataset_description.json",
    )

    add = parser.add_argument_group("hyperparameters").add_argument
    add("--preset", choices=["quick", "default", "paper"], default="default", help="a named set of hyperparameters")
    add("--config", type=_path, metavar="FILE", help="a TOML file that overrides any of the preset's values")
    add("--random-seed", type=_whole(0), default=0, metavar="N", help="seeds splits and training (default: 0)")

    add = parser.add_argument_group("how to run").add_argument
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto takes a GPU if one works")
    add("--nprocs", "--n_cpus", "--n-cpus", type=_whole(1), metavar="N", help="cores in all (default: those granted)")
    add("--omp-nthreads", type=_whole(1), metavar="N", help="most cores for one step")
    add("--mem", "--mem-mb", "--mem_mb", type=_gigabytes, metavar="SIZE", help="memory in all, in MB or as 8G")
    add("-w", "--work-dir", type=_path, metavar="DIR", help="for intermediate files (default: OUT/work)")
    add("--use-plugin", type=_path, metavar="FILE", help="YAML with a Nipype plugin and its plugin_args")
    add("--stop-on-first-crash", action="store_true", help="stop at the first failure")
    add("--write-graph", action="store_true", help="write each workflow's graph into OUT/logs")
    add("--notrack", action="store_true", help="accepted for compatibility; nothing is ever sent")
    add("-v", "--verbose", action="count", default=0, help="show Nipype's own log; twice for more")
    return parser


def parse_options(arguments: Sequence[str] | None = None) -> Namespace:
    """The options, with the default that depends on another one filled in."""
    parser = build_parser()
    options = parser.parse_args(arguments)
    if options.export and options.analysis_level != "group":
        parser.error("--export belongs to the group level")
    options.work_dir = options.work_dir or options.output_dir / "work"
    return options


def names_study(options: Namespace) -> bool:
    return ("study", None) in (options.output_spaces or ())


def _choices(options: Namespace) -> list[str]:
    """The words of those options that decide a session's results, and hold no path."""
    spaces = [f"{name}:res-{size}" if size else name for name, size in options.output_spaces or ()]
    words = ["--output-spaces", *spaces] if spaces else []
    for name, default in (("deformation", "refine"), ("segmenter", "auto"), ("preset", "default")):
        words += [f"--{name}", getattr(options, name)] if getattr(options, name) != default else []
    return words + (["--longitudinal"] if options.longitudinal else [])


def shareable_command(options: Namespace, subject: str) -> str:
    """The command that makes a subject's results, without the options that name files."""
    words = ["sparsebrain BIDS OUT participant --participant-label", subject, *_choices(options)]
    return " ".join(words + (["--models bundled"] if options.models == bundled.FOLDER else []))


def command_for(level: str, options: Namespace) -> str:
    """The command that runs another level on the same data, ready to paste."""
    words = ["sparsebrain", options.bids_dir, options.output_dir, level]
    words += _choices(options) if level == "participant" else []
    if options.models:
        words += ["--models", "bundled" if options.models == bundled.FOLDER else options.models]
    words += ["--bids-filter-file", options.bids_filter_file] if options.bids_filter_file else []
    words += ["--derivatives", *options.derivatives] if options.derivatives else []
    words += ["--skip-bids-validation"] if options.skip_bids_validation else []
    return shlex.join(map(str, words))
