"""Every path that runs on a GPU, as a function of the device and a size. Each returns a host array."""

import numpy as np
from support import phantom, smooth_noise

from sparsebrain.pipeline.backend import device_module, to_numpy
from sparsebrain.pipeline.csc import learn_filters, sparse_code
from sparsebrain.pipeline.csc.learning import unit_norm
from sparsebrain.pipeline.lddmm import Registration, RegistrationSettings, Subject, pull
from sparsebrain.pipeline.lddmm.mapping import map_subject
from sparsebrain.pipeline.scdl import Cascade, PredictionSettings, lasso
from sparsebrain.pipeline.transcscn import (
    BRAIN,
    Cohort,
    Run,
    SynthesisSettings,
    example_of,
    synthesize,
    train,
    train_unpaired,
)
from sparsebrain.pipeline.transcscn.adam import Adam, step_size

TERMS = ("reconstruction", "association", "normalisation", "mmd", "laplacian", "subspace")


def _arrays(device, *shapes):
    rng = np.random.default_rng(0)
    return [device_module(device).asarray(rng.standard_normal(shape, np.float32)) for shape in shapes]


def coding(device, size):
    images, filters = _arrays(device, (2, 16 * size, 16 * size, 1), (5, 5, 1, 8 * size))
    return np.array(sparse_code(images, unit_norm(filters), 0.3, tolerance=0, max_iterations=30).objective)


def filter_learning(device, size):
    images, filters = _arrays(device, (3, 16 * size, 16 * size, 2), (4, 4, 2, 8 * size))
    return np.array(learn_filters(images, filters, 0.3, rounds=4).objective)


def patch_lasso(device, size):
    signals, atoms = _arrays(device, (50 * size**3, 30 * size), (60 * size, 30 * size))
    return to_numpy(lasso(signals, atoms, 2.0 * size**2, 1e-6) @ atoms)


def _synthesis(device, size, unpaired=False, **changes):
    source = phantom((24 * size, 24 * size, 12 * size), np.random.default_rng(0))
    target, region = source.holding((2 - source.data) * (source.data > 0)), BRAIN * (source.data > 0)
    small = {"filters": (8, 8), "strides": (1, 2), "crop": 16, "batch_size": 4} if size == 1 else {}
    settings = SynthesisSettings(steps=5 * size**3, pretraining_rounds=1, **small, **changes)
    if unpaired:
        sides = ([example_of([image], region, 2.0)] for image in (source, target))
        trained = train_unpaired(Cohort((), *sides), Cohort(), ["T1w", "T2w"], settings, Run(device=device))
    else:
        trained = train([example_of([source, target], region, 2.0)], [], 1, settings, Run(device=device))
    return synthesize(trained.weights, [source], region, 2.0, settings, device).data


def adam(device, size):
    bank, *gradients = _arrays(device, *[(3, 3, 16 * size, 16 * size)] * 9)
    state = {"bank": 0 * bank}
    optimiser = Adam(state, 3)
    for step, gradient in enumerate(gradients, 1):
        optimiser.move({"bank": gradient}, step_size(0.1, step))
        optimiser.finish(step)
    return to_numpy(state["bank"])


def training(device, size):
    return _synthesis(device, size, basis_interval=3)


def regularised_training(device, size):
    return _synthesis(device, size, **{f"{term}_weight": 0.001 for term in TERMS})


def unpaired_training(device, size):
    return _synthesis(device, size, unpaired=True)


def _registration(device, size, count, **changes):
    rng = np.random.default_rng(0)
    template = phantom((20 * size,) * 3, rng)
    fields = (template.holding(1.5 * smooth_noise((3, *template.shape), 4, rng).astype("f")) for _ in range(count))
    on_device = template.holding(device_module(device).asarray(template.data))
    subjects = [Subject(pull(template, field), np.eye(4)) for field in fields]
    return Registration(on_device, RegistrationSettings(iterations=(2 * size, 2 * size), **changes)), subjects


def registration(device, size):
    register, [subject] = _registration(device, size, 1)
    return map_subject(register.space, subject, to_numpy(register(subject))).field.data


def scalar_registration(device, size):
    register, [subject] = _registration(device, size, 1, momentum="scalar", similarity="difference")
    return to_numpy(register.space.displacement(register(subject)).data)


def prediction(device, size):
    register, subjects = _registration(device, size, 3)
    cascade = Cascade(
        register.space,
        PredictionSettings(stages=1, coarse_stages=(1,), atoms=16 * size, samples=600 * size**2, rounds=1, cases=4),
    )
    cascade.learn([lambda s=s: s for s in subjects], [register(s) for s in subjects], np.random.default_rng(0))
    return to_numpy(register.space.displacement(cascade(subjects[0])).data)


CASES = (
    coding,
    filter_learning,
    patch_lasso,
    adam,
    training,
    regularised_training,
    unpaired_training,
    registration,
    scalar_registration,
    prediction,
)


def disagreement(first, second):
    return float(np.linalg.norm(first - second) / np.linalg.norm(first))
