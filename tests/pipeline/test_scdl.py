from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import phantom, smooth_noise
from test_lddmm import deformed, distance, random_momentum

from sparsebrain.pipeline.lddmm import Registration, RegistrationSettings, Space, Subject, jacobian, pull
from sparsebrain.pipeline.lddmm.template import brain_of
from sparsebrain.pipeline.scdl import (
    Cascade,
    Patches,
    PredictionSettings,
    lasso,
    learn_cdl,
    learn_dictionary,
    learn_scdl,
)
from sparsebrain.pipeline.scdl.coupled import SemiCoupledSolver
from sparsebrain.pipeline.scdl.dictionary import row_norms
from sparsebrain.pipeline.volume import Volume

SMALL = PredictionSettings(stages=3, coarse_stages=(1,), atoms=48, samples=3000, rounds=2, cases=16)


def planted(rng, count=2000):
    atoms = rng.standard_normal((12, 20), np.float32)
    codes = ((rng.random((count, 12)) < 0.15) * rng.normal(size=(count, 12))).astype(np.float32)
    return atoms / row_norms(atoms), codes


@given(st.integers(1, 300), st.integers(2, 40), st.floats(0.05, 2), st.sampled_from([np.float32, np.float64]))
def test_the_lasso_meets_its_optimality_conditions(count, width, sparsity, precision):
    rng = np.random.default_rng(0)
    signals, atoms = (rng.normal(size=(6, width)).astype(precision), rng.normal(size=(count, width)).astype(precision))
    signals[0], atoms = 0, atoms / row_norms(atoms)
    codes = lasso(signals, atoms, sparsity, 1e-9)
    pull = (signals - codes @ atoms) @ atoms.T
    assert not codes[0].any()
    assert abs(pull).max() < sparsity + 0.01
    np.testing.assert_allclose(pull[codes != 0], sparsity * np.sign(codes[codes != 0]), atol=0.01)


def test_planted_atoms_are_recovered(rng):
    atoms, codes = planted(rng)
    assert abs(learn_dictionary(codes @ atoms, 24, 0.1, 20, rng) @ atoms.T).max(0).min() > 0.97


@given(st.sampled_from([(9, 11, 1), (7, 8, 9)]), st.integers(2, 5), st.integers(1, 2))
def test_patches_average_back_to_their_field(shape, size, channels):
    field, mask = np.random.default_rng(0).normal(size=(channels, *shape)), np.ones(shape, bool)
    mask[:3] = False
    patches = Patches(mask, size, 1)
    assert patches.read(field).shape == (mask.sum(), channels * size ** (2 if shape[2] == 1 else 3))
    np.testing.assert_allclose(patches.map(lambda rows: rows, field)[:, mask], field[:, mask])


def test_every_alternation_lowers_equation_3(rng):
    atoms, codes = planted(rng)
    solver, values = SemiCoupledSolver(codes @ atoms, np.tanh(codes) @ atoms[::-1], SMALL, rng), []
    for _ in range(5):
        values.append(solver.objective())
        solver.alternate()
    assert (np.diff(values) < 0).all()


@pytest.mark.parametrize("learn", [learn_cdl, learn_scdl])
def test_coupled_dictionaries_predict_unseen_patches(rng, learn):
    atoms, codes = planted(rng)
    appearance, momentum = codes @ atoms, codes @ atoms[::-1, :15]
    predict = learn(appearance[:1500], momentum[:1500], replace(SMALL, rounds=5), rng)
    assert np.linalg.norm(predict(appearance[1500:]) - momentum[1500:]) < 0.3 * np.linalg.norm(momentum[1500:])


@pytest.mark.parametrize(
    ("shape", "kind", "appearance"),
    [((48, 48, 1), "vector", "force"), ((48, 48, 1), "scalar", "difference"), ((24, 24, 24), "vector", "force")],
)
def test_later_stages_correct_earlier_ones(rng, shape, kind, appearance):
    space = Space(phantom(shape, rng), RegistrationSettings(kind))
    momenta = [random_momentum(space, 6 if kind == "scalar" else 2, rng) for _ in range(9)]
    *subjects, unseen = (deformed(space, momentum) for momentum in momenta)
    cascade = Cascade(space, replace(SMALL, appearance=appearance))
    cascade.learn([lambda s=s: s for s in subjects], momenta[:-1], rng)
    truth, inside = space.displacement(momenta[-1]).data, brain_of(space.template)
    errors = [
        distance(space.displacement(Cascade(space, cascade.settings, cascade.stages[:n])(unseen)).data, truth, inside)
        for n in (0, 1, 4)
    ]
    assert errors[2] < errors[1] < errors[0]
    assert errors[2] < 0.6 * errors[0]


def folded_cortex(shared, rng):
    """At 1 mm: sharp layers of fluid, grey and white matter, whose folds differ in part from person to person."""
    offsets = np.indices(shared.shape) - np.reshape(shared.shape, (3, 1, 1, 1)) / 2
    depth = 0.7 * shared + 0.7 * smooth_noise(shared.shape, 4, rng)
    image = 1 + 0.25 * np.tanh(8 * depth) + 0.25 * (np.tanh(8 * (depth + 1)) - 1)
    return Volume((image * (np.linalg.norm(offsets, axis=0) < 23)).astype(np.float32), np.eye(4))


def test_no_method_folds_on_sharp_anatomy_at_one_millimetre(rng):
    shared = smooth_noise((56, 56, 56), 4, rng)
    template, *brains = (folded_cortex(shared, rng) for _ in range(6))
    subjects = [Subject(brain, np.eye(4)) for brain in brains]
    registration = Registration(template, RegistrationSettings())
    space, inside = registration.space, brain_of(template)
    momenta = [registration(subject) for subject in subjects]
    cascade = Cascade(space, PredictionSettings(atoms=48, samples=3000, rounds=1, cases=4))
    cascade.learn([lambda s=s: s for s in subjects[:3]], momenta[:3], rng)
    for subject, optimised in zip(subjects[3:], momenta[3:], strict=True):
        for momentum in (optimised, cascade(subject), 1.5 * optimised):  # The last overshoots, as a predictor may.
            assert jacobian(space.displacement(momentum)).data.min() > 0
        images = (subject.image, pull(subject.image, space.displacement(cascade(subject))))
        before, after = (np.square(image.data - template.data)[inside].mean() for image in images)
        assert after < 0.8 * before
