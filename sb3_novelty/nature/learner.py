"""Does the updates of one DQN model, in the place of ``DQN.train``."""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import DQN

from sb3_novelty.common import private_api
from sb3_novelty.common.machine import core_limit
from sb3_novelty.nature.cpu_update import CpuUpdater
from sb3_novelty.nature.cuda_update import CudaUpdater
from sb3_novelty.nature.optimizer import NatureRMSprop
from sb3_novelty.nature.policy import NaturePolicy
from sb3_novelty.nature.update import Batch, Updater


class Learner:
    """Its updates are ``DQN.train``'s within rounding, but each batch is drawn at the end of the update before.

    Whenever the model is set up in a way that the learner does not cover, the update is left to SB3.

    :param double_q: Use Double DQN's targets. SB3 has none, so such a set-up is then an error.
    """

    def __init__(self, model: DQN, double_q: bool = False) -> None:
        self._model: Any = model
        self._double_q = double_q
        self._updater: Updater | None = None
        self._made_for: tuple = ()
        self._resumed_batch: Batch | None = None

    def attach(self) -> bool:
        """Take over the model's updates, unless it has a ``train`` of its own. Return whether they are covered now."""
        model = self._model
        # An exception ends learn() without a word to any callback.
        if isinstance(earlier := getattr(vars(model).get("train"), "__self__", None), Learner):
            earlier.detach()
        if getattr(model.train, "__func__", None) is not DQN.train:
            return self._leave_to_sb3(f"{type(model).__name__} has a train method of its own")
        covered = self._is_covered(*self._weights())
        self._sb3_train = private_api.override(model, "train", self.train)
        return covered

    def detach(self) -> None:
        self._close_updater()
        if vars(self._model).get("train") == self.train:
            private_api.remove_override(self._model, "train", self._sb3_train)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        model, (online, target) = self._model, self._weights()
        if not self._is_covered(online, target):
            self._close_updater()
            self._sb3_train(gradient_steps, batch_size)
            return
        private_api.update_learning_rate(model)
        updater = self._updater_for(online, target, batch_size)
        losses = [updater.update(self._draw, model.max_grad_norm) for _ in range(gradient_steps)]
        model.logger.record("train/n_updates", private_api.count_updates(model, gradient_steps), exclude="tensorboard")
        model.logger.record("train/loss", sum(losses) / len(losses))

    def next_batch(self) -> list[np.ndarray] | None:
        """The batch that is drawn for the next update, which a checkpoint needs to repeat the run."""
        batch = self._resumed_batch or (self._updater and self._updater.next_batch())
        return [column.copy() for column in batch] if batch else None

    def set_next_batch(self, columns: list[np.ndarray] | None) -> None:
        """Call this before the first update."""
        self._resumed_batch = Batch(*columns) if columns and len(columns[-1]) == self._model.batch_size else None

    def _weights(self) -> tuple[list, list]:
        model = self._model
        if not isinstance(model.policy, NaturePolicy):
            return [], []
        if (model.q_net, model.q_net_target) != (model.policy.q_net, model.policy.q_net_target):
            return [], []
        return model.policy.plain_weights(model.q_net), model.policy.plain_weights(model.q_net_target)

    def _is_covered(self, online: list, target: list) -> bool:
        model, optimizer = self._model, self._model.policy.optimizer
        if not (online and target):
            return self._leave_to_sb3("the policy is not a NaturePolicy with its own layers and no hooks")
        in_kernels = model.q_net.suits_kernels(online) and model.q_net_target.suits_kernels(target)
        if not (in_kernels or online[0].is_cuda):
            return self._leave_to_sb3("the network is neither in float32 on a CPU, nor on a CUDA GPU")
        if (
            type(optimizer) is not NatureRMSprop
            or "step" in vars(optimizer)
            or private_api.is_update_hooked(online, optimizer)
        ):
            return self._leave_to_sb3("the optimiser is not a NatureRMSprop without hooks")
        if [id(weight) for weight in optimizer.param_groups[0]["params"] if weight.requires_grad] != [*map(id, online)]:
            return self._leave_to_sb3("the optimiser does not train every layer at one rate")
        if not getattr(model.replay_buffer, "can_sample_into", False) or model.get_vec_normalize_env() is not None:
            return self._leave_to_sb3("the samples do not come straight from a FrameReplayBuffer")
        return True

    def _leave_to_sb3(self, reason: str) -> bool:
        if self._double_q:
            raise ValueError(f"double_q needs sb3-novelty's learner, and {reason}. Change that, or leave double_q out.")
        return False

    def _updater_for(self, online: list, target: list, batch_size: int) -> Updater:
        """An updater holds on to the model's memory and to a batch, so it is made anew when either is out of date."""
        model, optimizer = self._model, self._model.policy.optimizer
        clipped, group = model.max_grad_norm != math.inf, optimizer.param_groups[0]
        memory = [tensor.data_ptr() for tensor in (*online, *target, *optimizer.averages(online))]
        needed_for = memory, optimizer, model.replay_buffer, batch_size, model.gamma, clipped, group["alpha"], group["eps"]
        if self._updater is None or needed_for != self._made_for:
            self._close_updater()
            if online[0].is_cuda:
                self._updater = CudaUpdater(model.policy, batch_size, self._double_q, clipped)
            else:
                self._updater = CpuUpdater(online, target, optimizer, batch_size, self._double_q, usable_threads())
            self._made_for = needed_for
        return self._updater

    def _close_updater(self) -> None:
        updater, self._updater = self._updater, None
        if updater is not None:
            updater.close()

    def _draw(self, batch: Batch) -> None:
        resumed, self._resumed_batch = self._resumed_batch, None
        if resumed is not None:
            for column, saved in zip(batch, resumed, strict=True):
                column[...] = saved
            return
        samples = self._model.replay_buffer.sample_into(batch.stacks)
        discounts = self._model.gamma if samples.discounts is None else samples.discounts
        batch.actions[:], batch.rewards[:] = samples.actions[:, 0], samples.rewards[:, 0]
        batch.discounts[:] = ((1 - samples.dones) * discounts)[:, 0]


def usable_threads() -> int:
    """torch's thread count, so that the zoo's ``--num-threads`` rules ours too; but no more than there are cores."""
    return min(th.get_num_threads(), core_limit())
