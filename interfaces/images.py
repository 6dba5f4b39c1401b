"""Reading NIfTI files as `Volume`s with axes nearest RAS, and writing results back as a scan was stored."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from ..pipeline.errors import InputError, require
from ..pipeline.volume import Volume

type FilePath = Path | str

MOST_VOXELS = 400_000_000
MOST_VOXELS_ALONG_AN_AXIS = 2048
WIDEST_MM = 1000

_MOST_COMPRESSION = 1032  # No gzip stream unpacks to more than this many times its length.
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_UNREADABLE = (OSError, EOFError, ValueError, zlib.error, ImageFileError, HeaderDataError)


@contextmanager
def _reading(path: FilePath) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except _UNREADABLE as error:
        if Path(path).is_symlink() and not Path(path).exists():
            raise InputError(f"{path}: is a link to a file that is not there; try `datalad get`") from error
        raise InputError(f"{path}: cannot be read as a NIfTI image: {' '.join(str(error).split())}") from error


class Header:
    """A file's header, checked before any voxel is read. ``affine`` is in mm, from a valid sform first."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        with _reading(path):
            image = nib.load(path, mmap=False)
            assert isinstance(image, nib.Nifti1Image), "BIDS images are single NIfTI files"
            self.image, self.shape = image, (*image.shape, 1, 1)[:3]
            require(
                max(image.shape) <= MOST_VOXELS_ALONG_AN_AXIS and 0 < prod(image.shape) <= MOST_VOXELS,
                f"its header claims {'×'.join(map(str, image.shape))} voxels; the limits are "
                f"{MOST_VOXELS_ALONG_AN_AXIS:,} along an axis and {MOST_VOXELS:,} in all",
            )
            packing = _MOST_COMPRESSION if str(path).endswith(".gz") else 1
            claimed = prod(image.shape) * image.get_data_dtype().itemsize
            require(
                Path(path).stat().st_size * packing >= claimed, "cannot be read: it is shorter than its header says"
            )
            require(image.get_data_dtype().kind in "iuf", "its voxels are complex or coloured; a magnitude is needed")
            forms = (image.header.get_sform(coded=True)[0], image.header.get_qform(coded=True)[0])
            self.forms = [a for a in forms if a is not None and np.isfinite(a).all() and np.linalg.det(a) != 0]
            unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
            self.affine = np.diag([unit] * 3 + [1]) @ (self.forms or [image.header.get_base_affine()])[0]
            extent = (np.linalg.norm(self.affine[:3, :3], axis=0) * self.shape).max()
            require(extent <= WIDEST_MM, f"it is {extent:,.0f} mm wide; check the units in its header")

    @property
    def _turn(self) -> np.ndarray:
        """From the stored axes to those nearest RAS; a single slice keeps its normal last."""
        turn = orientations.io_orientation(self.affine)
        if 1 in self.shape:
            turn[self.shape.index(1), 0] = 3
            turn[:, 0] = turn[:, 0].argsort().argsort()
        return turn

    @property
    def spacing(self) -> np.ndarray:
        """The voxel's edges in mm, along the axes of `read`."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)[self._turn[:, 0].argsort()]

    def read(self, channels: bool = False) -> Volume:
        with _reading(self.path):
            count = prod(self.image.shape[3:])
            require(channels or count == 1, f"it holds {count} volumes; one is needed")
            data = self.image.get_fdata(dtype=np.float32, caching="unchanged").reshape(*self.shape, count, order="F")
        data = np.moveaxis(orientations.apply_orientation(data, self._turn), 3, 0)
        affine = self.affine @ orientations.inv_ornt_aff(self._turn, self.shape)
        return Volume(np.ascontiguousarray(data if channels else data[0]), affine)

    def unturned(self, data: np.ndarray) -> np.ndarray:
        """``data`` (x, y, z, ...) from the axes of `read` back to the stored ones."""
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), self._turn)
        return orientations.apply_orientation(data, back)


def read(path: FilePath, channels: bool = False) -> Volume:
    """Read a NIfTI file as float32, with its axes turned to those nearest RAS.

    Parameters
    ----------
    path : path
        A ``.nii`` or ``.nii.gz`` file.
    channels : bool
        Allow several volumes, and put them first.

    Returns
    -------
    Volume
        With an affine in mm, from a valid sform first.
    """
    return Header(path).read(channels)


def read_mask(path: FilePath) -> np.ndarray:
    return read(path).data > 0.5


def read_brain(image: FilePath, mask: FilePath) -> tuple[Volume, np.ndarray]:
    """An image scaled to a mean of 1 in its mask, and the mask."""
    volume, inside = read(image), read(mask)
    require(volume.same_grid(inside), f"{mask}: is not on the grid of {image}")
    brain = inside.data > 0.5
    require(volume.data[brain].sum() > 0, f"{image}: has no signal inside the brain mask")
    return volume.holding(volume.data / np.float32(volume.data[brain].mean(dtype=float))), brain


def read_lesion(path: FilePath, image: Volume, brain: np.ndarray, least: float = 0.5) -> np.ndarray:
    """The voxels of an image that a lesion mask, on any grid, fills by at ``least`` this share."""
    marks = read(path)
    marked = np.nan_to_num(marks.data) > 0.5
    shares = marks.holding(marked.astype(np.float32)).onto(image).data
    require(
        shares[brain].any() or not marked.any(), f"{path}: the lesion lies outside the brain; is it in another space?"
    )
    return shares >= least


def read_field(path: FilePath) -> Volume:
    """Undo `write_field`."""
    field = read(path, channels=True)
    vectors = np.zeros((3, *field.shape), np.float32)
    vectors[: len(field.data)] = field.data
    vectors[:2] *= -1
    return field.holding(vectors)


def _save(path: Path, data: np.ndarray, affine: np.ndarray, intent: str = "none", slope: float = 1) -> Path:
    kind = np.float32 if data.dtype.kind == "f" else np.uint8 if slope == 1 else data.dtype
    image = nib.Nifti1Image(data.astype(kind, copy=False), None)
    image.header.set_slope_inter(slope, 0)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent(intent)
    image.to_filename(path)
    return path


def _laid_out(volume: Volume, like: FilePath | None) -> tuple[np.ndarray, np.ndarray]:
    data = np.moveaxis(volume.data, 0, 3) if volume.data.ndim == 4 else volume.data
    if like is None:
        return data, volume.affine
    header = Header(like)
    return header.unturned(data), header.affine


def write(path: Path, volume: Volume, like: FilePath | None = None) -> Path:
    """Write float32 or uint8 under a fresh header, with the shape and affine of the file ``like``."""
    return _save(path, *_laid_out(volume, like))


def write_fractions(path: Path, volume: Volume, like: FilePath | None = None) -> Path:
    """Write values from 0 up as whole numbers of 255ths, which the header's slope scales back."""
    counts = np.rint(volume.data * 255).clip(0, 2**15 - 1)
    counts = counts.astype(np.uint8 if counts.max() <= 255 else np.int16)
    return _save(path, *_laid_out(volume.holding(counts), like), slope=1 / 255)


def write_field(path: Path, field: Volume, like: FilePath | None = None) -> Path:
    """Write a displacement field as ITK reads it: (x, y, z, 1, 3) in LPS mm, or two components on a slice."""
    data, affine = _laid_out(field, like)
    vectors = data * np.diag(_RAS_TO_LPS)[:3].astype(np.float32)
    return _save(path, vectors[:, :, :, None, : 2 if field.is_slice else 3], affine, "vector")


def write_matrix(path: Path, matrix: np.ndarray) -> Path:
    """Write a map between RAS millimetres as an ITK transform."""
    lps = _RAS_TO_LPS @ matrix @ _RAS_TO_LPS
    parameters = " ".join(f"{value + 0:.12g}" for value in (*lps[:3, :3].ravel(), *lps[:3, 3]))
    header = "#Insight Transform File V1.0\n#Transform 0\nTransform: AffineTransform_double_3_3\n"
    path.write_text(f"{header}Parameters: {parameters}\nFixedParameters: 0 0 0\n")
    return path
