import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from scipy.spatial.transform import Rotation

from sparsebrain.interfaces import icbm
from sparsebrain.interfaces.anatomy import anatomy_model
from sparsebrain.pipeline.alignment import coregister
from sparsebrain.pipeline.anatomy.bias import bias_field, is_real
from sparsebrain.pipeline.anatomy.detail import find_tissues, label_structures
from sparsebrain.pipeline.anatomy.masking import locate_brain
from sparsebrain.pipeline.anatomy.outline import outline
from sparsebrain.pipeline.anatomy.regions import BRAIN
from sparsebrain.pipeline.anatomy.tissues import hard_labels, one_hot, segment
from sparsebrain.pipeline.anatomy.volumes import structure_volumes, tissue_volumes
from sparsebrain.pipeline.contrasts import CONTRASTS
from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.metrics import correlation, dice, image_scores, volume_difference
from sparsebrain.pipeline.volume import Volume, transform_points, translation


@pytest.fixture(scope="module")
def scans(average_head):
    """One person in one pose, with true labels."""
    head = average_head.individual(np.random.default_rng(1))
    return {contrast: head.scan(contrast, 2.5, np.random.default_rng(2)) for contrast in CONTRASTS}


@pytest.fixture(scope="module")
def networks():
    return anatomy_model().networks


@pytest.fixture(scope="module")
def coarse(average_head):
    return average_head.individual(np.random.default_rng(1)).scan("T1w", 3.0, np.random.default_rng(2))


@pytest.mark.parametrize("contrast", CONTRASTS)
def test_the_brain_its_tissues_and_its_contrast_are_found(networks, scans, contrast):
    image, truth = scans[contrast]
    found = locate_brain(networks, image)
    brain = found.region == BRAIN
    assert (found.stripped, found.outline.contrast) == (False, contrast)
    assert dice(brain, truth.data > 0) > 0.94
    image = image.holding(image.data * np.exp(-bias_field(image, found.outline)))
    for tissues in (find_tissues(networks, image, brain, found.outline), segment(image, brain, contrast)):
        np.testing.assert_allclose(tissues.sum(0), brain, atol=1e-5)
        labels = hard_labels(tissues)
        overlaps = np.array([[dice(labels == made, truth.data == real) for made in (1, 2, 3)] for real in (1, 2, 3)])
        assert list(overlaps.argmax(0)) == list(overlaps.argmax(1)) == [0, 1, 2]
        assert overlaps.diagonal()[:2].min() > 0.7


def test_a_real_brain_at_1_mm_has_its_structures_in_their_places(networks):
    """The ICBM152 template, whose landmarks are known."""
    image, (brain, grey, white) = icbm.t1w(), icbm.tissue_maps()
    found = outline(networks, image)
    tissues = image.holding(find_tissues(networks, image, brain.data, found))
    assert dice(tissues.data[0] > 0.5, grey.data > 0.5) > 0.85
    assert dice(tissues.data[1] > 0.5, white.data > 0.5) > 0.85
    labels = label_structures(tissues, found)
    for number, place in {
        10: (-11, -19, 7),
        49: (11, -19, 7),
        12: (-26, 0, 0),
        53: (27, -21, -16),
        4: (-13, -12, 17),
    }.items():
        assert np.linalg.norm(image.holding(labels == number).centroid() - place) < 6, number
    volumes = structure_volumes(tissues, labels, found)
    assert sum(volumes.values()) == pytest.approx(tissue_volumes(tissues)["tiv_ml"], rel=0.005)
    assert volumes["left_thalamus_ml"] == pytest.approx((labels == 10).sum() / 1000, rel=0.1)


@pytest.mark.parametrize("flaw", ["zeroed air", "no vertex", "small"])
def test_an_odd_head_keeps_its_brain(networks, coarse, flaw):
    image, truth = coarse
    if flaw == "zeroed air":
        image = image.holding(image.data * (image.data > 0.2 * image.data[truth.data > 0].mean()))
    elif flaw == "no vertex":
        image, truth = (volume.cropped(np.s_[0:, 0:, 0:48]) for volume in coarse)
    else:
        image = Volume(image.data, np.diag([0.7, 0.7, 0.7, 1]) @ image.affine)
    found = locate_brain(networks, image)
    assert not found.stripped
    assert dice(found.region == BRAIN, truth.data > 0) > 0.93


@pytest.mark.parametrize(("axis", "cause"), [(1, "has front and back swapped"), (2, "has top and bottom swapped")])
def test_a_reversed_header_is_refused(networks, coarse, axis, cause):
    with pytest.raises(InputError, match=cause):
        outline(networks, coarse[0].holding(np.flip(coarse[0].data, axis).copy()))


def test_a_bright_lesion_in_flair_is_not_called_fluid(scans):
    image, truth = scans["FLAIR"]
    lesion = np.zeros(image.shape, bool)
    lesion[*np.argwhere(truth.data == 2)[::200].T] = True
    labels = hard_labels(segment(image.holding(image.data * (1 + lesion).astype(np.float32)), truth.data > 0, "FLAIR"))
    assert (labels[lesion] == 3).mean() < 0.02


def test_priors_name_the_classes_of_a_flair_scan_whose_white_matter_is_the_brighter(scans):
    image, truth = scans["FLAIR"]
    brightened = image.holding(image.data * np.where(truth.data == 2, np.float32(1.6), np.float32(1)))
    labels = hard_labels(segment(brightened, truth.data > 0, "FLAIR", priors=one_hot(truth.data)))
    assert (labels[truth.data == 2] == 2).mean() > 0.8


def test_a_stripped_scan_keeps_its_support(networks, coarse):
    image, truth = coarse
    for cut in (np.s_[:], np.s_[:, :, 33:34]):
        stripped = image.holding((image.data * (truth.data > 0))[cut])
        found = locate_brain(networks, stripped)
        assert found.stripped
        np.testing.assert_array_equal(found.region == BRAIN, stripped.data > 0)


def test_a_single_slice_is_stripped_of_its_scalp(networks, scans):
    image, truth = (volume.holding(volume.data[:, :, 40:41]) for volume in scans["T1w"])
    assert dice(locate_brain(networks, image).region == BRAIN, truth.data > 0) > 0.9


def test_noise_is_no_head(networks, coarse, rng):
    with pytest.raises(InputError, match="no head"):
        locate_brain(networks, coarse[0].holding(rng.random(coarse[0].shape, np.float32)))


@pytest.mark.parametrize("shape", ["ramp", "bright centre"])
def test_a_planted_bias_is_found(networks, coarse, shape):
    image, truth = coarse
    brain = truth.data > 0
    offsets = image.positions() - image.holding(brain).centroid().reshape(3, 1, 1, 1)
    planted = offsets[1] / 300 if shape == "ramp" else np.log(0.5 + 0.5 * np.exp(-1.5 * (offsets**2).sum(0) / 75**2))
    biased = image.holding((image.data * np.exp(planted)).astype(np.float32))
    change = bias_field(biased, outline(networks, biased)) - bias_field(image, outline(networks, image))
    assert np.ptp(np.percentile((change - planted)[brain], [1, 99])) < np.log(1.15)


def test_a_corrected_scan_has_no_real_field(networks, coarse):
    image, _ = coarse
    found = outline(networks, image)
    field = bias_field(image, found)
    corrected = image.holding(image.data * np.exp(-field))
    assert is_real(field, image, found)
    assert not is_real(bias_field(corrected, found), corrected, found)


def test_head_motion_is_undone_and_aligned_scans_are_left_alone(scans):
    (fixed, truth), (moving, _) = scans["T1w"], scans["T2w"]
    brain, motion = truth.data > 0, translation([6, -9, 4])
    motion[:3, :3] = Rotation.from_rotvec([0.1, -0.05, 0.08]).as_matrix()
    found = coregister(fixed, brain, Volume(moving.data, motion @ moving.affine), brain)
    assert np.linalg.norm(transform_points(found - motion, fixed.positions())[:, brain], axis=0).mean() < 0.4
    np.testing.assert_array_equal(coregister(fixed, brain, moving, brain), np.eye(4))


def test_image_scores_follow_their_definition(scans):
    (real, truth), (other, _) = scans["T2w"], scans["PDw"]
    mask = truth.data > 0
    y, p = (np.where(mask, v.data / v.data[mask].mean(), 0).astype(float) for v in (real, other))
    peak, (my, mp, yy, pp, yp) = (
        np.percentile(y[mask], 99.9),
        uniform_filter([y, p, y * y, p * p, y * p], (1, 7, 7, 1)),
    )
    ssim = (2 * my * mp + 1e-4 * peak**2) / (my**2 + mp**2 + 1e-4 * peak**2)
    ssim *= (2 * (yp - my * mp) + 9e-4 * peak**2) / (yy + pp - my**2 - mp**2 + 9e-4 * peak**2)
    wanted = {"psnr": 20 * np.log10(peak / (y - p)[mask].std()), "ssim": ssim[mask].mean()}
    assert image_scores(real.data, 7 * other.data, mask) == pytest.approx(wanted, abs=1e-4)


def test_undefined_scores_are_nan():
    nothing, ones = np.zeros((8, 8, 8), bool), np.ones((8, 8, 8), np.float32)
    scores = [dice(nothing, nothing), volume_difference(nothing, ~nothing), correlation(ones, ones, ~nothing)]
    assert np.isnan([*scores, *image_scores(ones, 0 * ones, ~nothing).values()]).all()
