"""What is particular to a CUDA GPU. The learner's own tests run there too, through the ``device`` fixture."""

import copy
import json

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from support import SMALL, atari, nature_dqn, same_weights, zoo_train

from sb3_novelty import NatureScheduleCallback, NoveltyCallback, ResumeCallback, Task, VecNoveltyBonus
from sb3_novelty.bonus.methods import METHODS

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a CUDA GPU")

BONUSES = {
    "ae": {"method": "ae"},
    "dae": {"method": "dae"},
    "dense dae": {"method": "dae", **SMALL},
    "random": {"method": "random"},
    "rnd": {"method": "rnd"},
    "icm": {"method": "icm"},
}


def callbacks(*first):
    return [*first, NatureScheduleCallback(), NoveltyCallback()]


@pytest.mark.parametrize("name", BONUSES)
def test_each_method_scores_and_learns_on_frames_as_it_does_on_a_cpu(name, exact_float32):
    env = atari(n_envs=4, bonus={**BONUSES[name], "settle_steps": 0})
    running = callbacks()
    model = nature_dqn(env, device="cuda", train_freq=1, learning_starts=200).learn(400, running)
    bonus = running[-1].bonus
    assert bonus.clock.updates == 6 and model.replay_buffer.rewards[51:100].any()

    on_gpu = bonus.method
    on_cpu = METHODS[BONUSES[name]["method"]](Task((1, 84, 84), 18, (18,), th.device("cpu")), **bonus.method_settings)
    for _ in range(5):
        # Adam turns a gradient that is only rounding into a whole step, so two devices would drift apart.
        on_cpu.set_state(on_gpu.get_state())
        batch = bonus.experience.sample(32)
        with th.no_grad():
            np.testing.assert_allclose(on_gpu.errors(batch), on_cpu.errors(batch), rtol=1e-3)
        assert on_gpu.update(batch) == pytest.approx(on_cpu.update(batch), rel=1e-3)
        for gpu_state, cpu_state in zip(on_gpu.optimiser.state.values(), on_cpu.optimiser.state.values(), strict=True):
            assert gpu_state["step"].item() == cpu_state["step"].item()
            assert th.dist(gpu_state["exp_avg"].cpu(), cpu_state["exp_avg"]) <= 1e-3 * cpu_state["exp_avg"].norm()


@pytest.mark.parametrize("method", [*METHODS])
def test_each_method_trains_on_vectors_with_ppo(method):
    own = {"encoder": th.nn.Linear(4, 8)} if method == "encoder" else {}
    callback, env = NoveltyCallback(), VecNoveltyBonus(make_vec_env("CartPole-v1", 2), method, scale="quantile", **own)
    model = PPO("MlpPolicy", env, n_steps=32, n_epochs=1, device="cuda").learn(192, callback)
    assert callback.bonus.clock.updates == 8 and model.rollout_buffer.rewards.mean() > 1


def test_beta_0_leaves_the_agent_and_its_generator_as_they_are_without_a_bonus():
    plain = nature_dqn(atari(), device="cuda").learn(100, NatureScheduleCallback())
    generator = th.cuda.get_rng_state()
    with_bonus = nature_dqn(atari(bonus={"beta": 0}), device="cuda").learn(100, callbacks())
    assert same_weights(plain.policy, with_bonus.policy) and th.equal(generator, th.cuda.get_rng_state())


@pytest.mark.parametrize("first, second", [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_a_checkpoint_moves_between_devices_and_trains_on(first, second, tmp_path):
    bonus = {"settle_steps": 0, "update_every": 4}
    saved = nature_dqn(atari(bonus=bonus), device=first).learn(80, callbacks(ResumeCallback(tmp_path)))
    loaded = DQN.load(tmp_path / "resume" / "model.zip", atari(bonus=bonus), device=second)
    assert same_weights(copy.deepcopy(saved.policy).to(second), loaded.policy)
    running = callbacks(ResumeCallback(tmp_path))
    loaded.learn(120, running)
    assert (loaded._n_updates, loaded.replay_buffer.size(), running[-1].bonus.clock.updates) == (20, 120, 19)
    assert loaded.replay_buffer.sample(1).observations.device.type == second
    assert {int(state["step"]) for state in running[-1].bonus.method.optimiser.state.values()} == {11 + 19}


def test_graphed_actions_follow_the_weights_and_the_batch_size(exact_float32):
    policy = nature_dqn(atari(), device="cuda").policy
    rng = np.random.default_rng(0)
    for size in [4] * 6 + [*range(1, 12), 300]:
        stacks = rng.integers(256, size=(size, 84, 84, 4), dtype=np.uint8)
        policy.q_net.layers[9].weight.data.normal_()
        expected = copy.deepcopy(policy).cpu().predict(stacks)[0]
        assert np.array_equal(policy.predict(stacks)[0], expected)


@pytest.mark.parametrize("precision, recorded", [("float32", "tf32"), ("auto", "bfloat16")])
def test_the_zoo_trains_by_the_learner_and_records_the_number_format_that_it_used(precision, recorded, tmp_path):
    settings = "learning_starts:160", f"policy_kwargs:dict(precision={precision!r})"
    run = zoo_train(tmp_path, "--device", "cuda", hyperparams=settings)
    record = json.loads((run / "sb3_novelty.json").read_text())
    assert (record["device"], record["precision"], record["updates"]["by_learner"]) == ("cuda", recorded, True)
    assert DQN.load(run / "resume" / "model.zip", device="cpu")._n_updates == 10
