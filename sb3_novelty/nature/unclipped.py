"""Spare an update the gradient-norm clip, where the limit is infinite."""

import math

import torch as th
from stable_baselines3 import DQN

from sb3_novelty.hooks import call_stack

_TRAIN = DQN.train.__code__


class SkipClip:
    """``DQN.train`` measures and rescales every gradient even then, which is a twentieth of the run's time.

    It passes over a weight that has no gradient. So each gradient is set aside as the backward pass ends, and
    put back as the optimiser's step begins. The update is the same to the last bit.
    """

    def __init__(self, model: DQN) -> None:
        self._model = model
        self._aside: dict[th.Tensor, th.Tensor] = {}
        optimizer = model.policy.optimizer
        weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
        self._hooks = [weight.register_post_accumulate_grad_hook(self._set_aside) for weight in weights]
        self._hooks.append(optimizer.register_step_pre_hook(self._put_back))

    def _set_aside(self, weight: th.Tensor) -> None:
        if self._model.max_grad_norm != math.inf or weight.grad is None:
            return
        # Any other backward pass, such as a callback's saliency map, keeps its gradients.
        if any(frame.f_code is _TRAIN for frame in call_stack()):
            self._aside[weight], weight.grad = weight.grad, None

    def _put_back(self, *_: object) -> None:
        while self._aside:
            weight, grad = self._aside.popitem()
            weight.grad = grad

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()
