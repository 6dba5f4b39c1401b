"""Drawing volumes side by side in three planes, and as mosaics to flicker between."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..pipeline.volume import Volume, bounding_box

type Colour = tuple[int, int, int]
type Place = tuple[float, float]

GREY = ((0, 0, 0), (255, 255, 255))
HEAT = ((0, 0, 0), (120, 20, 110), (235, 90, 30), (255, 250, 170))
DIVERGING = ((30, 80, 190), (245, 245, 245), (190, 30, 30))
RED, BLUE, YELLOW = (255, 70, 60), (60, 170, 255), (255, 215, 0)

_WIDTH, _TITLE_HEIGHT, _MARGIN_MM = 260, 26, 14
_SMALL = 190
_MOSAIC = (  # Each row's cuts, as an axis and a depth along it.
    tuple((2, depth) for depth in (0.22, 0.34, 0.46, 0.56, 0.67, 0.79)),
    ((1, 0.27), (1, 0.5), (1, 0.7), (0, 0.3), (0, 0.48), (0, 0.68)),
)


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
    titles = [(panel.title, ((column + 0.5) * _WIDTH, 5)) for column, panel in enumerate(panels)]
    return _save(path, np.vstack(rows), titles, [(4, _TITLE_HEIGHT + len(rows[1]) / 2)])


def _save(path: Path, pixels: np.ndarray, titles: Sequence[tuple[str, Place]], lefts: list[Place]) -> Path:
    picture = Image.fromarray(pixels)
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    for title, place in titles:
        pen.text(place, title, "white", font, "ma")
    for place in lefts:
        pen.text(place, "L", YELLOW, font)
    picture.save(path, quality=88, subsampling=0)
    return path


def _mosaic(panel: Panel, brain: Volume) -> np.ndarray:
    box = bounding_box(brain.data, np.ceil(_MARGIN_MM / 2 / brain.spacing))
    shape, rows = brain.data[box].shape, []
    extent = brain.spacing * shape
    scale = _SMALL / extent[:2].mean() * (2 if brain.is_slice else 1)
    for cuts in [_MOSAIC[0][:1]] if brain.is_slice else _MOSAIC:
        sizes = [np.ceil(np.delete(extent, axis) * scale).astype(int).tolist() for axis, _ in cuts]
        tiles = [_tile(panel, box, a, int(d * shape[a]), tuple(size)) for (a, d), size in zip(cuts, sizes, strict=True)]
        rows.append(np.hstack(tiles))
    width = max(row.shape[1] for row in rows)
    rows = [
        np.pad(row, [(0, 0), ((width - row.shape[1]) // 2, (width - row.shape[1] + 1) // 2), (0, 0)]) for row in rows
    ]
    return np.pad(np.vstack(rows), [(_TITLE_HEIGHT, 0), (0, 0), (0, 0)])


def draw_flicker(path: Path, first: Panel, second: Panel, brain: Volume) -> Path:
    """Two mosaics of the same cuts, side by side. A report shows them in turn, in one place."""
    frames = [_mosaic(panel, brain) for panel in (first, second)]
    width = frames[0].shape[1]
    titles = [(first.title, (width / 2, 5.0)), (second.title, (1.5 * width, 5.0))]
    return _save(path, np.hstack(frames), titles, [(4, 5), (width + 4, 5)])
