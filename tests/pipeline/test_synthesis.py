from dataclasses import replace

import numpy as np
import pytest
from support import assert_gradient, phantom

from sparsebrain.bids_app.config import load_settings
from sparsebrain.interfaces.checkpoints import FolderStore
from sparsebrain.pipeline.metrics import correlation, image_scores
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
from sparsebrain.pipeline.transcscn.autodiff import backward
from sparsebrain.pipeline.transcscn.network import Network, initial_weights
from sparsebrain.pipeline.transcscn.objective import loss
from sparsebrain.pipeline.transcscn.training import chosen_row

SMALL = SynthesisSettings((16, 16), (1, 2), steps=200, batch_size=8, crop=16, learning_rate=0.01, pretraining_rounds=1)


def inverted_pair(rng):
    source = phantom((40, 40, 12), rng)
    inside = source.data > 0.6
    return [source.holding(source.data * inside), source.holding((2 - source.data) * inside)], BRAIN * inside


@pytest.mark.parametrize("terms", [{}, {"association_weight": 1}, {"laplacian_weight": 1}, {"subspace_weight": 1}])
def test_the_objectives_gradient(rng, terms):
    settings = SynthesisSettings((8, 10, 8), (1, 2, 1), **terms)
    weights = {name: array.astype(float) for name, array in initial_weights(2, 3, settings, rng).items()}
    batch = rng.normal(size=(2, 8, 8, 2)), *rng.random((2, 2, 8, 8, 3))
    network = Network(weights, settings.strides, training=True)
    backward(loss(network, *batch, settings))
    unused = {name for name in weights if name not in network.gradients()}
    shaken = weights | {name: weights[name] + rng.normal(size=weights[name].shape) for name in unused}
    values = [loss(Network(w, settings.strides, training=True), *batch, settings).value for w in (weights, shaken)]
    assert values[0] == values[1], "a weight that matters has no gradient"
    for name, gradient in network.gradients().items():

        def value(array, name=name):
            return loss(Network(weights | {name: array}, settings.strides, training=True), *batch, settings).value

        assert_gradient(value, weights[name], gradient, rng, step=1e-7, tolerance=1e-3)


def test_the_coding_error_has_the_gradient_of_its_filters(rng):
    settings = SynthesisSettings((5,), (1,), reconstruction_weight=1, sparsity=0)
    weights = {name: array.astype(float) for name, array in initial_weights(2, 3, settings, rng).items()}
    batch, name = (rng.normal(size=(2, 8, 8, 2)), *rng.random((2, 2, 8, 8, 3))), "source.0.filters"
    backward(loss(network := Network(weights, (1,), training=True), *batch, settings))

    def value(array):
        return loss(Network(weights | {name: array}, (1,), training=True), *batch, settings).value

    assert_gradient(value, weights[name], network.gradients()[name], rng, step=1e-7, tolerance=1e-3)


def test_a_contrast_is_learned_and_applied_at_another_resolution(rng):
    examples = [example_of(*inverted_pair(rng), 2.0) for _ in range(3)]
    trained = train(examples[:2], examples[2:], 1, SMALL)
    (source, target), region = inverted_pair(rng)
    made = synthesize(trained.weights, [source], region, 2.0, SMALL)
    assert image_scores(target.data, made.data, region > 0)["psnr"] > 24
    assert not made.data[region == 0].any()

    fine = source.resized(np.array([1.0, 1.0, 2.0]))
    made_fine = synthesize(trained.weights, [fine], BRAIN * (fine.data > 0.4), 2.0, SMALL)
    assert made_fine.same_grid(fine)
    assert correlation(made_fine.onto(source).data, target.data, region > 0) > 0.8


def test_an_interrupted_training_resumes_to_the_same_weights(rng, tmp_path):
    examples = [example_of(*inverted_pair(rng), 2.0)]

    def interrupt(message):
        raise KeyboardInterrupt(message)

    with pytest.raises(KeyboardInterrupt, match="step 100 of 200"):
        train(examples, examples, 1, SMALL, Run(store=FolderStore(tmp_path), progress=interrupt))
    said = []
    resumed = train(examples, examples, 1, SMALL, Run(store=FolderStore(tmp_path), progress=said.append))
    assert "resuming after step 100" in said[0]
    np.testing.assert_equal(resumed.weights, train(examples, examples, 1, SMALL).weights)
    assert not np.array_equal(resumed.curve, train(examples, examples, 1, SMALL, Run(seed=1)).curve)


@pytest.mark.parametrize(("errors", "row"), [([3, 1, 1.04, 1.2], 2), ([3, 2, 1], 2), ([1, 2, 3], 0), ([np.nan] * 3, 2)])
def test_the_latest_checkpoint_that_is_as_good_as_the_best_is_chosen(errors, row):
    assert chosen_row(np.outer(errors, [0, 0, 1])) == row


def test_the_paper_preset_trains(rng):
    settings = replace(load_settings("paper").synthesis, epochs=1, batch_size=4, pretraining_rounds=1)
    assert (len(settings.filters), settings.strides[-3:]) == (9, (1, 2, 2))
    curve = train([example_of(*inverted_pair(rng), 2.0)], [], 1, settings).curve
    assert curve[-1, 0] == 2  # One crop for each of 8 slices, in fours.
    assert np.isfinite(curve[:, 1]).all()


@pytest.fixture(scope="module")
def brains(average_head):
    heads, made = [average_head.individual(np.random.default_rng(seed)) for seed in range(3)], {}
    for index, head in enumerate(heads):
        for contrast in ("T1w", "T2w", "PDw"):
            image, labels = head.scan(contrast, 4.0, np.random.default_rng(index))  # One seed, so one pose.
            inside = labels.data > 0
            made[index, contrast] = (image.holding(image.data * inside / image.data[inside].mean()), BRAIN * inside)
    return made


@pytest.mark.parametrize(
    ("source", "target", "seed", "pairs", "rounds"),
    [
        *(("T1w", "T2w", seed, 0, 1) for seed in range(5)),
        ("T2w", "PDw", 0, 0, 1),
        ("PDw", "T2w", 0, 0, 1),
        ("T1w", "T2w", 0, 1, 1),
        ("T1w", "T2w", 0, 0, 2),
    ],
)
def test_unpaired_training_finds_the_polarity(brains, source, target, seed, pairs, rounds):
    settings = replace(SMALL, matching_rounds=rounds)
    sides = ([example_of([brains[key][0]], brains[key][1], 4.0)] for key in ((0, source), (1, target)))
    paired = [example_of([brains[1, source][0], brains[1, target][0]], brains[1, source][1], 4.0)] * pairs
    weights = train_unpaired(Cohort(paired, *sides), Cohort(), [source, target], settings, Run(seed)).weights
    image, region = brains[2, source]
    made = synthesize(weights, [image], region, 4.0, SMALL)
    assert correlation(made.data, brains[2, target][0].data, region > 0) > 0.6


@pytest.mark.parametrize("pairs", [0, 2])
def test_two_sources_are_learned_from_sessions_with_one_side(brains, pairs):
    def example(index, *contrasts):
        return example_of([brains[index, contrast][0] for contrast in contrasts], brains[index, "T1w"][1], 4.0)

    contrasts = ["T1w", "PDw", "T2w"]
    cohort = Cohort([example(1, *contrasts)] * pairs, [example(0, "T1w", "PDw")], [example(1, "T2w")])
    trained = train_unpaired(cohort, Cohort(), contrasts, replace(SMALL, unpaired_steps=100), Run())
    real, region = brains[2, "T2w"]
    made = synthesize(trained.weights, [brains[2, "T1w"][0], brains[2, "PDw"][0]], region, 4.0, SMALL)
    assert correlation(made.data, real.data, region > 0) > 0.6
    assert trained.curve[-1, 0] == 100 * max(pairs, 1)
