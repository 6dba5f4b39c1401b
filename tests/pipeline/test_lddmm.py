import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation
from support import assert_gradient, phantom, smooth_noise

from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.lddmm import (
    Registration,
    RegistrationSettings,
    Space,
    Subject,
    build_template,
    invert,
    jacobian,
    pull,
)
from sparsebrain.pipeline.lddmm.folds import LEAST_JACOBIAN, in_voxels, least_determinants, unfolded
from sparsebrain.pipeline.lddmm.mapping import map_subject
from sparsebrain.pipeline.lddmm.maps import forward_field, inverse_field, round_trip
from sparsebrain.pipeline.lddmm.registration import Match
from sparsebrain.pipeline.lddmm.template import brain_of, mean_stretch, place, recentre
from sparsebrain.pipeline.volume import Volume, translation

SHAPES = [(36, 34, 32), (64, 60, 1)]


def random_momentum(space, millimetres, rng):
    momentum = smooth_noise(space.zero().shape, 2, rng).astype(space.zero().dtype)
    if space.template.is_slice and not space.scalar:
        momentum[2] = 0
    return momentum * millimetres


def deformed(space, momentum):
    return Subject(pull(space.template, invert(space.displacement(momentum))), np.eye(4))


def distance(first, second, inside):
    return np.linalg.norm(first - second, axis=0)[inside].mean()


@pytest.mark.parametrize("shape", [(12, 11, 10), (16, 15, 1)])
@pytest.mark.parametrize("momentum", ["vector", "scalar"])
@pytest.mark.parametrize("similarity", ["correlation", "difference"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_gradient_is_exact(rng, shape, momentum, similarity, weighted):
    space = Space(phantom(shape, rng, dtype=float), RegistrationSettings(momentum, similarity))
    image = phantom(shape, rng, dtype=float)
    weight = image.holding(1.0 * (smooth_noise(shape, 2, rng) > -0.5)) if weighted else None
    point = random_momentum(space, 1, rng)
    objective = Match(space, Subject(image, translation([0.3, -0.2, 0]), weight)).objective(point)
    assert_gradient(lambda m: objective(m)[0], point, objective(point)[1](), rng, step=1e-7, tolerance=1e-3)


def test_distortion_costs_nothing_for_a_change_of_size_and_has_its_gradient(rng):
    space = Space(phantom((12, 11, 10), rng, dtype=float), RegistrationSettings())
    assert space.distortion(1.2 * space.shooter.identity)[0] == pytest.approx(0, abs=1e-12)
    nodes = space.shooter.identity + 0.4 * rng.normal(size=space.shooter.identity.shape)
    assert space.distortion(nodes)[0] > 0
    assert_gradient(lambda n: space.distortion(n)[0], nodes, space.distortion(nodes)[1](), rng)


@given(st.sampled_from(SHAPES), st.integers(0, 99), st.floats(0.8, 2))
def test_a_fold_is_removed_and_nothing_far_from_it_moves(shape, seed, strength):
    rng = np.random.default_rng(seed)
    grid = Volume(np.zeros(shape, np.float32), np.diag([1.0, 2, 1.5, 1]))
    offsets = np.indices(shape) - np.reshape(shape, (3, 1, 1, 1)) // 2
    moves = (0.2 * smooth_noise((3, *shape), 4, rng) * (np.array(shape) > 1).reshape(3, 1, 1, 1)).astype(np.float32)
    moves[0] -= (0.4 + strength) * offsets[0] * np.exp(-(offsets**2).sum(0) / 12)
    field = grid.holding(moves * grid.spacing.reshape(3, 1, 1, 1).astype(np.float32))
    folded = least_determinants(in_voxels(field)) < 0
    assert folded.any()
    mended = unfolded(field)
    assert least_determinants(in_voxels(mended)).min() > 0.99 * LEAST_JACOBIAN
    assert jacobian(mended).data.min() > 0
    far = distance_transform_edt(~folded) > 8
    np.testing.assert_allclose(mended.data[:, far], field.data[:, far], atol=1e-5)


def test_a_swirl_across_thick_slices_is_unfolded():
    grid = Volume(np.zeros((80, 80, 20), np.float32), np.diag([0.7, 0.7, 3, 1]))
    x, y, z = offsets = grid.positions() - np.float32([28, 28, 28.5]).reshape(3, 1, 1, 1)
    angle = 3 * np.exp(-(offsets**2).sum(0) / 40)
    field = grid.holding(
        np.stack([x * np.cos(angle) - z * np.sin(angle), y, x * np.sin(angle) + z * np.cos(angle)]) - offsets
    )
    assert least_determinants(in_voxels(field)).min() < 0
    assert least_determinants(in_voxels(unfolded(field))).min() > 0


def test_a_fold_that_the_last_blur_removes_is_not_refused(monkeypatch):
    monkeypatch.setattr("sparsebrain.pipeline.lddmm.folds._INFLATIONS", 0)
    monkeypatch.setattr("sparsebrain.pipeline.lddmm.folds._BLURS_MM", (2,))
    field = Volume(np.zeros((3, 20, 20, 20), np.float32), np.eye(4))
    field.data[0, 10, 10, 10] = 1.5
    assert least_determinants(in_voxels(field)).min() < 0
    assert least_determinants(in_voxels(unfolded(field))).min() >= LEAST_JACOBIAN


def test_a_map_that_expands_fivefold_is_inverted():
    grid = Volume(np.zeros((40, 12, 12), np.float32), np.eye(4))
    field = grid.holding(np.zeros((3, *grid.shape), np.float32))
    field.data[0] = 6 * np.tanh((grid.positions()[0] - 20) / 1.5)
    assert round_trip(field, inverse_field(field, np.eye(4), grid.padded(8)), np.ones(grid.shape, bool)) < 0.1


@pytest.mark.parametrize(("voxel", "kernel", "window"), [(0.7, 3, 9), (1, 3, 9), (2, 3, 12), (3, 4.5, 15)])
def test_lengths_follow_the_voxel_unless_they_are_given(rng, voxel, kernel, window):
    template = phantom((12, 11, 10), rng, voxel)
    found = Space(template, RegistrationSettings()).settings
    assert (found.kernel_mm, found.window_mm) == (kernel, window)
    assert Space(template, RegistrationSettings(kernel_mm=7)).settings.kernel_mm == 7


@pytest.mark.parametrize("shape", SHAPES)
def test_energy_is_conserved_along_a_geodesic(rng, shape):
    space = Space(phantom(shape, rng), RegistrationSettings(kernel_mm=10, time_steps=4))
    momentum = random_momentum(space, 14 if shape[2] > 1 else 8, rng) * (space.grid.data > 0.5)
    assert np.linalg.norm(space.displacement(momentum).data, axis=0).max() > 4
    energies = [space.shooter.energy(momentum, time) for time in (0, 0.5, 1)]
    np.testing.assert_allclose(energies, energies[0], rtol=0.05)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("kind", "similarity"), [("vector", "correlation"), ("scalar", "correlation"), ("vector", "difference")]
)
def test_a_known_deformation_is_recovered(rng, shape, kind, similarity):
    registration = Registration(phantom(shape, rng), RegistrationSettings(kind, similarity, regularisation=3e-4))
    space, inside = registration.space, brain_of(registration.space.template)
    truth = random_momentum(space, 10 if kind == "scalar" else 2, rng)
    found, wanted = (space.displacement(m).data for m in (registration(deformed(space, truth)), truth))
    assert distance(found, wanted, inside) < 0.45 * distance(0, wanted, inside)


@pytest.mark.parametrize("shape", SHAPES)
def test_forward_then_inverse_returns(rng, shape):
    space = Space(phantom(shape, rng), RegistrationSettings())
    field, affine = space.displacement(random_momentum(space, 2, rng)), np.diag([1.05, 0.95, 1, 1])
    fields = forward_field(field, affine), inverse_field(field, affine, space.template.padded(3))
    assert round_trip(*fields, brain_of(space.template)) < 0.03


def test_the_jacobian_is_above_one_where_the_subject_is_larger(rng):
    grid = Volume(phantom((8, 9, 10), rng).data, np.diag([2.0, 1, 3, 1]))
    np.testing.assert_allclose(jacobian(grid.holding(0.1 * grid.positions())).data, 1.1**3, rtol=1e-4)


def test_oblique_anisotropic_and_left_handed_grids_give_one_map(rng):
    registration = Registration(phantom(SHAPES[0], rng), RegistrationSettings())
    space = registration.space
    image, affine = deformed(space, random_momentum(space, 2, rng)).image, translation([34, 33, 31])
    affine[:3, :3] = Rotation.from_rotvec([0.3, -0.2, 0.4]).as_matrix() * [-1.0, 1.2, 1.6]
    other = image.onto(Volume(np.zeros((80, 68, 50), np.float32), affine @ translation([-40, -34, -25])))
    maps = []
    for scan in (image, other):
        subject = place(space.template, scan, np.eye(4))
        maps.append(forward_field(space.displacement(registration(subject)), subject.affine).data)
    assert distance(*maps, brain_of(space.template)) < 0.4


def test_a_tangle_or_a_miss_is_refused(rng):
    space = Space(phantom(SHAPES[1], rng), RegistrationSettings())
    with pytest.raises(InputError, match="folds"):
        map_subject(space, Subject(space.template, np.eye(4)), random_momentum(space, 60, rng))
    with pytest.raises(InputError, match="failed"):
        map_subject(space, Subject(space.template, translation([300, 0, 0])), space.zero())


def test_recentring_removes_the_mean_momentum(rng):
    registration = Registration(phantom(SHAPES[1], rng), RegistrationSettings())
    space = registration.space
    bias = random_momentum(space, 2, rng)
    subjects = [deformed(space, bias + random_momentum(space, 0.5, rng)) for _ in range(4)]
    before = np.mean([registration(subject) for subject in subjects], axis=0)
    again = Registration(recentre(space, space.template, before, mean_stretch([np.eye(4)])), space.settings)
    after = np.mean([again(subject) for subject in subjects], axis=0)
    sizes = [distance(0, space.displacement(m).data, brain_of(space.template)) for m in (before, after)]
    assert sizes[1] < 0.25 * sizes[0]


def test_a_template_has_its_subjects_mean_size_and_their_detail(rng):
    brain = phantom(SHAPES[1], rng)
    sized = [Volume(brain.data, np.diag([2 * size, 2 * size, 2, 1])) for size in (0.9, 1, 1 / 0.9)]
    subjects = [Subject(image, translation(image.centroid())) for image in sized]
    template = build_template(subjects, RegistrationSettings(template_rounds=2))
    assert template.data.sum() == pytest.approx(brain.data.sum(), rel=0.05)
    aligned = brain.onto(template, place(template, brain, np.eye(4)).affine).data
    assert np.corrcoef(aligned.ravel(), template.data.ravel())[0, 1] > 0.99
