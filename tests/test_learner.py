"""The learner against ``DQN.train``, on a CPU and, where there is one, on a GPU."""

import copy
import threading
import zipfile

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from support import Constant, Watch, atari, nature_dqn, same_weights
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_novelty import FrameReplayBuffer, NatureScheduleCallback, NoveltyCallback
from sb3_novelty.nature.learner import Learner

RECIPE = {"max_grad_norm": np.inf, "train_freq": 1, "exploration_initial_eps": 0.5, "exploration_final_eps": 0.5}


def recipe(device="cpu", game="Seaquest", bonus=None, **settings):
    return nature_dqn(atari(game, 4, bonus), device=device, **{**RECIPE, **settings})


@pytest.fixture
def drawn(monkeypatch):
    """The samples that the learner draws, as ``sample`` would give them on a CPU."""
    batches, sample_into = [], FrameReplayBuffer.sample_into

    def record(buffer, stacks):
        samples = sample_into(buffer, stacks)
        batches.append(ReplayBufferSamples(*(None if column is None else th.tensor(column) for column in samples)))
        return samples

    monkeypatch.setattr(FrameReplayBuffer, "sample_into", record)
    return batches


class Shadow(BaseCallback):
    """Repeats each update with SB3's own ``train`` on a CPU, from the same state and on the same batches."""

    def __init__(self, drawn, double_q=False):
        super().__init__()
        self.drawn, self.double_q, self.before, self.compared = drawn, double_q, None, 0

    def _on_training_start(self):
        model = self.model
        self.twin = nature_dqn(atari(), gamma=model.gamma, seed=None)
        self.twin.set_logger(copy.deepcopy(model.logger))
        if self.double_q:
            online, target = self.twin.q_net, self.twin.q_net_target
            self.twin.q_net_target = lambda stacks: target(stacks).gather(1, online(stacks).argmax(1, keepdim=True))

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        if self.model.num_timesteps > self.model.learning_starts:
            self.twin.set_parameters(copy.deepcopy(self.model.get_parameters()))
            self.before = th.nn.utils.parameters_to_vector(self.twin.q_net.parameters()).detach()

    def _on_rollout_start(self):
        if self.before is None:
            return
        model, twin, steps = self.model, self.twin, self.model.gradient_steps
        # The last batch is for the next update.
        batches = iter(self.drawn[-steps - 1 : -1])
        twin.replay_buffer.sample = lambda *_, **__: next(batches)
        twin.max_grad_norm, twin.lr_schedule = model.max_grad_norm, model.lr_schedule
        twin._current_progress_remaining = model._current_progress_remaining
        twin.train(steps, model.batch_size)

        ours, theirs = (th.nn.utils.parameters_to_vector(m.q_net.parameters()).detach().cpu() for m in (model, twin))
        # A ReLU that is within rounding of 0 can fall either way, and with it one sample's gradient through that unit.
        assert (ours - theirs).norm() < 0.01 * (theirs - self.before).norm()
        for mine, expected in zip(model.q_net.parameters(), twin.q_net.parameters(), strict=True):
            assert (mine.grad.cpu() - expected.grad).norm() < 0.02 * expected.grad.norm()
        for name in ("train/loss", "train/learning_rate"):
            assert model.logger.name_to_value[name] == pytest.approx(twin.logger.name_to_value[name], rel=1e-3)
        self.compared += 1


def shrink_through_data(watch):
    if watch.n_calls % 3 == 0:
        watch.model.q_net.layers[7].weight.data[5] *= -2
    if watch.n_calls % 4 == 0:
        watch.model.q_net_target.layers[9].bias.data += 1
        watch.model.policy.optimizer.zero_grad()


VARIANTS = {
    "the recipe": {},
    "a clip and a schedule": {"max_grad_norm": 0.05, "learning_rate": lambda left: 1e-3 * left, "gamma": 0.5},
    "3-step returns": {"replay_buffer_kwargs": {"n_steps": 3}, "batch_size": 7, "gradient_steps": 2},
    "a target that always moves": {"target_update_interval": 4, "tau": 0.5},
}


@pytest.mark.parametrize("variant", [*VARIANTS, "double_q", "a callback that writes weights"])
def test_each_update_is_sb3s_on_the_same_batch(variant, device, drawn):
    th.set_num_threads(2)
    model = recipe(device, **{"target_update_interval": 20, **VARIANTS.get(variant, {})})
    shadow = Shadow(drawn, variant == "double_q")
    writer = Watch(shrink_through_data if "writes" in variant else lambda _: None)
    model.learn(72, [NatureScheduleCallback(double_q=shadow.double_q), writer, shadow], log_interval=None)
    assert shadow.compared == 7 and model._n_updates == 8 * model.gradient_steps == len(drawn) - 1


def test_an_exact_bonus_reaches_the_learners_td_target(device):
    model = recipe(device, "Pong", {"method": Constant, "beta": 0.25, "scale": "max"}, learning_rate=0)
    for network in (model.q_net, model.q_net_target):
        network.layers[9].weight.data.zero_()
    model.learn(44, NoveltyCallback())
    model.replay_buffer.reset()
    watch = Watch(lambda _: model.logger.name_to_value.get("train/loss"))
    model.learn(20, [NatureScheduleCallback(), NoveltyCallback(), watch], reset_num_timesteps=False)
    assert watch.seen[1:] == [0.25**2 / 2] * 4


def test_a_seed_gives_the_same_run_on_any_number_of_threads(device):
    def run(threads, seed=0):
        th.set_num_threads(threads)
        model = recipe(device, seed=seed, target_update_interval=40).learn(160, NatureScheduleCallback())
        assert th.get_num_threads() == threads
        return model.policy

    first = run(1)
    assert same_weights(first, run(2)) and same_weights(first, run(4)) and not same_weights(first, run(2, seed=1))


def test_no_weight_changes_while_a_callback_runs(device):
    def changes(watch):
        before = copy.deepcopy(watch.model.policy)
        threading.Event().wait(0.05)
        return not same_weights(before, watch.model.policy)

    th.set_num_threads(2)
    watch = Watch(changes)
    recipe(device).learn(60, [NatureScheduleCallback(), watch])
    assert watch.seen == [False] * 15


def test_weights_and_averages_that_are_replaced_in_mid_run_are_the_ones_that_train(device, tmp_path):
    def reload(watch):
        if watch.n_calls == 16:
            watch.model.set_parameters(tmp_path / "other")
            for weight in watch.model.q_net.parameters():
                weight.data = weight.data.clone()
        return copy.deepcopy(watch.model.policy.optimizer.state_dict()["state"].get(9))

    other = recipe(device, seed=1).learn(48)
    other.save(tmp_path / "other")
    watch = Watch(reload)
    model = recipe(device).learn(72, [NatureScheduleCallback(), watch])
    assert not th.equal(watch.seen[15]["square_avg"], watch.seen[16]["square_avg"])
    assert 0 < (model.q_net.layers[9].weight - other.q_net.layers[9].weight).abs().max() < 0.01


def test_a_zip_holds_no_trace_of_the_learner_and_nor_does_the_model_afterwards(tmp_path):
    model = recipe().learn(48, [NatureScheduleCallback(), Watch(lambda watch: watch.model.save(tmp_path / "model"))])
    assert vars(DQN.load(tmp_path / "model")).keys() <= vars(model).keys() and "train" not in vars(model)
    assert b"learner" not in zipfile.ZipFile(tmp_path / "model.zip").read("data")


def test_a_learner_that_an_exception_left_behind_is_replaced():
    th.set_num_threads(2)
    model = recipe()
    with pytest.raises(ZeroDivisionError):
        model.learn(99, [NatureScheduleCallback(), Watch(lambda watch: 1 / (13 - watch.n_calls))])
    model.learn(8, NatureScheduleCallback(), reset_num_timesteps=False)
    assert model._n_updates == 4 and "train" not in vars(model) and th.get_num_threads() == 2


class OwnTrain(DQN):
    def train(self, gradient_steps, batch_size=100):
        super().train(gradient_steps, batch_size)


class OwnBuffer(FrameReplayBuffer):
    pass


UNCOVERED = {
    "own train": lambda model: setattr(model, "__class__", OwnTrain),
    "adam": lambda model: setattr(model.policy, "optimizer", th.optim.Adam(model.q_net.parameters())),
    "stock buffer": lambda model: setattr(
        model, "replay_buffer", ReplayBuffer(99, model.observation_space, model.action_space, "cpu", 4)
    ),
    "own buffer": lambda model: setattr(model.replay_buffer, "__class__", OwnBuffer),
    "forward hook": lambda model: model.q_net.layers[3].register_forward_hook(lambda *call: call[2] / 2),
    "gradient hook": lambda model: model.q_net.layers[0].weight.register_hook(lambda grad: -grad),
    "optimiser hook": lambda model: model.policy.optimizer.register_step_post_hook(lambda *_: None),
    "frozen layer": lambda model: model.q_net.layers[0].requires_grad_(False),
    "other activation": lambda model: model.q_net.layers.__setitem__(8, th.nn.Tanh()),
}


@pytest.mark.parametrize("name", UNCOVERED)
def test_what_the_learner_does_not_cover_takes_sb3s_path_and_refuses_double_q(name):
    def changed():
        model = recipe()
        UNCOVERED[name](model)
        return model

    plain = changed().learn(48)
    assert plain._n_updates == 2 and same_weights(changed().learn(48, NatureScheduleCallback()).policy, plain.policy)
    with pytest.raises(ValueError, match="double_q needs"):
        Learner(plain, double_q=True).attach()


def test_a_hook_on_every_optimiser_sees_each_update():
    seen = []
    with register_optimizer_step_post_hook(lambda optimiser, *_: seen.append(optimiser)):
        model = recipe().learn(48, NatureScheduleCallback())
    assert seen == [model.policy.optimizer] * 2
