import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import assert_gradient, phantom, smooth_noise

from sparsebrain.pipeline.errors import InputError
from sparsebrain.pipeline.lddmm import Registration, RegistrationSettings, Space, Subject, invert, jacobian, pull
from sparsebrain.pipeline.lddmm.maps import with_affine
from sparsebrain.pipeline.lddmm.template import brain_of, map_subject, mean_stretch, place, recentre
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
def test_the_gradient_is_exact(rng, shape, momentum, similarity):
    space = Space(phantom(shape, rng, dtype=float), RegistrationSettings(momentum, similarity))
    objective = space.objective(Subject(phantom(shape, rng, dtype=float), translation([0.3, -0.2, 0])))
    point = random_momentum(space, 2, rng)
    assert_gradient(lambda m: objective(m)[0], point, objective(point)[1](), rng, step=1e-7, tolerance=1e-3)


def test_the_barrier_acts_only_near_a_fold(rng):
    shooter = Space(phantom((12, 11, 10), rng, dtype=float), RegistrationSettings()).shooter
    assert shooter.crowding(shooter.identity)[0] == 0
    nodes = shooter.identity + 0.4 * rng.normal(size=shooter.identity.shape)
    assert shooter.crowding(nodes)[0] > 0
    assert_gradient(lambda n: shooter.crowding(n)[0], nodes, shooter.crowding(nodes)[1](), rng)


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
    truth = random_momentum(space, 16 if kind == "scalar" else 4, rng)
    found, wanted = (space.displacement(m).data for m in (registration(deformed(space, truth)), truth))
    assert distance(found, wanted, inside) < 0.45 * distance(0, wanted, inside)


@pytest.mark.parametrize("shape", SHAPES)
def test_forward_then_inverse_returns(rng, shape):
    space = Space(phantom(shape, rng), RegistrationSettings())
    field, affine = space.displacement(random_momentum(space, 2, rng)), np.diag([1.05, 0.95, 1, 1])
    assert with_affine(field, affine, space.template.padded(3)).round_trip(brain_of(space.template)) < 0.03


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
        maps.append(with_affine(space.displacement(registration(subject)), subject.affine, scan).to_template.data)
    assert distance(*maps, brain_of(space.template)) < 0.4


def test_a_fold_or_a_miss_is_refused(rng):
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
