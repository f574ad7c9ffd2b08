"""Every cell of the support table in docs/support.md."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from support import SMALL, Noise, Watch

from sb3_novelty import NoveltyCallback, VecNoveltyBonus
from sb3_novelty.bonus.view import ActionView, ObservationView

VECTOR, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (36, 36, 1), np.uint8)
OBSERVATIONS = {
    "image": IMAGE,
    "vector": VECTOR,
    "discrete": spaces.Discrete(5),
    "dict": spaces.Dict(speed=VECTOR, room=spaces.Discrete(3), image=IMAGE),
}
MORE_OBSERVATIONS = {
    "large colour": spaces.Box(0, 255, (120, 90, 3), np.uint8),
    "channels first": spaces.Box(0, 255, (3, 20, 30), np.uint8),
    "tiny image": spaces.Box(0, 255, (7, 7, 3), np.uint8),
    "float64": spaces.Box(-1e3, 1e3, (2, 2), np.float64),
    "bytes": spaces.Box(0, 255, (8,), np.uint8),
    "booleans": spaces.Box(0, 1, (4,), bool),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(3),
}
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "box": spaces.Box(-2, 6, (2,)),
    "multi-discrete": spaces.MultiDiscrete([2, 3]),
    "multi-binary": spaces.MultiBinary(2),
}
OFF_POLICY = {"buffer_size": 200, "learning_starts": 32, "batch_size": 4, "train_freq": 16}
ON_POLICY = {"n_steps": 16, "batch_size": 32, "n_epochs": 1}
ALGORITHMS = {
    "DQN": (partial(DQN, **OFF_POLICY), ["discrete"]),
    "QR-DQN": (partial(QRDQN, **OFF_POLICY), ["discrete"]),
    "SAC": (partial(SAC, **OFF_POLICY), ["box"]),
    "TD3": (partial(TD3, **OFF_POLICY), ["box"]),
    "TQC": (partial(TQC, **OFF_POLICY), ["box"]),
    "PPO": (partial(PPO, **ON_POLICY), list(ACTIONS)),
    "A2C": (partial(A2C, n_steps=16), list(ACTIONS)),
    "RecurrentPPO": (partial(RecurrentPPO, **ON_POLICY), list(ACTIONS)),
}
METHODS = {"ae": SMALL, "dae": {}, "random": {}, "rnd": {}, "icm": {}}


def assert_bonus_is_stored(algorithm, observations, actions=None, method="random", inside=None, outside=None, **env_settings):
    """The env gives no reward, so what the algorithm stores must be the bonus."""
    make, supported = ALGORITHMS[algorithm]
    action_space = ACTIONS[actions or supported[0]]
    env = make_vec_env(partial(Noise, observations, action_space), 2, seed=0, **env_settings)
    env = VecNoveltyBonus(inside(env) if inside else env, method, scale="quantile", **METHODS[method])
    policy = "MultiInput" if isinstance(observations, spaces.Dict) else "Mlp"
    policy += "LstmPolicy" if algorithm == "RecurrentPPO" else "Policy"
    model = make(policy, outside(env) if outside else env, policy_kwargs={"net_arch": [8]}, seed=0, device="cpu")
    callback = NoveltyCallback()
    watch = Watch(lambda watcher: [info["novelty_bonus"] for info in watcher.locals["infos"]])
    model.learn(96, [callback, watch])
    env.close()
    given = np.float32(watch.seen[-16:])
    off_policy = hasattr(model, "replay_buffer")
    stored = model.replay_buffer.rewards[32:48] if off_policy else model.rollout_buffer.rewards
    # Its size is not the point here: an autoencoder learns a few frames of noise by heart, and gives fresh noise small codes.
    assert given.min() >= 0 and (given > 0).mean() > 0.9 and callback.bonus.clock.updates > 0
    if model.get_vec_normalize_env() is None or off_policy or inside:
        np.testing.assert_allclose(stored, given, rtol=1e-6)
    else:
        assert np.array_equal(stored > 0, given > 0)  # VecNormalize has rescaled it


@pytest.mark.parametrize("observations", OBSERVATIONS)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_with_each_kind_of_observation(algorithm, observations):
    assert_bonus_is_stored(algorithm, OBSERVATIONS[observations])


@pytest.mark.parametrize("algorithm, actions", [(name, kind) for name, (_, kinds) in ALGORITHMS.items() for kind in kinds])
def test_each_algorithm_with_each_kind_of_action(algorithm, actions, request):
    if (algorithm, actions) == ("RecurrentPPO", "multi-binary"):
        request.applymarker(pytest.mark.xfail(raises=RuntimeError, reason="sb3-contrib 2.9.2 fails here with no bonus too"))
    assert_bonus_is_stored(algorithm, VECTOR, actions, "icm")


@pytest.mark.parametrize("observations", [*OBSERVATIONS, *MORE_OBSERVATIONS])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_with_each_kind_of_observation(method, observations):
    assert_bonus_is_stored("A2C", {**OBSERVATIONS, **MORE_OBSERVATIONS}[observations], method=method)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_with_vec_normalize_outside(algorithm):
    assert_bonus_is_stored(algorithm, VECTOR, outside=VecNormalize)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_with_vec_normalize_inside(algorithm):
    if algorithm in ("PPO", "A2C", "RecurrentPPO"):
        assert_bonus_is_stored(algorithm, VECTOR, inside=VecNormalize)
    else:
        with pytest.raises(ValueError, match="would drop the bonus"):
            assert_bonus_is_stored(algorithm, VECTOR, inside=VecNormalize)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_with_subprocess_envs(algorithm):
    assert_bonus_is_stored(algorithm, VECTOR, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})


@pytest.mark.parametrize("side", ["inside", "outside"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_with_a_frame_stack_on_either_side(algorithm, side):
    assert_bonus_is_stored(algorithm, IMAGE, **{side: partial(VecFrameStack, n_stack=2)})


@pytest.mark.parametrize(
    "space, action, expected",
    [
        (spaces.Discrete(3, start=-1), 0, [0, 1, 0]),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), [1, 5], [0, 1, 1, 0, 0]),
        (spaces.MultiBinary(2), [1.0, 0.0], [0, 1, 1, 0]),
        (spaces.Box(-2, 6, (2,)), [6, 0], [1, -0.5]),
    ],
)
def test_actions_are_one_hot_or_scaled(space, action, expected):
    assert ActionView(space)(np.array([action])).tolist() == [expected]


def test_a_large_image_is_shrunk_and_keeps_its_colours():
    view = ObservationView(make_vec_env(partial(Noise, spaces.Box(0, 255, (210, 160, 3), np.uint8), ACTIONS["box"])))
    seen = view(np.broadcast_to(np.uint8([10, 20, 30]), (1, 210, 160, 3)))
    assert seen.shape == (1, 3, 96, 73) and seen.mean((0, 2, 3)).tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    "observations, actions, reason",
    [
        (spaces.Tuple([VECTOR, VECTOR]), VECTOR, "FlattenObservation"),
        (spaces.Discrete(10**6), VECTOR, "up to 100,000 values"),
        (VECTOR, spaces.Dict(a=VECTOR), "actions, not Dict"),
        (VECTOR, spaces.Box(-np.inf, np.inf, (1,)), "finite bounds"),
    ],
)
def test_spaces_that_cannot_work_are_refused_with_the_reason(observations, actions, reason):
    with pytest.raises(ValueError, match=reason):
        VecNoveltyBonus(Noise(observations, actions))
