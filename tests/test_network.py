import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from support import Watch, atari, nature_dqn, same_weights
from torch import nn

from sb3_novelty import NaturePolicy, NatureRMSprop

STACKS = spaces.Box(0, 255, (4, 84, 84), np.uint8)


def make_policy(**kwargs):
    th.manual_seed(0)
    policy = NaturePolicy(STACKS, spaces.Discrete(6), lambda _: 2.5e-4, **kwargs)
    for name, parameter in policy.q_net.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.1)
    return policy


def plain_copy(network):
    plain = nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4, 1), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, network.action_space.n)),
    )
    plain.load_state_dict(network.layers.state_dict())
    return plain.double()


def played(game):
    model = nature_dqn(atari(game), learning_starts=1000).learn(300)
    return model.replay_buffer.sample(32).observations


def noise(count):
    return th.randint(256, (count, 4, 84, 84), dtype=th.uint8, generator=th.Generator().manual_seed(count))


BATCHES = {
    "seaquest": lambda: played("Seaquest"),
    "breakout": lambda: played("Breakout"),
    "one": lambda: noise(1),
    # The sizes around which the transposes and the linear layers change their way of working.
    **{f"{count} sparse": lambda count=count: noise(count) // 250 * 90 for count in (7, 8, 9, 16, 17, 33)},
    "over 64 distinct": lambda: noise(70) // 255 * 200,
    "repeats": lambda: noise(2)[[0, 1, 0, 0, 1]],
    "black": lambda: noise(3) * 0,
    "transposed": lambda: noise(2).permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
    "float": lambda: noise(2).float(),
}


@pytest.mark.parametrize("batch", BATCHES)
def test_values_and_gradients_match_a_plain_network(batch):
    stacks = BATCHES[batch]()
    network = make_policy().q_net
    plain = plain_copy(network)
    ours, expected = network(stacks), plain(stacks.double() / 255)
    th.testing.assert_close(ours.double(), expected, rtol=1e-4, atol=2e-5)
    direction = th.randn_like(ours)
    ours.backward(direction)
    expected.backward(direction.double())
    for mine, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        assert (mine.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()


def test_bfloat16_is_close_and_gives_float32():
    network, stacks = make_policy(precision="bfloat16").q_net, noise(2)
    values, expected = network(stacks), plain_copy(network)(stacks.double() / 255)
    assert values.dtype == th.float32
    assert 1e-5 < (values - expected).abs().max() < 0.05


@pytest.mark.parametrize("stacks", [noise(1), noise(1).float()], ids=["sparse", "dense"])
def test_auto_precision_keeps_the_faster_float32_on_a_cpu_with_bfloat16(monkeypatch, stacks):
    monkeypatch.setattr("sb3_novelty.common.precision.cpu_has_bfloat16", lambda: True)
    assert th.equal(make_policy(precision="auto").q_net(stacks), make_policy().q_net(stacks))


@pytest.mark.parametrize("layer", [0, 2, 4, 7])
def test_nan_in_a_layer_reaches_the_values(layer):
    network = make_policy().q_net
    network.layers[layer].weight.data[0] = np.nan
    assert network(noise(1)).isnan().all()


def test_init_is_he_normal_with_zero_biases():
    for layer in NaturePolicy(STACKS, spaces.Discrete(18), lambda _: 0.0).q_net.layers:
        if hasattr(layer, "weight"):
            assert layer.weight.std().item() == pytest.approx((2 / layer.weight[0].numel()) ** 0.5, rel=0.05)
            assert not layer.bias.any()


@pytest.mark.parametrize("layout", ["plain", "transposed", "gradient in another layout"])
def test_200_optimiser_steps_match_the_recipe_in_float64(layout):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(37, 21)) * 0.01
    weight = th.tensor(expected, dtype=th.float32)
    weight = nn.Parameter(weight.T.contiguous().T if layout == "transposed" else weight)
    optimiser = NatureRMSprop([weight])
    mean = square = 0
    for _ in range(200):
        summed = rng.normal(0.3, 1, expected.shape) * np.logspace(-4, 1, 21) * (rng.random(expected.shape) < 0.7)
        mean, square = 0.95 * mean + 0.05 * summed, 0.95 * square + 0.05 * summed**2
        expected = expected - 2.5e-4 * summed / np.sqrt(square - mean**2 + 0.01)
        weight.grad = th.empty(21, 37).T if layout == "gradient in another layout" else th.empty_like(weight)
        weight.grad.copy_(th.tensor(summed / 32))
        optimiser.step()
    np.testing.assert_allclose(weight.detach(), expected, atol=5e-8, rtol=1e-5)


def test_target_and_acting_networks_use_new_weights_after_a_copy_and_a_load(tmp_path):
    stacks = noise(2)
    model = nature_dqn(atari(), target_update_interval=60)
    watch = Watch(lambda _: (model.q_net(stacks).detach(), model.q_net_target(stacks).detach()))
    model.learn(64, watch)
    (_, first_target), (online, last_old_target), (_, new_target) = watch.seen[0], watch.seen[59], watch.seen[60]
    assert th.equal(first_target, last_old_target) and not th.allclose(online, last_old_target)
    assert th.equal(new_target, online)

    model.save(tmp_path / "model")
    other = nature_dqn(atari(), seed=1)
    other.q_net(stacks), other.q_net_target(stacks)
    other.set_parameters(tmp_path / "model")
    assert th.equal(other.q_net(stacks), model.q_net(stacks))
    assert th.equal(other.q_net_target(stacks), model.q_net_target(stacks))


def test_a_bfloat16_model_and_a_bare_policy_load_with_the_same_weights(tmp_path):
    model = nature_dqn(atari(), policy_kwargs={"precision": "bfloat16"})
    model.save(tmp_path / "model")
    assert same_weights(DQN.load(tmp_path / "model", custom_objects={"policy_kwargs": {}}).policy, model.policy)
    model.policy.save(tmp_path / "policy")
    assert same_weights(NaturePolicy.load(tmp_path / "policy"), model.policy)


def test_other_observations_are_refused():
    with pytest.raises(ValueError, match="VecFrameStack"):
        nature_dqn(atari().venv)


@pytest.mark.parametrize("size", [1, 5])
def test_predict_gives_the_plain_networks_actions_for_channels_first_or_last(size):
    policy, stacks = make_policy(), noise(size)
    expected = plain_copy(policy.q_net)(stacks.double() / 255).argmax(1).numpy()
    assert np.array_equal(policy.predict(stacks.numpy())[0], expected)
    assert np.array_equal(policy.predict(stacks.permute(0, 2, 3, 1).numpy())[0], expected)
    assert policy.predict(stacks[0].numpy())[0] == expected[0]


TORCH_TOOLS = {
    "export": lambda network: th.export.export(network, (noise(2) // 2,)).module(),
    "fx": th.fx.symbolic_trace,
    "vmap": lambda network: lambda stacks: th.func.vmap(network)(stacks[:, None])[:, 0],
    "deepcopy": copy.deepcopy,
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("tool", TORCH_TOOLS)
def test_torchs_tools_give_the_same_values(tool):
    network = make_policy().q_net
    th.testing.assert_close(TORCH_TOOLS[tool](network)(noise(2)), network(noise(2)), rtol=1e-4, atol=2e-5)


def test_the_weights_flatten_and_hooks_fire():
    policy, seen = make_policy(), []
    nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(policy.q_net.parameters()) * 0, policy.q_net.parameters())
    assert not policy.q_net(noise(1)).any()
    policy.q_net.layers[2].register_forward_hook(lambda *call: seen.append(call[2].shape))
    policy.q_net(noise(1)), policy.predict(noise(2).numpy())
    assert seen == [(1, 64, 9, 9), (2, 64, 9, 9)]


def test_gradients_can_be_differentiated_again():
    def curvature(network, inputs):
        (grad,) = th.autograd.grad(network(inputs).square().sum(), next(network.parameters()), create_graph=True)
        return th.autograd.grad(grad.square().sum(), [*network.parameters()][-2])[0].double()

    network = make_policy().q_net
    expected = curvature(plain_copy(network), noise(2).double() / 255)
    assert (curvature(network, noise(2)) - expected).norm() < 1e-4 * expected.norm()
