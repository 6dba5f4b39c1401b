"""What `train` and `participant` both do before and after their own work."""

import logging
import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager

from ..interfaces.study import Context
from ..pipeline.errors import require
from .config import Settings
from .dataset import describe_dataset, record_run
from .machine import choose_device
from .ownership import claim_output
from .runner import Runner, read_plugin

log = logging.getLogger("sparsebrain")


def choose_context(options: Namespace, settings: Settings) -> Context:
    if options.use_plugin and options.dry_run:  # It starts no `Runner`, and must refuse a bad file too.
        read_plugin(options.use_plugin)
    device, reason = choose_device(options.device)
    log.info("Computing on %s (%s)", "the GPU" if device == "cuda" else "the CPU", reason)
    has_fast = shutil.which("fast") is not None
    require(has_fast or options.segmenter != "fsl", "--segmenter fsl: FSL's `fast` is not on the PATH")
    segmenter = "fsl" if has_fast and options.segmenter != "builtin" else "builtin"
    return Context(options.output_dir, device, 1, options.random_seed, segmenter, settings.segmentation)


@contextmanager
def launched(options: Namespace, settings: Settings, context: Context) -> Iterator[Runner]:
    """Set up the output folder, and copy the log into it."""
    with Runner(options) as runner:
        claim_output(options)
        describe_dataset(options)
        path = record_run(options, settings, device=context.device, segmenter=context.segmenter)
        with closing(logging.FileHandler(path, encoding="utf-8")) as handler:
            log.addHandler(handler)
            try:
                yield runner
            finally:
                log.removeHandler(handler)
