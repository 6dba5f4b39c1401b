import numpy as np
import pytest
from scipy.ndimage import uniform_filter
from scipy.spatial.transform import Rotation

from sparsebrain.interfaces import icbm
from sparsebrain.interfaces.preprocess import log_bias_field
from sparsebrain.pipeline.alignment import coregister
from sparsebrain.pipeline.anatomy.masking import locate_brain
from sparsebrain.pipeline.anatomy.regions import BRAIN
from sparsebrain.pipeline.anatomy.tissues import hard_labels, segment
from sparsebrain.pipeline.contrasts import CONTRASTS
from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.metrics import correlation, dice, image_scores, volume_difference
from sparsebrain.pipeline.volume import Volume, transform_points, translation


@pytest.fixture(scope="module")
def scans(average_head):
    """One person in one pose, with true labels."""
    head = average_head.individual(np.random.default_rng(1))
    return {contrast: head.scan(contrast, 2.5, np.random.default_rng(2)) for contrast in CONTRASTS}


@pytest.mark.parametrize("contrast", CONTRASTS)
def test_the_brain_is_found_and_its_tissues_are_named_rightly(scans, contrast):
    image, truth = scans[contrast]
    found = locate_brain(image, icbm.atlas())
    image = image.holding(image.data * np.exp(-log_bias_field(image, found.region == BRAIN)))
    brain = icbm.atlas().outline(image, found.region > 0, found.pose)
    assert not found.stripped
    assert dice(brain, truth.data > 0) > 0.94
    labels = hard_labels(segment(image, brain, contrast))
    overlaps = np.array([[dice(labels == made, truth.data == real) for made in (1, 2, 3)] for real in (1, 2, 3)])
    assert list(overlaps.argmax(0)) == list(overlaps.argmax(1)) == [0, 1, 2]
    assert overlaps.diagonal()[:2].min() > 0.7


def test_a_bright_lesion_in_flair_is_not_called_fluid(scans):
    image, truth = scans["FLAIR"]
    lesion = np.zeros(image.shape, bool)
    lesion[*np.argwhere(truth.data == 2)[::200].T] = True
    labels = hard_labels(segment(image.holding(image.data * (1 + lesion).astype(np.float32)), truth.data > 0, "FLAIR"))
    assert (labels[lesion] == 3).mean() < 0.02


def test_a_stripped_scan_keeps_its_support(scans):
    image, truth = scans["T1w"]
    for cut in (np.s_[:], np.s_[:, :, 40:41]):
        stripped = image.holding((image.data * (truth.data > 0))[cut])
        found = locate_brain(stripped, icbm.atlas())
        assert found.stripped
        np.testing.assert_array_equal(found.region == BRAIN, stripped.data > 0)


def test_a_single_slice_is_stripped_of_its_scalp(scans):
    image, truth = (volume.holding(volume.data[:, :, 40:41]) for volume in scans["T1w"])
    assert dice(locate_brain(image, icbm.atlas()).region == BRAIN, truth.data > 0) > 0.9


def test_noise_is_no_head(scans, rng):
    with pytest.raises(InputError, match="no head"):
        locate_brain(scans["T1w"][0].holding(rng.random(scans["T1w"][0].shape, np.float32)), icbm.atlas())


def test_a_planted_bias_is_found(scans):
    image, truth = scans["T1w"]
    brain, ramp = truth.data > 0, image.positions()[1] / 300
    change = log_bias_field(image.holding(image.data * np.exp(ramp)), brain) - log_bias_field(image, brain)
    assert (change - ramp)[brain].std() < 0.33 * ramp[brain].std()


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
