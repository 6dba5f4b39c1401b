"""A study of single slices, small enough to be changed and run again many times within one test."""

import logging
import shutil
from contextlib import contextmanager

import numpy as np
from support import content, phantom, smooth_noise

from sparsebrain.bids_app import cli
from sparsebrain.interfaces.images import write
from sparsebrain.pipeline.lddmm import pull

SETTINGS = """
[synthesis]
filters = [8]
strides = [1]
steps = 100
learning_rate = 0.03
batch_size = 4
crop = 16
pretraining_rounds = 0

[registration]
iterations = [3, 3]
template_rounds = 1
"""
_ANATOMY = phantom((40, 44, 1), np.random.default_rng(0), 4.0)


def scan(contrast, seed):
    moves = 2 * smooth_noise((3, *_ANATOMY.shape), 5, np.random.default_rng(seed)).astype(np.float32)
    moves[2] = 0
    image = pull(_ANATOMY, _ANATOMY.holding(moves))
    return image.holding((image.data if contrast == "T1w" else 2 - image.data) * (image.data > 0.4))


@contextmanager
def _listening(lines):
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    cli.log.addHandler(handler)
    propagates = cli.log.propagate
    try:
        yield
    finally:
        cli.log.removeHandler(handler)
        cli.log.propagate = propagates


class SliceStudy:
    def __init__(self, folder):
        self.folder, self.root, self.out = folder, folder / "bids", folder / "out"
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / "dataset_description.json").write_text('{"Name": "Slices"}')
        (folder / "settings.toml").write_text(SETTINGS)

    def copy(self, folder):
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("work"), dirs_exist_ok=True)
        return SliceStudy(folder)

    def path(self, name, root=None):
        folders = [part for part in name.split("_") if part.startswith(("sub-", "ses-"))]
        return (root or self.root).joinpath(*folders, "anat", name)

    def put(self, name, seed):
        """Write the scan ``name``, such as sub-1_T1w, of the person ``seed``."""
        (path := self.path(f"{name}.nii.gz")).parent.mkdir(parents=True, exist_ok=True)
        return write(path, scan(name.rpartition("_")[2], seed))

    def run(self, level, *options, code=0, out=None):
        """Run a level in this process, and give its log."""
        common = ["--config", self.folder / "settings.toml", "--segmenter", "builtin", "--device", "cpu", "--nprocs", 1]
        with _listening(lines := []):
            found = cli.run([str(word) for word in (self.root, out or self.out, level, *common, *options)])
        assert found in np.atleast_1d(code), "\n".join(lines)
        return "\n".join(lines)

    def train(self, *options, code=0):
        return self.run("train", "--synthesize", "T1w:T2w", "T2w:T1w", "--register", "T1w", *options, code=code)

    def files(self, out=None):
        """All that a user would share, by name."""
        out = out or self.out
        paths = [*out.glob("sub-*/**/*"), *out.glob("tpl-*/**/*"), *out.glob("*.html"), *out.glob("*.tsv")]
        return {path.relative_to(out).as_posix(): content(path) for path in paths if path.is_file()}

    def table(self):
        return (self.out / "group_metrics.tsv").read_text()
