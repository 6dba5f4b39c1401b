"""Drawing volumes side by side in three planes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..pipeline.volume import Volume, bounding_box

type Colour = tuple[int, int, int]

GREY = ((0, 0, 0), (255, 255, 255))
HEAT = ((0, 0, 0), (120, 20, 110), (235, 90, 30), (255, 250, 170))
DIVERGING = ((30, 80, 190), (245, 245, 245), (190, 30, 30))
RED, BLUE, YELLOW = (255, 70, 60), (60, 170, 255), (255, 215, 0)

_WIDTH, _TITLE_HEIGHT, _MARGIN_MM = 260, 26, 14


@dataclass(frozen=True)
class Panel:
    """One column: an image between two limits, under the outlines of some masks."""

    title: str
    data: np.ndarray
    limits: tuple[float, float]
    colours: Sequence[Colour] = GREY
    outlines: Sequence[tuple[np.ndarray, Colour]] = ()


def anatomical(
    title: str, data: np.ndarray, brain: np.ndarray, outlines: Sequence[tuple[np.ndarray, Colour]] = ()
) -> Panel:
    """An image in grey, windowed on the brain."""
    return Panel(title, data, (0, 1.1 * float(np.percentile(data[brain][::7], 99)) + 1e-12), GREY, outlines)


def _cut(data: np.ndarray, axis: int, index: int, size: tuple[int, int]) -> np.ndarray:
    plane = np.rot90(data[(slice(None),) * axis + (index,)]).astype(np.float32)
    return np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR))


def _tile(panel: Panel, box: tuple[slice, ...], axis: int, index: int, size: tuple[int, int]) -> np.ndarray:
    values = _cut(panel.data[box], axis, index, size)
    stops = np.linspace(*panel.limits, len(panel.colours))
    pixels = np.stack([np.interp(values, stops, channel) for channel in zip(*panel.colours, strict=True)], axis=2)
    for mask, colour in panel.outlines:
        inside = _cut(mask[box], axis, index, size) > 0.5
        pixels[(inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))] = colour
    return pixels.astype(np.uint8)


def draw(path: Path, panels: Sequence[Panel], brain: Volume) -> Path:
    """Axial, coronal and sagittal cuts through the ``brain`` mask, with the subject's left on the left."""
    box = bounding_box(brain.data, np.ceil(_MARGIN_MM / brain.spacing))
    shape = brain.data[box].shape
    rows = [np.zeros((_TITLE_HEIGHT, _WIDTH * len(panels), 3), np.uint8)]
    for axis, depth in ((2, 0.58), (1, 0.48), (0, 0.56))[: 1 if brain.is_slice else 3]:
        across, up = np.delete(brain.spacing * shape, axis)
        size = (_WIDTH, max(round(_WIDTH * up / across), 1))
        rows.append(np.hstack([_tile(panel, box, axis, int(depth * shape[axis]), size) for panel in panels]))
    picture = Image.fromarray(np.vstack(rows))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    for column, panel in enumerate(panels):
        pen.text(((column + 0.5) * _WIDTH, 5), panel.title, "white", font, "ma")
    pen.text((4, _TITLE_HEIGHT + len(rows[1]) / 2), "L", YELLOW, font)
    picture.save(path, quality=88, subsampling=0)
    return path
