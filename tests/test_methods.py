import sys

import numpy as np
import pytest
import torch as th
from support import atari

from sb3_novelty import Task, Transitions
from sb3_novelty.bonus.encoders.base import minimise
from sb3_novelty.bonus.experience import Ring
from sb3_novelty.bonus.methods import METHODS
from sb3_novelty.bonus.mlp import Mlp, run_layers

CPU = th.device("cpu")


def fitted(name, task, transitions, updates=0, **settings):
    np.random.seed(0)
    th.manual_seed(0)
    ring, method = Ring(task), METHODS[name](task, **settings)
    ring.add(transitions)
    method.fit(ring)
    for _ in range(updates):
        method.update(ring.sample(32))
    return method.requires_grad_(False)


def walk(cells, count=400):
    """Steps left or right on a line of 12 one-hot cells."""
    rng = np.random.default_rng(0)
    start, action = rng.choice(cells, count), rng.integers(2, size=count)
    one_hot = np.eye(12, dtype=np.float32)
    return Transitions(one_hot[start], one_hot[action, :2], one_hot[start + 2 * action - 1])


LINE = Task((12,), 2, (2,), CPU)


@pytest.mark.parametrize("name", ["ae", "dae", "random", "rnd", "icm"])
def test_unvisited_transitions_have_the_larger_error(name):
    method = fitted(name, LINE, walk([1, 2, 3, 4]), updates=150)
    assert np.median(method.errors(walk([8, 9, 10]))) > 5 * np.median(method.errors(walk([1, 2, 3, 4])))


@pytest.mark.parametrize("seed", range(5))
def test_inference_matches_the_torch_network(seed):
    rng = np.random.default_rng(seed)
    network = Mlp(rng.integers(1, 70, rng.integers(2, 6)).tolist())
    inputs = rng.normal(size=(rng.integers(1, 9), network.sizes[0])).astype(np.float32)
    inputs[rng.random(inputs.shape) < 0.5] = 0
    np.testing.assert_allclose(
        network.infer(inputs),
        network(th.tensor(inputs)).detach(),
        atol=1e-5,
    )


def test_dropout_comes_before_every_layer_and_keeps_the_mean():
    identity = th.eye(100), th.zeros(100)
    values = run_layers(th.ones(500, 100), [identity] * 3, dropout=0.5)
    assert values.unique().tolist() == [0, 8] and values.mean().item() == pytest.approx(1, abs=0.05)


def test_the_error_on_real_frames_is_that_of_the_plain_formula():
    env, actions = atari().venv, np.random.default_rng(0).integers(18, size=260)
    frames = np.concatenate([env.reset(), *(env.step([action])[0] for action in actions)]).transpose(0, 3, 1, 2)
    steps = Transitions(frames[:-1], np.eye(18, dtype=np.float32)[actions], frames[1:])
    method = fitted("dae", Task((1, 84, 84), 18, (18,), CPU), steps, updates=3, epochs=1, architecture="dense")
    encoder = method.encoder
    assert encoder.network.sizes + encoder.decoder.sizes[1:] == [7056, 1000, 500, 250, 128, 250, 500, 1000, 7056]

    pixels = th.tensor(frames).flatten(1).float()
    codes = encoder.network((pixels - encoder.standardiser.mean) / encoder.standardiser.spread).relu()
    inputs = th.cat([(codes[:-1] - method.code_mean) / method.code_spread, th.tensor(steps.actions) * 500**0.5 / 4], 1)
    expected = (codes[1:] - method.code_mean - method.code_spread * method.forward_model(inputs)).square().sum(1)
    one_by_one = [method.errors(Transitions(*(column[[step]] for column in steps))) for step in range(260)]
    np.testing.assert_allclose(np.concatenate(one_by_one), expected, rtol=2e-3)
    np.testing.assert_allclose(method.errors(steps), expected, rtol=2e-3)


def test_the_autoencoder_learns_and_the_forward_model_beats_copying():
    steps = walk([1, 2, 3, 4])
    figures = fitted("ae", LINE, steps, updates=150).diagnostics(steps)
    assert (
        figures["variance_explained"] > 0.9 and figures["forward_vs_copy"] < 0.1 and figures["forward_vs_wrong_action"] < 0.1
    )
    assert fitted("ae", LINE, steps).diagnostics(steps)["forward_vs_copy"] == pytest.approx(1)


def test_rnd_scores_the_next_observation_against_a_target_that_never_moves():
    steps = walk([1, 2, 3, 4])
    fresh, trained = fitted("rnd", LINE, steps), fitted("rnd", LINE, steps, updates=5)
    inputs = trained.standardiser(steps.next_observations)
    expected = (trained.predictor(inputs) - fresh.target(inputs)).square().sum(1)
    np.testing.assert_allclose(trained.errors(steps._replace(observations=None, actions=None)), expected, rtol=1e-5)


def test_icm_learns_features_that_reveal_the_action():
    steps = walk([1, 2, 3, 4])
    method = fitted("icm", LINE, steps, updates=100)
    assert np.array_equal(method.inverse_model(th.cat(method(steps), 1)).argmax(1), steps.actions.argmax(1))


@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"encoder"}))
@pytest.mark.parametrize("shape, dtype", [((3,), np.float32), ((1, 20, 20), np.uint8)])
def test_a_world_in_which_nothing_changes_gives_finite_errors(name, shape, dtype):
    still = Transitions(np.full((40, *shape), 7, dtype), np.ones((40, 1), np.float32), np.full((40, *shape), 7, dtype))
    assert np.isfinite(fitted(name, Task(shape, 1, (1,), CPU), still, updates=2).errors(still)).all()


def test_an_own_encoder_is_a_frozen_copy():
    encoder = th.nn.Sequential(th.nn.Linear(12, 5), th.nn.BatchNorm1d(5), th.nn.Dropout())
    steps = walk([1, 2])
    method = fitted("encoder", LINE, steps, updates=2, encoder=encoder).train()
    assert encoder.training and encoder[0].weight.requires_grad
    np.testing.assert_allclose(
        method.encoder(th.tensor(steps.observations)), encoder.eval()(th.tensor(steps.observations)).detach(), atol=1e-6
    )


def sprite_walk(shape, rows, count=600):
    """A 3x3 sprite steps left or right, in those rows of a busy and still background."""
    rng = np.random.default_rng(rows[0])
    frames = np.tile(np.random.default_rng(0).integers(100, size=shape, dtype=np.uint8), (2, count, 1, 1, 1))
    actions = rng.integers(2, size=count)
    for step, (y, x) in enumerate(
        zip(rng.choice(rows, count), 3 * rng.integers(1, shape[2] // 3 - 1, size=count), strict=True)
    ):
        for frame, left in zip(frames[:, step], (x, x + 6 * actions[step] - 3), strict=True):
            frame[:, y : y + 3, left : left + 3] = 220
    return Transitions(frames[0], np.eye(2, dtype=np.float32)[actions], frames[1])


@pytest.mark.parametrize("name, shape", [("dae", (1, 84, 84)), ("ae", (3, 50, 67)), ("dae", (3, 17, 21))])
def test_the_patch_encoder_sees_a_small_sprite_in_rows_where_it_has_never_been(name, shape):
    familiar, new = sprite_walk(shape, [1, 4]), sprite_walk(shape, [shape[1] - 4], 40)
    method = fitted(name, Task(shape, 2, (2,), CPU), familiar, updates=400, epochs=10)
    assert np.median(method.errors(new)) > 2 * np.median(method.errors(familiar))
    # The quick way on a CPU, against torch's own operations.
    expected = method.encoder(th.tensor(new.next_observations))
    np.testing.assert_allclose(method.encoder.encode(new)[1], expected, rtol=1e-4, atol=1e-4)
    frames, background = familiar.next_observations, method.encoder.background.numpy()
    missed = np.square(method.encoder.reconstruct(frames) - frames).sum()
    assert missed < 0.25 * np.square(background - frames).sum()


def test_patches_are_refused_for_vectors():
    with pytest.raises(ValueError, match="needs uint8 images"):
        METHODS["dae"](LINE, architecture="patches")


def test_icms_forward_loss_reaches_the_features():
    first_layers = [
        fitted("icm", LINE, walk([1, 2]), updates=5, forward_weight=share).encoder.weights[0] for share in (0.2, 0.8)
    ]
    assert (first_layers[0] - first_layers[1]).abs().max() > 1e-3


def test_rnd_whitens_each_pixel_and_clips_at_5():
    steps = sprite_walk((1, 20, 21), [1, 4], 2000)
    method, frames = fitted("rnd", Task((1, 20, 21), 2, (2,), CPU), steps), sprite_walk((1, 20, 21), [4, 12], 50).observations
    sample = steps.next_observations.reshape(2000, -1)
    whitened = ((frames.reshape(50, -1) - sample.mean(0)) / np.maximum(sample.std(0), 1)).clip(-5, 5)
    assert whitened.max() == 5
    np.testing.assert_allclose(method._whitened(frames), whitened, rtol=0.15, atol=0.05)


def test_the_default_dense_layers_narrow_for_a_huge_observation():
    method = METHODS["dae"](Task((100_000,), 2, (2,), CPU))
    assert sum(weight.numel() for weight in method.parameters()) < 45e6


def test_the_error_map_adds_up_to_the_error_and_lies_on_the_sprite():
    familiar, new = sprite_walk((1, 28, 28), [1, 4]), sprite_walk((1, 28, 28), [24], 5)
    method = fitted("ae", Task((1, 28, 28), 2, (2,), CPU), familiar, updates=100)
    maps = method.error_map(new)
    np.testing.assert_allclose(maps.sum((1, 2)), method.errors(new), rtol=1e-3)
    assert maps[:, 24:].sum() > 3 * maps[:, 8:24].sum()


@pytest.mark.parametrize(
    "task, steps", [(LINE, walk([1, 2, 3])), (Task((1, 24, 24), 2, (2,), CPU), sprite_walk((1, 24, 24), [1, 9], 200))]
)
@pytest.mark.parametrize("change", ["nothing", "a fit", "loaded weights"])
def test_a_steps_codes_are_reused_only_while_they_are_right(task, steps, change):
    method = fitted("ae", task, steps, epochs=0.1).requires_grad_(True)
    first, second, third = steps.observations[:4], steps.observations[4:8], steps.observations[8:12]
    method.encoder.encode_step(Transitions(first, steps.actions[:4], second))
    if change == "a fit":
        ring = Ring(task)
        ring.add(steps)
        method.fit(ring)
    elif change == "loaded weights":
        method.load_state_dict({name: 2 * tensor for name, tensor in method.state_dict().items()})
    for before, after in [(second, third), (first, third)]:
        codes = method.encoder.encode_step(Transitions(before, steps.actions[:4], after))
        expected = [method.encoder(th.tensor(observations)).detach() for observations in (before, after)]
        np.testing.assert_allclose(codes, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_fits_progress_bar_stays_out_of_log_files(verbose, is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    weight = th.ones(1, requires_grad=True)
    minimise(Task((1, 84, 84), 2, (2,), CPU, verbose=verbose), [weight], weight.sum, 2, 0.1)
    assert ("Training the autoencoder" in capsys.readouterr().err) == (verbose and is_terminal)
