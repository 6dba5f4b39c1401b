"""Brains that are cut short, hold a lesion, or lie the wrong way round."""

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.lddmm import Registration, RegistrationSettings, pull
from sparsebrain.pipeline.lddmm.mapping import map_subject
from sparsebrain.pipeline.lddmm.placement import check_placement
from sparsebrain.pipeline.lddmm.subject import roughly_placed
from sparsebrain.pipeline.lddmm.template import brain_of, first_template, place
from sparsebrain.pipeline.volume import bounding_box

VOXEL_MM = 3.0


class Scene:
    """One simulated person as the template, and another to register."""

    def __init__(self, average_head):
        rng = np.random.default_rng(0)
        model, (self.scan, self.mask) = (self._brain(average_head, rng) for _ in range(2))
        self.template = first_template([roughly_placed(*model, np.eye(4))], VOXEL_MM, False)
        self.registration = Registration(self.template, RegistrationSettings(iterations=(30, 20, 10)))
        self.subject, self.whole = self.register(self.scan, self.mask)

    @staticmethod
    def _brain(average_head, rng):
        scan, labels = average_head.individual(rng).scan("T1w", VOXEL_MM, rng)
        return scan.holding(scan.data / scan.data[labels.data > 0].mean()), labels.data > 0

    def register(self, scan, mask, lesion=None):
        rough = roughly_placed(scan, mask, np.eye(4), lesion)
        subject = place(self.template, rough.image, rough.affine, rough.weight)
        check_placement(self.template, subject, "T1w")
        return subject, map_subject(self.registration.space, subject, self.registration(subject))

    def assert_undisturbed_by(self, gap, mapped):
        """Far from the gap the Jacobian holds, and the gap alone is marked."""
        depth = distance_transform_edt(~gap, VOXEL_MM) - distance_transform_edt(gap, VOXEL_MM)
        depth = pull(self.scan.holding(depth.astype("f")), self.whole.field, self.subject.affine, extend=True).data
        brain = brain_of(self.template)
        changed = abs(mapped.jacobian.data / self.whole.jacobian.data - 1) > 0.2
        assert changed[brain & (depth > 15)].mean() < 0.01
        assert mapped.valid[brain & (depth > 15)].all()
        assert not mapped.valid[brain & (depth < -9)].any()


@pytest.fixture(scope="module")
def scene(average_head):
    return Scene(average_head)


def cut(scene, axis, side, millimetres):
    edge, depth = bounding_box(scene.mask)[axis], round(millimetres / VOXEL_MM)
    kept = slice(edge.start + depth, None) if side == "low" else slice(0, edge.stop - depth)
    box = tuple(kept if other == axis else slice(0, None) for other in range(3))
    gap = np.ones_like(scene.mask)
    gap[box] = False
    return box, gap


def test_a_whole_brain_has_no_gap(scene):
    assert scene.subject.weight is None
    assert scene.whole.scores["coverage"] == 1


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("side", ["low", "high"])
def test_a_cut_field_of_view_pulls_on_nothing(scene, axis, side):
    box, gap = cut(scene, axis, side, 21)
    scene.assert_undisturbed_by(gap, scene.register(scene.scan.cropped(box), scene.mask[box])[1])


@pytest.mark.parametrize("mask_is_cut", [False, True])
def test_slices_of_zeros_are_a_cut_too(scene, mask_is_cut):
    _, gap = cut(scene, 2, "high", 21)
    mask = scene.mask & ~gap if mask_is_cut else scene.mask
    scene.assert_undisturbed_by(gap, scene.register(scene.scan.holding(scene.scan.data * ~gap), mask)[1])


def test_what_a_lesion_holds_changes_nothing(scene):
    centre = scene.scan.holding(scene.mask).centroid() + np.array([28, 0, 18])
    lesion = np.linalg.norm(scene.scan.positions() - centre.reshape(3, 1, 1, 1), axis=0) < 19.3
    scans = (scene.scan.holding(np.where(lesion, np.float32(level), scene.scan.data)) for level in (0.2, 3))
    dark, bright = (scene.register(scan, scene.mask, lesion)[1] for scan in scans)
    np.testing.assert_array_equal(dark.field.data, bright.field.data)
    scene.assert_undisturbed_by(lesion, dark)


def test_a_thin_slab_is_refused_for_its_coverage(scene):
    middle = round(np.argwhere(scene.mask)[:, 2].mean())
    box = (slice(0, None), slice(0, None), slice(middle - 8, middle + 9))
    with pytest.raises(InputError, match=r"shows only \d\d% of the brain"):
        scene.register(scene.scan.cropped(box), scene.mask[box])


@pytest.mark.parametrize("axis", [1, 2])
def test_a_brain_the_wrong_way_round_is_refused(scene, axis):
    with pytest.raises(InputError, match="only when turned"):
        scene.register(scene.scan.holding(np.flip(scene.scan.data, axis).copy()), np.flip(scene.mask, axis))


def test_noise_in_the_shape_of_a_brain_is_refused(scene, rng):
    with pytest.raises(InputError, match="unlike the template"):
        scene.register(scene.scan.holding(rng.uniform(0.5, 1.5, scene.mask.shape).astype("f")), scene.mask)
