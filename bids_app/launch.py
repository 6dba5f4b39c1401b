"""What `train` and `participant` both do before and after their own work."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..interfaces.devices import find_gpus
from ..interfaces.fast import why_unusable
from ..interfaces.study import Context
from ..pipeline.errors import require
from .config import Settings
from .dataset import describe_dataset, record_run
from .ownership import claim_output
from .runner import LOCAL_PLUGINS, Runner, read_plugin

log = logging.getLogger("sparsebrain")


def choose_device(wanted: str, is_local: bool = True) -> tuple[str, str]:
    """The steps' ``device``, and words for the log. With ``auto``, each step chooses as it starts."""
    if wanted == "cpu":
        return "cpu", "the CPU (as asked)"
    if not is_local:
        return wanted, "each node's GPU" + (", where it has one and the work is large" if wanted == "auto" else "")
    if obstacle := find_gpus().obstacle:
        require(wanted == "auto", f"--device cuda: {obstacle}")
        return "cpu", f"the CPU ({obstacle})"
    return wanted, "the GPU (a test kernel ran on it)" + (", and small images on the CPU" if wanted == "auto" else "")


def _choose_segmenters(options: Namespace, with_priors: bool) -> tuple[str, str]:
    """The one that makes the tissue maps, and the one by which synthetic and real images are compared."""
    asked = options.segmenter
    require(asked != "anatomy" or not with_priors, "segmentation.priors is for --segmenter fsl or builtin")
    if asked in ("anatomy", "builtin"):
        return asked, asked
    reason = why_unusable(with_priors)
    require(not reason or asked == "auto", f"--segmenter fsl: {reason}")
    if reason and options.analysis_level == "participant":
        log.info("FSL FAST is not used, since %s", reason)
    if with_priors or asked == "fsl":  # The anatomy model takes no priors.
        return ("builtin", "builtin") if reason else ("fsl", "fsl")
    return "anatomy", "anatomy" if reason else "fsl"


def choose_context(options: Namespace, settings: Settings) -> Context:
    is_local = not options.use_plugin or read_plugin(options.use_plugin)[0] in LOCAL_PLUGINS
    device, place = choose_device(options.device, is_local)
    log.info("Computing on %s", place)
    segmenter, judge = _choose_segmenters(options, settings.segmentation.priors)
    steps = settings.segmentation, settings.registration
    return Context(options.output_dir, device, 1, options.random_seed, segmenter, judge, *steps)


@contextmanager
def launched(options: Namespace, settings: Settings, context: Context) -> Iterator[Runner]:
    """Set up the output folder, and copy the log into it."""
    with Runner(options) as runner:
        claim_output(options)
        describe_dataset(options)
        path = record_run(options, settings, device=context.device, segmenter=context.segmenter, judge=context.judge)
        with closing(logging.FileHandler(path, encoding="utf-8")) as handler:
            log.addHandler(handler)
            try:
                yield runner
            finally:
                log.removeHandler(handler)
