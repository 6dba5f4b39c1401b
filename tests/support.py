"""Helpers that several test modules share."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from sparsebrain.pipeline.volume import Volume

SUBJECTS = {f"0{number}": ("T1w", "T2w") for number in range(1, 6)} | {"06": ("T2w",)}
QUICKLY = ("--segmenter", "builtin", "--output-spaces", "study")
"""Spares most runs the 1 mm template, and the anatomy model on every synthetic image."""

TINY = """
[synthesis]
filters = [16, 16]
strides = [1, 2]
steps = 300
batch_size = 8
crop = 16
learning_rate = 0.01
pretraining_rounds = 1

[registration]
iterations = [6, 8]
refine_iterations = 3
template_rounds = 1

[prediction]
stages = 2
coarse_stages = [1]
atoms = 32
samples = 2000
rounds = 1
cases = 5
fewest_subjects = 4
"""


def command(*arguments):
    return [str(Path(sys.executable).with_name("sparsebrain")), *map(str, arguments), "--device", "cpu"]


def sparsebrain(*arguments, code=0, **options):
    """Run the command line, check its exit code and that it shows no traceback, and give all that it said."""
    result = subprocess.run(command(*arguments), capture_output=True, text=True, timeout=500, **options)
    said = result.stdout + result.stderr
    assert result.returncode == code, said
    assert "Traceback" not in said
    return said


def validation_errors(folder, scratch):
    validator = Path(sys.executable).with_name("bids-validator-deno")
    environment = {"DENO_DIR": str(scratch), "DENO_NO_UPDATE_CHECK": "1", "PATH": str(validator.parent)}
    result = subprocess.run([validator, folder, "--json"], capture_output=True, text=True, env=environment)
    report = json.loads(result.stdout)
    assert report["summary"]["totalFiles"] > 10
    return [issue for issue in report["issues"]["issues"] if issue["severity"] == "error"]


def content(path):
    """A file's bytes, uncompressed: ISA-L now and then packs the same data differently."""
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def assert_gradient(function, point, gradient, rng, step=1e-6, tolerance=1e-4):
    """Compare with central differences along a few random directions."""
    for _ in range(3):
        direction = rng.standard_normal(point.shape)
        slope = (function(point + step * direction) - function(point - step * direction)) / (2 * step)
        np.testing.assert_allclose((gradient * direction).sum(), slope, rtol=tolerance, atol=1e-8)


def smooth_noise(shape, sigma, rng):
    noise = gaussian_filter(rng.standard_normal(shape), sigma, axes=(-3, -2, -1))
    return noise / noise.std()


def phantom(shape, rng, spacing=2.0, dtype=np.float32):
    """A textured ellipsoid with mean about 1, and zeros around it."""
    axes = [np.linspace(-1.3, 1.3, size) if size > 1 else np.zeros(1) for size in shape]
    inside = gaussian_filter((sum(axis**2 for axis in np.meshgrid(*axes, indexing="ij")) < 1).astype(float), 0.7)
    image = inside * (inside > 0.05) * (1 + 0.3 * np.tanh(2 * smooth_noise(shape, 1.5, rng)))
    return Volume(image.astype(dtype), np.diag([spacing] * 3 + [1]))
