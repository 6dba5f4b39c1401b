"""Scans as scanners and converters really store them."""

import gzip

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from sparsebrain.interfaces.images import read, read_field, write, write_field, write_matrix
from sparsebrain.interfaces.preprocess import Conform
from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.lddmm import pull
from sparsebrain.pipeline.volume import Volume, translation

AFFINE = translation([-50, -60, -40]) @ np.diag([5.0, 6, 8, 1])
DATA = np.random.default_rng(0).integers(1, 200, (12, 11, 10)).astype(np.float32)

storages = st.tuples(st.permutations(range(3)), st.tuples(*[st.sampled_from([-1, 1])] * 3)).map(np.column_stack)
tilts = st.tuples(*[st.floats(-0.3, 0.3)] * 3)


def stored(path, storage, tilt=(0, 0, 0), data=DATA):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(tilt).as_matrix()
    nib.Nifti1Image(data, turn @ AFFINE).as_reoriented(storage).to_filename(path)
    return turn @ AFFINE


def conform(image, folder):
    image.to_filename(folder / "scan.nii.gz")
    return Conform(in_file=folder / "scan.nii.gz").run(cwd=folder).outputs


@given(storages, tilts, st.sampled_from(["scan.nii", "scan.nii.gz"]), st.sampled_from([10, 1]))
def test_any_storage_reads_alike_and_is_written_back_as_it_was(tmp_path_factory, storage, tilt, name, slices):
    path = tmp_path_factory.mktemp("storage") / name
    affine, volume = stored(path, storage, tilt, DATA[..., :slices]), read(path)
    np.testing.assert_array_equal(volume.data, DATA[..., :slices])
    np.testing.assert_allclose(volume.affine, affine, atol=1e-4)
    original, copy = nib.load(path), nib.load(write(path.with_name("copy.nii"), volume, like=path))
    np.testing.assert_array_equal(copy.get_fdata(), original.get_fdata())
    np.testing.assert_array_equal(copy.affine, original.affine)
    np.testing.assert_allclose(copy.get_qform(), copy.get_sform(), atol=0.05)


@given(storages, tilts)
def test_itk_applies_written_transforms_as_we_do(tmp_path_factory, storage, tilt):
    folder = tmp_path_factory.mktemp("transforms")
    stored(path := folder / "scan.nii", storage, tilt)
    volume, matrix = read(path), translation([2, -3, 1])
    matrix[:3, :3] = Rotation.from_rotvec([0.02, 0.01, -0.03]).as_matrix()
    field = volume.holding(np.random.default_rng(0).uniform(-3, 3, (3, *volume.shape)).astype("f"))
    vectors = sitk.ReadImage(write_field(folder / "field.nii", field, path), sitk.sitkVectorFloat64)
    np.testing.assert_array_equal(read_field(folder / "field.nii").data, field.data)
    for transform, ours in (
        (sitk.DisplacementFieldTransform(vectors), pull(volume, field)),
        (sitk.ReadTransform(write_matrix(folder / "rigid.txt", matrix)), volume.onto(volume, matrix)),
    ):
        sitk.WriteImage(sitk.Resample(sitk.ReadImage(path), transform), folder / "theirs.nii")
        np.testing.assert_allclose(
            read(folder / "theirs.nii").data[2:-2, 2:-2, 2:-2], ours.data[2:-2, 2:-2, 2:-2], atol=0.5
        )


@given(st.floats(-1e-5, 1e-5))
def test_grids_that_differ_by_rounding_are_the_same(offset):
    first, second = Volume(DATA, AFFINE), Volume(DATA, translation([offset] * 3) @ AFFINE)
    assert first.onto(second).data is DATA
    assert not first.same_grid(Volume(DATA, translation([0.1, 0, 0]) @ AFFINE))


def one_volume_in_4d():
    return nib.Nifti1Image(DATA[..., None], AFFINE)


def scaled_integers():
    image = nib.Nifti1Image((DATA * 4).astype(np.int16), AFFINE)
    image.header.set_slope_inter(0.25, 0)
    return image


def in_metres():
    image = nib.Nifti1Image(DATA, np.diag([1e-3] * 3 + [1]) @ AFFINE)
    image.header.set_xyzt_units("meter")
    return image


def qform_only():
    image = nib.Nifti1Image(DATA, None)
    image.set_qform(AFFINE, 1)
    image.set_sform(np.eye(4), 0)
    return image


def another_qform():
    image = nib.Nifti1Image(DATA, AFFINE)
    image.set_qform(translation([9, 9, 9]) @ AFFINE, 1, update_affine=False)
    return image


def nifti_2():
    return nib.Nifti2Image(DATA.astype(">f8"), AFFINE)


@pytest.mark.parametrize("make", [one_volume_in_4d, scaled_integers, in_metres, qform_only, another_qform, nifti_2])
def test_an_ordinary_file_conforms_to_the_clean_one(tmp_path, make):
    outputs = conform(make(), tmp_path)
    result = nib.load(outputs.out_file)
    assert (result.get_data_dtype(), result.header.get_xyzt_units()[0], outputs.warnings) == (np.float32, "mm", [])
    np.testing.assert_array_equal(result.get_fdata(), DATA)
    for form in (result.get_qform(), result.get_sform()):
        np.testing.assert_allclose(form, AFFINE, atol=1e-4)


def test_a_slight_shear_is_kept(tmp_path):
    sheared = AFFINE.copy()
    sheared[0, 2] = 0.05
    np.testing.assert_allclose(
        read(conform(nib.Nifti1Image(DATA, sheared), tmp_path).out_file).affine, sheared, atol=1e-5
    )


def test_a_left_right_conflict_is_reported_and_the_sform_wins(tmp_path):
    image = nib.Nifti1Image(DATA, AFFINE)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, 1, update_affine=False)
    outputs = conform(image, tmp_path)
    assert "left and right" in outputs.warnings[0]
    np.testing.assert_allclose(nib.load(outputs.out_file).get_qform(), AFFINE, atol=1e-4)


def test_voxels_that_are_negative_or_not_finite_become_zero(tmp_path):
    data = DATA.copy()
    data[0, 0, :4] = np.nan, np.inf, -np.inf, -5
    conformed = read(conform(nib.Nifti1Image(data, AFFINE), tmp_path).out_file)
    assert list(conformed.data[0, 0, :5]) == [0, 0, 0, 0, DATA[0, 0, 4]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (np.stack([DATA, DATA], -1), "2 volumes"),
        (DATA[..., :6], "slab of 6 slices"),
        (0 * DATA + 3, "constant"),
        (0 * DATA, "constant"),
        ((DATA - DATA.mean()) / DATA.std(), "z-scoring"),
        (DATA.astype(np.complex64), "complex"),
    ],
)
def test_an_unusable_scan_is_refused_by_name(tmp_path, data, cause):
    with pytest.raises(InputError, match=f"scan.nii.gz: .*{cause}"):
        conform(nib.Nifti1Image(data, AFFINE), tmp_path)


@pytest.mark.parametrize("shape", [(30000, 30000, 30000), (2000, 2000, 2000), (4000, 10, 10)])
def test_a_huge_header_is_refused_before_any_voxel_is_read(tmp_path, shape):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(InputError, match=r"huge\.nii: its header claims"):
        read(tmp_path / "huge.nii")


def test_broken_files_are_named(tmp_path):
    whole = gzip.compress(nib.Nifti1Image(DATA, AFFINE).to_bytes())
    for content in (whole[: len(whole) // 2], b"", b"<html>"):
        (tmp_path / "bad.nii.gz").write_bytes(content)
        with pytest.raises(InputError, match=r"bad\.nii\.gz: cannot be read"):
            read(tmp_path / "bad.nii.gz")
    (tmp_path / "link.nii.gz").symlink_to("annex/absent")
    with pytest.raises(InputError, match=r"link\.nii\.gz: .*datalad get"):
        read(tmp_path / "link.nii.gz")
