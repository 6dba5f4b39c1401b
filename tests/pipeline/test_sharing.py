"""One network for several sources and targets, and what it makes of foreign scans."""

import numpy as np
import pytest
from support import assert_gradient, phantom

from sparsebrain.pipeline.looks import FOREIGN
from sparsebrain.pipeline.transcscn import BRAIN, Run, SynthesisSettings, example_of, train
from sparsebrain.pipeline.transcscn.batches import draw_batch
from sparsebrain.pipeline.transcscn.foundation import learn_all_targets, learn_one_target
from sparsebrain.pipeline.transcscn.inference import apply_network
from sparsebrain.pipeline.transcscn.network import DOUBT, initial_weights
from sparsebrain.pipeline.transcscn.objective import doubt_error
from sparsebrain.pipeline.transcscn.sharing import arranged, every_choice, with_target
from sparsebrain.pipeline.transcscn.synthesizer import Synthesizer, hedged
from sparsebrain.pipeline.transcscn.training import is_better_start

SMALL = SynthesisSettings((16, 16), (1, 2), steps=300, batch_size=8, crop=16, pretraining_rounds=0)
HAS = ("T1w", "T2w", "FLAIR")


def session(rng, noise=0.0):
    """Three contrasts. The second is noisy, but only where the first is bright."""
    first = phantom((40, 40, 12), rng)
    inside = first.data > 0.6
    second = 2 - first.data + noise * rng.standard_normal(first.shape) * (first.data > 1.15)
    return example_of([first.holding(data * inside) for data in (first.data, second, first.data**2)], BRAIN * inside, 2)


def random_network(rng, sources, targets, settings=SMALL):
    weights = initial_weights(settings.depth * sources + 3, settings.depth * targets, settings, rng)
    return weights | {DOUBT: rng.normal(0, 0.1, weights["target.0.filters"][:1, :1].shape).astype(np.float32)}


@pytest.mark.parametrize("strides", [(1, 2), (2, 1)])
def test_a_network_cut_down_to_some_sources_and_one_target_gives_the_same_image(rng, strides):
    settings = SynthesisSettings((8, 8), strides)
    weights, example = random_network(rng, 3, 2, settings), session(rng)
    whole = apply_network(weights, example.only(0, None, 2).volume(), settings, with_errors=True)
    cut = Synthesizer(with_target(weights, ["one", "other"], "other", settings), HAS, settings, 2)
    found = cut.apply(example.only(2, 0).volume(), ["FLAIR", "T1w"], "cpu", with_errors=True)
    assert found[0].any()
    np.testing.assert_allclose(found, whole[1::2] * (example.volume().data[-1] > 0), atol=1e-4)


def test_every_choice_of_the_sources_that_a_session_has_is_shown(rng):
    example = arranged(session(rng), HAS, ["T1w", "PDw", "FLAIR", "T2w"])
    shown = {tuple(choice.volume().data.any((1, 2, 3))[:4].astype(int)) for choice in every_choice([example], 3)}
    assert shown == {(1, 0, 0, 1), (0, 0, 1, 1), (1, 0, 1, 1)}


def test_a_target_that_a_session_lacks_does_not_count(rng):
    weights = draw_batch([session(rng).only(0, None, 2)], 1, SMALL, rng).weights
    assert not weights[..., 0::2].any()
    assert weights[..., 1::2].any()


def test_the_doubts_gradient(rng):
    doubt, made, real, weights = rng.random((4, 2, 5, 5, 3))
    [gradient] = doubt_error(doubt, made, real, weights)[1]
    assert_gradient(lambda value: doubt_error(value, made, real, weights)[0], doubt, gradient, rng)


def test_a_network_learns_where_it_errs_and_is_a_good_start_only_for_its_own_task(rng):
    examples, unseen = [session(rng, 0.3).only(0, 1) for _ in range(2)], session(rng, 0.3)
    weights, stack = train(examples, [], 1, SMALL).weights, unseen.only(0).volume()
    errors = apply_network(weights, stack, SMALL, with_errors=True)[1]
    assert errors[stack.data[0] > 1.2].mean() > 1.7 * errors[(stack.data[0] > 0.7) & (stack.data[0] < 1)].mean()

    assert is_better_start(weights, examples, examples, 1, SMALL, Run())
    broken = weights | {"decoder.0.gain": 100 * weights["decoder.0.gain"]}
    assert not is_better_start(broken, examples, examples, 1, SMALL, Run())


def test_a_foreign_scan_gets_wider_errors_and_the_general_networks_say(rng):
    own, general = (Synthesizer(random_network(rng, 1, 1), ("T1w",), SMALL, 2) for _ in range(2))
    stack = session(rng).only(0).volume()
    alone = [network.apply(stack, ["T1w"], "cpu", with_errors=True) for network in (own, general)]
    for distance in (np.nan, FOREIGN / 2):
        np.testing.assert_array_equal(hedged(own, general, stack, ["T1w"], distance), alone[0])
    for distance in (FOREIGN, 3 * FOREIGN):
        image, errors = hedged(own, general, stack, ["T1w"], distance)
        np.testing.assert_allclose(image, (alone[0][0] + alone[1][0]) / 2, atol=1e-5)
        assert errors.mean() > 1.2 * np.mean(alone, axis=0)[1].mean()
    nearly = hedged(own, general, stack, ["T1w"], 0.8 * FOREIGN)[0]
    assert 0.3 < abs(nearly - alone[0][0]).sum() / abs(image - alone[0][0]).sum() < 0.7
    at_home = hedged(own, general, stack, ["T1w"], 0, inherited=3 * FOREIGN)
    np.testing.assert_allclose(at_home, np.mean(alone, axis=0), atol=1e-5)


def test_the_bundled_recipe_teaches_a_target_from_either_source(rng):
    real, simulated = [(session(rng).only(0, 1), HAS[:2])], [(session(rng), HAS)]
    shared = learn_all_targets([real, simulated], SMALL, Run())
    trained = learn_one_target(shared, [real, simulated], SMALL, Run(), "T2w")
    network, unseen = Synthesizer(trained.weights, ("T1w", "PDw", "FLAIR"), SMALL, 2), session(rng)
    truth, region = unseen.only(1).volume().data
    for index in (0, 2):
        [made] = network.apply(unseen.only(index).volume(), [HAS[index]], "cpu")
        assert np.corrcoef(made[region > 0], truth[region > 0])[0, 1] > 0.7
