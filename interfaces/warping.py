"""What follows from a map to a template: its files, and a session's tissues in the template's space."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, InputMultiObject, traits

from ..pipeline.anatomy.volumes import voxel_ml
from ..pipeline.contrasts import TISSUES
from ..pipeline.lddmm.mapping import Mapped
from ..pipeline.lddmm.maps import forward_field, inverse_field, pull, round_trip
from ..pipeline.lddmm.template import brain_of
from ..pipeline.rounding import rounded_field, to_three_digits
from ..pipeline.transforms import Transform
from ..pipeline.volume import Volume
from .base import Step, StepInputSpec, StepOutputSpec, matrix_trait, needed_file
from .images import read, read_field, write, write_field, write_fractions
from .models import TemplateModel

_MOST_RESTORED = 0.015


class MapOutputSpec(StepOutputSpec):
    to_template = File(desc="the ITK field that resamples the scan into template space")
    to_subject = File(desc="the ITK field that resamples the template onto the scan's grid")
    warped_file = File(desc="the scan in template space")
    jacobian_file = File(desc="the determinant, without the affine part")
    total_jacobian_file = File(desc="the determinant, with it")
    valid_file = File(desc="where in template space the map rests on data")
    deformation_file = File(desc="the field without its affine part")
    affine = matrix_trait("from the template's RAS mm to the scan's, applied after the deformation")
    measures = traits.Dict(desc="for ScoreRegistration")


def write_map(folder: Path, model: TemplateModel, mapped: Mapped, affine: np.ndarray, path: str) -> dict[str, Any]:
    """The files of a `MapOutputSpec` for the scan at ``path``, on the template's whole grid."""
    scan, field = read(path), model.whole(mapped.field, "edge")
    forward, inverse = (
        rounded_field(forward_field(field, affine)),
        rounded_field(inverse_field(mapped.field, affine, scan)),
    )
    warped, in_view = Transform("scan", model.space.name, (forward,)).resample(scan, forward)
    valid = model.whole(mapped.field.holding(mapped.valid), "edge").data & in_view
    scale = float(abs(np.linalg.det(affine)))
    jacobian = model.whole(mapped.jacobian, "edge").data
    images = {"warped": warped.data, "jacobian": jacobian, "total_jacobian": jacobian * scale}
    files = {
        f"{n}_file": write(folder / f"{n}.nii", field.holding(to_three_digits(data))) for n, data in images.items()
    }
    inside = model.whole(model.template.holding(brain_of(model.template))).data & valid
    solid = model.tissues[0] + model.tissues[1]
    measures = {
        "inverse_error": round_trip(forward, inverse, inside),
        "mapped_brain_ml": float((solid * mapped.jacobian.data).sum(dtype=float)) * scale * voxel_ml(field),
    }
    return files | {
        "to_template": write_field(folder / "to_template.nii", forward),
        "to_subject": write_field(folder / "to_subject.nii", inverse, path),
        "valid_file": write(folder / "valid.nii", field.holding(valid)),
        "measures": mapped.scores | measures,
    }


def in_plane(volume: Volume) -> Volume:
    """A 2D field says nothing of height, so a single slice is laid in the template's plane."""
    if not volume.is_slice:
        return volume
    return Volume(volume.data, volume.affine * [[1], [1], [0], [1]] + np.diag([0, 0, 1, 0]))


def _size(fractions: Volume) -> float:
    return float(fractions.data.sum(dtype=float) * fractions.spacing[: 2 if fractions.is_slice else 3].prod())


def _modulated(fractions: Volume, determinant: np.ndarray, native: Volume) -> Volume:
    """Differences blur the determinant's peaks, which loses about 0.5% of thin fluid. One factor gives that back."""
    product = fractions.holding(fractions.data * determinant)
    factor = _size(native) / max(_size(product), 1e-9)
    return product.holding(product.data * float(np.clip(factor, 1 - _MOST_RESTORED, 1 + _MOST_RESTORED)))


class _WarpTissuesInputSpec(StepInputSpec):
    tissue_files = InputMultiObject(File(exists=True), desc="GM, WM and CSF, on the registered scan's grid")
    to_template = needed_file("from Register")
    total_jacobian_file = needed_file("from Register")


class _WarpTissuesOutputSpec(StepOutputSpec):
    GM = File(desc="grey matter's fraction in template space")
    WM = File(desc="white matter's")
    CSF = File(desc="cerebrospinal fluid's")
    GM_modulated = File(desc="grey matter's fraction times the total determinant, which keeps its volume")
    WM_modulated = File(desc="white matter's")
    CSF_modulated = File(desc="cerebrospinal fluid's")


class WarpTissues(Step):
    """Carry tissue maps into template space, plain and modulated."""

    input_spec, output_spec = _WarpTissuesInputSpec, _WarpTissuesOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        if not self.inputs.tissue_files:
            return {}
        maps = [read(path) for path in self.inputs.tissue_files]
        native = in_plane(maps[0].holding(np.stack([tissue.data for tissue in maps])))
        warped = pull(native, read_field(self.inputs.to_template))
        determinant, outputs = read(self.inputs.total_jacobian_file).data, {}
        for index, tissue in enumerate(TISSUES):
            fractions = warped.holding(warped.data[index])
            modulated = _modulated(fractions, determinant, maps[index])
            outputs[tissue] = write_fractions(folder / f"{tissue}.nii", fractions)
            outputs[f"{tissue}_modulated"] = write_fractions(folder / f"{tissue}_modulated.nii", modulated)
        return outputs
