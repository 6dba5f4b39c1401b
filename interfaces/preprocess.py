"""From a raw scan to a bias-corrected one with a brain mask, aligned to the session's other scans."""

from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from nipype.interfaces.base import File, traits

from ..pipeline.alignment import coregister
from ..pipeline.anatomy.masking import locate_brain
from ..pipeline.anatomy.morphology import around_brain
from ..pipeline.anatomy.regions import BRAIN, OUTSIDE, region_map
from ..pipeline.contrasts import CONTRASTS, DARK_TO_BRIGHT
from ..pipeline.errors import require
from ..pipeline.transforms import Transform
from ..pipeline.volume import Volume, bounding_box
from . import icbm
from .base import Step, StepInputSpec, StepOutputSpec, matrix_trait, needed_file
from .images import Header, read, read_mask, write, write_matrix

_THINNEST_MM, _FEWEST_SLICES = 40, 8
_BIAS_SPACING_MM = 5.0
_NEGLIGIBLE_BIAS = 0.02
_LEAST_COVERAGE = 0.9
_FEWEST_SHADES = 200  # A mask of whole numbers with this many values is a smooth one, scaled to a byte.
_MOST_NEGATIVE = 0.3  # Interpolation leaves a few negative voxels, which become zero. This many are signal.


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
    is_final = traits.Bool(desc="whether the brain needs no outlining")


class LocateBrain(Step):
    """Find the head, and roughly the brain; and check that the scan looks like its contrast."""

    input_spec, output_spec = _LocateBrainInputSpec, _LocateBrainOutputSpec

    def _given_mask(self, image: Volume) -> np.ndarray:
        mask, motion = read(self.inputs.mask_file), np.eye(4)
        mask = mask.holding(np.nan_to_num(mask.data))
        is_labels = (mask.data == mask.data.round()).all() and len(np.unique(mask.data)) < _FEWEST_SHADES
        level = 1 if is_labels else mask.data.max()
        mask = mask.holding((mask.data > level / 2).astype(np.float32))
        require(mask.data.any(), f"{self.inputs.mask_file}: the mask is empty")
        if self.inputs.mask_reference:
            reference = read(self.inputs.mask_reference)
            rough = locate_brain(image, icbm.atlas()).region == BRAIN
            motion = coregister(image, rough, reference, mask.onto(reference).data > 0.5)
        given = mask.onto(image, motion).data > 0.5
        require(image.data[given].any(), f"{self.inputs.mask_file}: the mask misses the scan")
        return given

    def _compute(self, folder: Path) -> dict[str, Any]:
        image, contrast = read(self.inputs.in_file), self.inputs.contrast
        given = self._given_mask(image) if self.inputs.mask_file else None
        found, warnings = locate_brain(image, icbm.atlas(), given), []
        bright_fluid = DARK_TO_BRIGHT[contrast][-1] == "CSF"
        if contrast != "PDw" and (found.fluid_over_white < 0.9 if bright_fluid else found.fluid_over_white > 1.1):
            warnings.append(f"it does not look like {contrast}: its fluid is {'dark' if bright_fluid else 'bright'}")
        return {
            "region_file": write(folder / "region.nii", image.holding(found.region), self.inputs.in_file),
            "pose": found.pose.tolist(),
            "stripped": found.stripped,
            "is_final": found.is_final,
            "warnings": warnings,
        }


class _CorrectBiasInputSpec(StepInputSpec):
    in_file = needed_file("a conformed scan")
    region_file = needed_file("from LocateBrain")


class _CorrectBiasOutputSpec(StepOutputSpec):
    out_file = File(desc="the corrected scan, in its own units")


def log_bias_field(image: Volume, brain: np.ndarray) -> np.ndarray:
    """N4 (Tustison et al. 2010) on a coarse copy of the brain's box. Beyond the box the field stays level."""
    both = image.holding(np.stack([image.data * brain / image.data[brain].mean(), brain], dtype=np.float32))
    coarse = both.cropped(bounding_box(brain, 1)).coarsened(2.0 if image.is_slice else _BIAS_SPACING_MM)
    values = coarse.data[0] / coarse.data[1].clip(0.5)
    inside = (coarse.data[1] > 0.9) & (values > 0.05)
    require(inside.sum() >= 100, "the brain is too small to estimate a bias field")
    arrays = (np.where(inside, values, 1), inside.astype(np.uint8))
    scan, mask = (sitk.GetImageFromArray(np.squeeze(array)) for array in arrays)
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)  # N4's sums, and so its result, vary with threads.
    n4.SetNumberOfThreads(1)
    n4.SetMaximumNumberOfIterations([25, 25])
    n4.Execute(scan, mask)
    field = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(scan)).reshape(inside.shape)
    field = (field - field[inside].mean()).clip(-1, 1)
    return coarse.holding(field).onto(image, extend=True).data


class CorrectBias(Step):
    """Divide out the bias field, unless it is within what N4 finds in a scan that has none."""

    input_spec, output_spec = _CorrectBiasInputSpec, _CorrectBiasOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        image = read(self.inputs.in_file)
        brain = read(self.inputs.region_file).data == BRAIN
        field = log_bias_field(image, brain)
        if field[brain].std() > _NEGLIGIBLE_BIAS:
            image = image.holding(image.data * np.exp(-field))
        return {"out_file": write(folder / "corrected.nii", image, self.inputs.in_file)}


class _ExtractBrainInputSpec(_CorrectBiasInputSpec):
    pose = matrix_trait("from LocateBrain", mandatory=True)
    is_final = traits.Bool(False, usedefault=True, desc="from LocateBrain")


class _ExtractBrainOutputSpec(StepOutputSpec):
    mask_file = File(desc="the brain mask")
    region_file = File(desc="1 in the head and 2 in the brain")


class ExtractBrain(Step):
    """Outline the brain in a bias-corrected scan."""

    input_spec, output_spec = _ExtractBrainInputSpec, _ExtractBrainOutputSpec

    def _compute(self, folder: Path) -> dict[str, Any]:
        like = self.inputs.in_file
        image = read(self.inputs.in_file)
        region = read(self.inputs.region_file)
        brain, head = region.data == BRAIN, region.data > OUTSIDE
        if not self.inputs.is_final:
            brain = icbm.atlas().outline(image, head, np.array(self.inputs.pose))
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
