"""From a raw scan to a bias-corrected one with a brain mask, aligned to the session's other scans."""

from pathlib import Path
from typing import Any

import numpy as np
from nipype.interfaces.base import File, traits

from ..pipeline.alignment import coregister
from ..pipeline.anatomy.bias import bias_field, is_real
from ..pipeline.anatomy.masking import locate_brain
from ..pipeline.anatomy.morphology import around_brain
from ..pipeline.anatomy.outline import outline
from ..pipeline.anatomy.regions import BRAIN, OUTSIDE, region_map
from ..pipeline.contrasts import CONTRASTS
from ..pipeline.errors import require
from ..pipeline.rounding import to_three_digits
from ..pipeline.transforms import Transform
from ..pipeline.volume import Volume
from .anatomy import anatomy_model, read_outline, write_outline
from .base import Step, StepInputSpec, StepOutputSpec, matrix_trait, needed_file
from .images import Header, read, read_mask, write, write_matrix
from .n4 import slice_bias_field

_THINNEST_MM, _FEWEST_SLICES = 40, 8
_NEGLIGIBLE_BIAS = 0.02  # N4 finds this much in a slice that has none.
_LEAST_COVERAGE = 0.9
_FEWEST_SHADES = 200  # A mask of whole numbers with this many values is a smooth one, scaled to a byte.
_MOST_NEGATIVE = 0.3  # Interpolation leaves a few negative voxels, which become zero. This many are signal.
_NEAR_THE_LIMIT = 0.97


def _unwrapped(image: Volume, header: Header) -> Volume | None:
    """A signed integer image with its overflow undone; ``None`` unless it reaches both ends of its type's range."""
    kind = header.image.get_data_dtype()
    if kind.kind != "i":
        return None
    limit = float(header.image.dataobj.slope * 2 ** (8 * kind.itemsize - 1))  # type: ignore[attr-defined]
    if min(image.data.max(), -image.data.min()) < _NEAR_THE_LIMIT * limit:
        return None
    return image.holding(np.where(image.data < -limit / 8, image.data + 2 * limit, image.data))


class _ConformInputSpec(StepInputSpec):
    in_file = File(mandatory=True, desc="a raw scan")


class _ConformOutputSpec(StepOutputSpec):
    out_file = File(desc="the scan as float32 in mm, finite and not negative, with its qform and sform alike")


class Conform(Step):
    """Check that a scan is usable, and rewrite it on its own grid under a clean header."""

    input_spec, output_spec = _ConformInputSpec, _ConformOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        path, header = self.inputs.in_file, Header(self.inputs.in_file)
        image, warnings = header.read(), []
        if "_UNIT1." in Path(path).name and np.nanmin(image.data) < 0:  # BIDS keeps it between -0.5 and 0.5.
            image = image.holding(image.data - np.nanmin(image.data))
        if unwrapped := _unwrapped(image, header):
            image = unwrapped
            warnings.append("its brightest voxels had overflowed into negative numbers, and were restored")
        data = np.nan_to_num(image.data, nan=0, posinf=0, neginf=0).clip(0)
        require(data.any() and data.max() > data[data > 0].min(), f"{path}: the image is constant")
        middle = image.data[*(slice(size // 3, size - size // 3) for size in image.shape)]
        mostly_positive = (middle < 0).mean() < _MOST_NEGATIVE
        require(mostly_positive, f"{path}: much of the brain is negative, as after z-scoring; give the original scan")
        for size, spacing in list(zip(image.shape, image.spacing, strict=True))[: 2 if image.is_slice else 3]:
            require(
                size >= _FEWEST_SLICES and size * spacing >= _THINNEST_MM,
                f"{path}: a slab of {size} slices and {size * spacing:.3g} mm is too thin to hold a brain",
            )
        if not header.forms:
            warnings.append("its header gives no orientation, so left and right are unknown")
        elif len({np.linalg.det(form) > 0 for form in header.forms}) > 1:
            warnings.append("its qform and sform disagree on left and right; the sform was used")
        return {"out_file": write(folder / "conformed.nii", image.holding(data), path), "warnings": warnings}


class _LocateBrainInputSpec(StepInputSpec):
    in_file = needed_file("a conformed scan")
    contrast = traits.Enum(*CONTRASTS, mandatory=True, desc="what the scan is said to be")
    mask_file = File(desc="the user's own brain mask, on any grid")
    mask_reference = File(exists=True, desc="the image that the mask was drawn on, if the head has moved since")


class _LocateBrainOutputSpec(StepOutputSpec):
    region_file = File(desc="1 in the head and 2 in the brain")
    pose = matrix_trait("from the atlas's RAS mm to the scan's")
    stripped = traits.Bool(desc="whether the scan came without skull")
    outline_file = File(desc="the anatomy model's structures, for later steps; a single slice has none")
    brain_file = File(desc="the brain alone, as this scan shows it")
    is_misnamed = traits.Bool(desc="whether the scan looks like another contrast")


class LocateBrain(Step):
    """Find the head and the brain, and check that the scan looks like its contrast."""

    input_spec, output_spec = _LocateBrainInputSpec, _LocateBrainOutputSpec

    def _read_mask(self) -> Volume:
        mask = read(self.inputs.mask_file)
        mask = mask.holding(np.nan_to_num(mask.data))
        is_labels = (mask.data == mask.data.round()).all() and len(np.unique(mask.data)) < _FEWEST_SHADES
        level = 1 if is_labels else mask.data.max()
        mask = mask.holding((mask.data > level / 2).astype(np.float32))
        require(mask.data.any(), f"{self.inputs.mask_file}: the mask is empty")
        return mask

    def _placed(self, mask: Volume, image: Volume, brain: np.ndarray | None = None) -> np.ndarray:
        """By the headers, unless the scan's own ``brain`` is known and the mask has a reference to align to it."""
        motion = np.eye(4)
        if self.inputs.mask_reference and brain is not None:
            reference = read(self.inputs.mask_reference)
            motion = coregister(image, brain, reference, mask.onto(reference).data > 0.5)
        given = mask.onto(image, motion).data > 0.5
        require(image.data[given].any(), f"{self.inputs.mask_file}: the mask misses the scan")
        return given

    def _compute(self, folder: Path) -> dict[str, Any]:
        image, contrast = read(self.inputs.in_file), self.inputs.contrast
        mask = self._read_mask() if self.inputs.mask_file else None
        hint = image.holding(self._placed(mask, image)) if mask and not self.inputs.mask_reference else None
        found = locate_brain(anatomy_model().networks, image, hint)
        region = found.region
        if mask:
            region = region_map(region > OUTSIDE, hint.data if hint else self._placed(mask, image, region == BRAIN))
        outputs: dict[str, Any] = {
            "region_file": write(folder / "region.nii", image.holding(region), self.inputs.in_file),
            "brain_file": write(folder / "brain.nii", image.holding(region == BRAIN), self.inputs.in_file),
            "pose": found.pose.tolist(),
            "stripped": found.stripped,
            "is_misnamed": False,
        }
        if found.outline:
            outputs["outline_file"] = write_outline(folder / "outline.npz", found.outline)
            if found.outline.contrast != contrast:
                warning = f"it does not look like {contrast}, but like {found.outline.contrast}"
                outputs |= {"is_misnamed": True, "warnings": [warning]}
        return outputs


class _CorrectBiasInputSpec(StepInputSpec):
    in_file = needed_file("a conformed scan")
    region_file = needed_file("from LocateBrain")
    outline_file = File(exists=True, desc="from LocateBrain; without it, the anatomy model runs again")


class _CorrectBiasOutputSpec(StepOutputSpec):
    out_file = File(desc="the corrected scan, in its own units")


class CorrectBias(Step):
    """Divide out the bias field, and leave a scan that has none as it is."""

    input_spec, output_spec = _CorrectBiasInputSpec, _CorrectBiasOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, image = self.inputs, read(self.inputs.in_file)
        if image.is_slice:
            brain = read(inputs.region_file).data == BRAIN
            field = slice_bias_field(image, brain)
            is_biased = field[brain].std() > _NEGLIGIBLE_BIAS
        else:
            path = inputs.outline_file
            found = read_outline(path) if path else outline(anatomy_model().networks, image)
            field = bias_field(image, found)
            is_biased = is_real(field, image, found)
        if is_biased:
            image = image.holding(to_three_digits(image.data * np.exp(-field)))
        return {"out_file": write(folder / "corrected.nii", image, inputs.in_file)}


class _ExtractBrainInputSpec(StepInputSpec):
    in_file = needed_file("a corrected scan")
    region_file = needed_file("from LocateBrain")
    stripped = traits.Bool(False, usedefault=True, desc="from LocateBrain")
    session_mask = File(exists=True, desc="the mask of the session's reference scan, if that is another one")
    matrix = matrix_trait("from Coregister: from the reference's RAS mm to this scan's")


class _ExtractBrainOutputSpec(StepOutputSpec):
    mask_file = File(desc="the brain mask")
    region_file = File(desc="1 in the head and 2 in the brain")


class ExtractBrain(Step):
    """Give a scan its session's brain mask. Beyond the reference's field of view, it keeps its own."""

    input_spec, output_spec = _ExtractBrainInputSpec, _ExtractBrainOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        inputs, like = self.inputs, self.inputs.in_file
        image, region = read(inputs.in_file), read(inputs.region_file)
        brain, head = region.data == BRAIN, region.data > OUTSIDE
        if inputs.session_mask:
            mask, motion = read(inputs.session_mask), np.linalg.inv(inputs.matrix or np.eye(4))
            shared, in_view = Transform("reference", "scan", (motion,)).resample(mask, image)
            brain = np.where(in_view, shared.data > 0.5, brain) & (brain if inputs.stripped else True)
            require(brain.any(), "it has no brain in common with the session's other scans")
        head |= around_brain(image, brain)
        return {
            "mask_file": write(folder / "mask.nii", region.holding(brain), like),
            "region_file": write(folder / "region.nii", region.holding(region_map(head, brain)), like),
        }


class _CoregisterInputSpec(StepInputSpec):
    moving_file = needed_file("a corrected scan")
    moving_mask = needed_file("its brain mask")
    fixed_file = needed_file("another contrast of the same session")
    fixed_mask = needed_file("its brain mask")


class _CoregisterOutputSpec(StepOutputSpec):
    out_file = File(desc="the moving scan on the fixed one's grid")
    coverage_file = File(desc="where on that grid the moving scan has data")
    transform_file = File(desc="the rigid ITK transform that resamples it there")
    matrix = matrix_trait("the same map, from the fixed scan's RAS mm to the moving one's")


class Coregister(Step):
    """Align two contrasts of one session rigidly, by mutual information."""

    input_spec, output_spec = _CoregisterInputSpec, _CoregisterOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        like = self.inputs.fixed_file
        fixed = read(self.inputs.fixed_file)
        moving = read(self.inputs.moving_file)
        require(fixed.is_slice == moving.is_slice, "a single slice cannot be aligned with a volume")
        brain = read_mask(self.inputs.fixed_mask)
        matrix = coregister(fixed, brain, moving, read_mask(self.inputs.moving_mask))
        aligned, covered = Transform("moving", "fixed", (matrix,)).resample(moving, fixed)
        share = covered[brain].mean()
        return {
            "out_file": write(folder / "aligned.nii", aligned, like),
            "coverage_file": write(folder / "coverage.nii", fixed.holding(covered), like),
            "transform_file": write_matrix(folder / "rigid.txt", matrix),
            "matrix": matrix.tolist(),
            "warnings": [f"it covers only {share:.0%} of the other scan's brain"] if share < _LEAST_COVERAGE else [],
        }
