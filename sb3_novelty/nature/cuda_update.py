"""The DQN update on a GPU: one CUDA graph, during which the CPU draws the next batch."""

import math
from collections.abc import Callable

import numpy as np
import torch as th
from torch.nn import functional

from sb3_novelty.common.cuda_graph import CudaGraph
from sb3_novelty.nature.policy import NaturePolicy
from sb3_novelty.nature.update import Batch, clip_gradients, td_targets


class CudaUpdater:
    """The graph reads and writes the model's own tensors, so it sees every change that is made to them in place.

    :param clipped: Whether ``max_grad_norm`` is finite.
    """

    def __init__(self, policy: NaturePolicy, batch_size: int, double_q: bool, clipped: bool) -> None:
        self._policy, self._double_q, self._clipped = policy, double_q, clipped
        self._weights = list(policy.q_net.parameters())
        self._grads: list[th.Tensor | None] = []
        self._graph = CudaGraph([np.empty(2, np.float32), *Batch.empty(batch_size)], policy.device)
        self._target_stream = th.cuda.Stream(policy.device)
        self._drawn = False

    def update(self, draw: Callable[[Batch], None], max_grad_norm: float) -> float:
        assert self._clipped == (max_grad_norm != math.inf)
        settings, *batch = self._graph.inputs()
        if not self._drawn:
            draw(Batch(*batch))
            self._drawn = True
        settings[:] = self._policy.optimizer.param_groups[0]["lr"], max_grad_norm
        self._graph.launch(self._step)
        for weight, grad in zip(self._weights, self._grads, strict=True):
            weight.grad = grad  # in case a callback has cleared it
        draw(Batch(*self._graph.inputs()[1:]))
        return self._graph.result().item()

    def next_batch(self) -> Batch | None:
        return Batch(*self._graph.inputs()[1:]) if self._drawn else None

    def close(self) -> None:
        """Nothing is running between updates."""

    def _step(
        self, settings: th.Tensor, stacks: th.Tensor, actions: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> th.Tensor:
        observations, next_observations = stacks
        policy, current = self._policy, th.cuda.current_stream()
        learning_rate, max_grad_norm = settings
        # A batch of 32 fills a small part of a GPU, so the two networks run side by side.
        self._target_stream.wait_stream(current)
        with th.cuda.stream(self._target_stream), th.no_grad():
            next_online = policy.q_net(next_observations) if self._double_q else None
            targets = td_targets(rewards, discounts, policy.q_net_target(next_observations), next_online)
        values = policy.q_net(observations).gather(1, actions[:, None])[:, 0]
        current.wait_stream(self._target_stream)
        loss = functional.smooth_l1_loss(values, targets)

        self._grads = [grad.contiguous() for grad in th.autograd.grad(loss, self._weights)]
        for weight, grad in zip(self._weights, self._grads, strict=True):
            weight.grad = grad
        if self._clipped:
            clip_gradients(self._weights, max_grad_norm)
        policy.optimizer.step_at(learning_rate)  # type: ignore[attr-defined]
        return loss
