import numpy as np
import pytest

from sparsebrain.pipeline.transcscn.adam import Adam, step_size


def adam_step(state, gradients, rate, step, basis_interval):
    adam = Adam(state, basis_interval)
    adam.move(gradients, step_size(rate, step))
    adam.finish(step)


def test_with_no_bases_it_is_adam(rng):
    state = {"bank": rng.standard_normal((3, 3, 2, 4), np.float32)}
    expected, first, second = state["bank"].astype(float), 0, 0
    for step in range(1, 6):
        gradient = rng.standard_normal(expected.shape, np.float32)
        adam_step(state, {"bank": gradient}, 0.1, step, 0)
        first, second = 0.9 * first + 0.1 * gradient, 0.99 * second + 0.01 * gradient**2
        expected -= 0.1 * first / (1 - 0.9**step) / np.sqrt(second / (1 - 0.99**step))
    np.testing.assert_allclose(state["bank"], expected, atol=1e-5)


@pytest.mark.parametrize("axis", range(4))
def test_the_bases_speed_up_a_regression_on_correlated_inputs(rng, axis):
    mixing = np.linalg.qr(rng.standard_normal((4, 4)))[0] * np.logspace(0, -1.5, 4)
    batches = (rng.standard_normal((500, 16, 4)) @ mixing.T).astype(np.float32)
    noise = rng.standard_normal((500, 4, 4, 4, 16), np.float32)
    start = 3 * rng.standard_normal((4, 4, 4, 4), np.float32)

    def distance_from_the_truth(basis_interval):
        state = {"bank": start.copy()}
        for step, inputs in enumerate(batches, 1):
            errors = state["bank"].swapaxes(axis, 3) @ inputs.T + 0.3 * noise[step - 1]
            adam_step(state, {"bank": (errors @ inputs).swapaxes(axis, 3)}, 0.1, step, basis_interval)
        return np.linalg.norm(state["bank"])

    assert distance_from_the_truth(5) < 0.7 * distance_from_the_truth(0)
