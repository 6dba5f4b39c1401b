"""The bias field of a single slice, which the anatomy model cannot read."""

import numpy as np

from ..pipeline.errors import require
from ..pipeline.volume import Volume, bounding_box

_SPACING_MM = 2.0


def slice_bias_field(image: Volume, brain: np.ndarray) -> np.ndarray:
    """Its logarithm, by N4 (Tustison et al. 2010) on a coarse copy of the brain's box. Beyond that it stays level."""
    import SimpleITK as sitk  # Here, since its import is slow and volumes do without it.

    both = image.holding(np.stack([image.data * brain / image.data[brain].mean(), brain], dtype=np.float32))
    coarse = both.cropped(bounding_box(brain, 1)).coarsened(_SPACING_MM)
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
