import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import phantom, smooth_noise

from sparsebrain.pipeline.lddmm import pull
from sparsebrain.pipeline.transforms import Transform
from sparsebrain.pipeline.volume import Volume, translation


def turned(degrees, offset):
    matrix = translation(offset)
    matrix[:3, :3] = Rotation.from_euler("z", degrees, degrees=True).as_matrix()
    return matrix


def linear_field(matrix, size, spacing):
    """``matrix`` as a displacement field around the origin, which trilinear interpolation keeps exact."""
    corner = translation([-spacing * (size - 1) / 2] * 3)
    grid = Volume(np.zeros((size,) * 3, np.float32), corner @ np.diag([spacing] * 3 + [1]))
    moves = np.einsum("ij,j...->i...", matrix[:3, :3] - np.eye(3), grid.positions())
    return grid.holding(np.float32(moves + matrix[:3, 3].reshape(3, 1, 1, 1)))


def test_a_chain_through_three_grids_is_the_product_of_its_links(rng):
    rigid, to_subject, to_mni = turned(10, [2, 0, 1]), turned(-25, [0, 3, 0]), np.diag([1.1, 0.9, 1, 1])
    first = Transform("T2w", "T1w", (rigid,))
    second = Transform("T1w", "subject", (linear_field(to_subject, 21, 6.0),))
    third = Transform("subject", "MNI", (linear_field(to_mni, 31, 4.0),))
    image = phantom((16, 15, 14), rng)
    wanted = image.onto(image, rigid @ to_subject @ to_mni).data
    assert wanted.max() > 1
    for chain in (first.then(second).then(third), first.then(second.then(third))):
        assert (chain.source, chain.target) == ("T2w", "MNI")
        np.testing.assert_allclose(chain.resample(image, image)[0].data, wanted, atol=1e-4)


def test_an_affine_and_then_a_deformation_is_a_pull(rng):
    image, affine = phantom((16, 15, 14), rng), turned(10, [2, 0, 1])
    field = image.holding(np.float32(smooth_noise((3, *image.shape), 3, rng)))
    chain = Transform("T1w", "placed", (affine,)).then(Transform("placed", "study", (field,)))
    np.testing.assert_allclose(chain.resample(image, field)[0].data, pull(image, field, affine).data, atol=1e-4)


@pytest.mark.parametrize("step", [translation([3, 0, 0]), linear_field(translation([3, 0, 0]), 5, 8.0)])
def test_the_field_of_view_is_known_even_where_the_image_is_zero(step):
    dark = Volume(np.zeros((8, 4, 4), np.float32), np.eye(4))
    _, in_view = Transform("T2w", "T1w", (step,)).resample(dark, dark)
    assert in_view[:5].all()
    assert not in_view[5:].any()


def test_transforms_that_do_not_meet_are_refused():
    to_study = Transform("T1w", "study", (np.eye(4),))
    with pytest.raises(ValueError, match="to study cannot go on with one from T1w"):
        to_study.then(to_study)
