"""Applying a trained network to a whole volume."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .. import separable
from ..anatomy.regions import OUTSIDE
from ..backend import Array, device_module, to_numpy
from ..volume import Volume, bounding_box
from .autodiff import Node
from .network import USUAL_ERROR, Network, Weights
from .settings import SynthesisSettings
from .slicing import brain_centre, from_stack, neighbours, network_input, region_box, slice_stack, to_stack

_MARGIN = 4


def _outputs(network: Network, images: Array, with_doubt: bool) -> np.ndarray:
    """(outputs, count, x, y, channels): the image, and then its doubt."""
    codes = network.target_codes(network.project(network.encode(Node(images), "source")))
    nodes = [network.expand(codes, "target", 0), *([network.doubt(codes)] if with_doubt else [])]
    return np.stack([to_numpy(node.value) for node in nodes])


def apply_network(
    weights: Weights, sources: Volume, settings: SynthesisSettings, device: str = "cpu", with_errors: bool = False
) -> np.ndarray:
    """Targets (channels, x, y, z) for the result of `slice_stack`; ``with_errors``, their expected errors follow.

    Each pass predicts a slab of slices. Overlapping slabs are averaged, which leaves no stripes, and
    so are the image's result and its mirror image's. Empty background is skipped.
    """
    xp, stack = device_module(device), to_stack(sources.data)
    network = Network({name: xp.asarray(array) for name, array in weights.items()}, settings.strides)
    contrasts = weights["target.0.filters"].shape[2] // (settings.depth * settings.strides[0] ** 2)
    total = np.zeros((1 + with_errors, *stack.shape[:3], contrasts), np.float32)
    counts = np.zeros(len(stack), np.float32)
    shares = 1 + settings.context_slices - abs(np.arange(settings.depth) - settings.context_slices)
    filled = sources.data[-1] > OUTSIDE
    stride = settings.total_stride
    centre = brain_centre(stack)
    slabs = np.array([neighbours(z, len(stack), sources.spacing[2], settings) for z in range(len(stack))])
    for slab in slabs[filled.any((0, 1))[slabs].any(1)]:
        x, y = bounding_box(filled[:, :, slab].any(2), _MARGIN)
        corner = np.array([x.start, y.start, slab[settings.context_slices]]) - centre
        part = stack[None, slab, x, y]
        images = network_input(part[..., :-1], part[..., -1], corner[None], sources.spacing[None])
        height, width = images.shape[1:3]
        padded = xp.pad(xp.asarray(images), [(0, 0), (0, -height % stride), (0, -width % stride), (0, 0)])
        made = _outputs(network, xp.concatenate([padded, padded[:, ::-1]]), with_errors)
        made = (made[:, 0] + made[:, 1, ::-1])[:, :height, :width].reshape(len(made), height, width, -1, contrasts)
        for position, (z, share) in enumerate(zip(slab, shares.tolist(), strict=True)):
            total[:, z, x, y] += share * made[..., position, :]
            counts[z] += 2 * share
    image, *doubt = total / counts.clip(1)[:, None, None, None]
    return from_stack(np.concatenate([image.clip(0), *(USUAL_ERROR * np.exp(d.clip(None, 5)) for d in doubt)], axis=3))


def on_own_grid(
    sources: Sequence[Volume], region: np.ndarray, pixel_mm: float, make: Callable[[Volume], np.ndarray]
) -> Volume:
    """The channels that ``make`` gives for the sources' `slice_stack`, back on their grid, and zero in the air."""
    box = region_box(region)
    channels = make(slice_stack(sources, sources[0].holding(region), pixel_mm))
    made = np.zeros((len(channels), *region.shape), np.float32)
    made[:, *box] = separable.resize(channels, region[box].shape)
    return sources[0].holding(made.clip(0) * (region > OUTSIDE))


def synthesize(
    weights: Weights,
    sources: Sequence[Volume],
    region: np.ndarray,
    pixel_mm: float,
    settings: SynthesisSettings,
    device: str = "cpu",
) -> Volume:
    """Apply a trained network to one session.

    Parameters
    ----------
    weights : dict of numpy.ndarray
        From `train`.
    sources : sequence of Volume
        On one grid, in the order of training, each with a mean of 1 in the brain.
    region : numpy.ndarray
        On the images' grid: 0 in the air, 1 in the head, and 2 in the brain. For a stripped scan, twice its mask.
    pixel_mm : float
        The in-plane resolution of the model.
    settings : SynthesisSettings
        Those of training.
    device : {"cpu", "cuda"}
        Where the network runs. All arguments lie on the host.

    Returns
    -------
    Volume
        The target on the sources' grid, with a mean of about 1 in the brain, and zero in the air.
    """
    made = on_own_grid(sources, region, pixel_mm, partial(apply_network, weights, settings=settings, device=device))
    return made.holding(made.data[0])
