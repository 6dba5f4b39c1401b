"""The group report's figures, each as a data URI so that the report is one file."""

import base64
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...interfaces.models import SynthesisModel, TemplateModel
from ...pipeline.lddmm.template import brain_of
from ...pipeline.transcscn.training import chosen_row

_SPLIT_COLOURS = {"training": "#a0a7b0", "validation": "#e69f00", "test": "#0b63b6"}
_TILES = 32


def _panels(count: int, height: float = 3.0) -> tuple[Figure, np.ndarray]:
    figure = Figure((min(3.7 * count, 11), height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def _embedded(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(buffer := BytesIO(), format="png", dpi=100)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _show_tiles(axes: Axes, tiles: np.ndarray, title: str) -> None:
    """Small signed images (count, x, y), eight to a row."""
    tiles = tiles[:_TILES] / (abs(tiles[:_TILES]).max((1, 2), keepdims=True) + 1e-12)
    tiles = np.pad(tiles, [(0, -len(tiles) % 8), (0, 1), (0, 1)], constant_values=np.nan)
    rows = [np.hstack(list(tiles[first : first + 8])) for first in range(0, len(tiles), 8)]
    axes.imshow(np.vstack(rows), "RdBu_r", vmin=-1, vmax=1)
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def synthesis_model(model: SynthesisModel) -> str:
    """The training curves, and the first layer's filters on the middle slice of the first contrast."""
    figure, (curves, *filters) = _panels(3)
    steps, loss, validation = model.arrays["curve"].T
    curves.plot(steps, loss, ".-", color=_SPLIT_COLOURS["training"], label="training loss")
    if np.isfinite(validation).any():
        curves.plot(steps, validation, ".-", color=_SPLIT_COLOURS["validation"], label="validation error")
        row = chosen_row(model.arrays["curve"])
        curves.plot(steps[row], validation[row], "ko", fillstyle="none", label="chosen")
    curves.set(xlabel="step", ylim=(0, None))
    curves.legend(frameon=False)
    middle = model.settings("synthesis").context_slices
    for axes, domain, count in zip(filters, ("source", "target"), (len(model.sources), 1), strict=True):
        bank = model.arrays[f"network/{domain}.0.filters"][:, :, middle * count]
        _show_tiles(axes, bank.transpose(2, 0, 1), f"{domain} filters, first layer")
    return _embedded(figure)


def template(model: TemplateModel) -> str:
    image = model.template
    centre = np.argwhere(brain_of(image)).mean(0).astype(int)
    planes = (2,) if image.is_slice else (2, 1, 0)
    figure, panels = _panels(len(planes), 3.4)
    for axes, axis in zip(panels, planes, strict=True):
        index = min(centre[axis] + round(8 / image.spacing[axis]), image.shape[axis] - 1)
        axes.imshow(np.rot90(image.data.take(index, axis)), "gray", interpolation="bilinear")
        axes.set_axis_off()
    figure.set_facecolor("black")
    return _embedded(figure)


def atoms(model: TemplateModel) -> str:
    """The first stage's atoms: their first channel, and in 3D their middle plane."""
    settings = model.settings("prediction")
    figure, panels = _panels(2, 2.2)
    shape = (settings.patch_2d, settings.patch_2d, 1) if model.template.is_slice else (settings.patch_3d,) * 3
    for axes, name in zip(panels, ("appearance", "momentum"), strict=True):
        bank = model.arrays[f"stage/0/{name}"]
        _show_tiles(axes, bank.reshape(len(bank), -1, *shape)[:, 0, :, :, shape[2] // 2], f"{name} atoms, first stage")
    return _embedded(figure)
