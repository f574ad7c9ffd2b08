"""The Q-network of Mnih et al. (2015), as a policy for SB3's ``DQN``."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_novelty.nature.optimizer import NatureRMSprop
from sb3_novelty.nature.patches import SCREEN, STACK
from sb3_novelty.nature.sparse_network import SparseHiddenLayers, in_kernel_layout
from sb3_novelty.precision import Precision, computing_in, q_network_precision
from sb3_novelty.settings import checked


class NatureQNetwork(BasePolicy):
    """Maps stacks of frames, valued 0 to 255, to Q-values. ``layers`` is the plain network on ``stacks / 255``."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Discrete, precision: Precision) -> None:
        super().__init__(observation_space, action_space)
        self.precision = precision
        self.layers = nn.Sequential(
            nn.Conv2d(STACK, 32, 8, stride=4, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(64 * 7 * 7, 512),
            nn.ReLU(),
            nn.Linear(512, int(action_space.n)),
        )
        weighted: list[Any] = [layer for layer in self.layers if isinstance(layer, nn.Conv2d | nn.Linear)]
        self._hidden = weighted[:-1]
        for layer in weighted:
            # With torch's default, gradients start far below the optimiser's eps and Breakout is not learnt.
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
        for layer in self._hidden[1:]:
            layer.weight.data = in_kernel_layout(layer.weight.data)

    def forward(self, obs: th.Tensor) -> th.Tensor:
        if obs.shape[1:] != (STACK, SCREEN, SCREEN):
            raise ValueError(f"The Q-network takes stacks of shape (batch, 4, 84, 84), not {tuple(obs.shape)}.")
        precision = q_network_precision(self.precision, obs.device)
        if obs.is_cpu and obs.dtype == th.uint8 and len(obs) and precision == "float32":
            weights, biases = [layer.weight for layer in self._hidden], [layer.bias for layer in self._hidden]
            hidden = SparseHiddenLayers.apply(obs, *weights, *biases).relu()
        else:
            with computing_in(precision, obs.device):
                hidden = self.layers[:-1](obs / 255)
        # The last layer is always float32: a bonus is far below bfloat16's spacing at Q = 1.
        return self.layers[-1](hidden.float())

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self(observation).argmax(dim=1)

    def set_training_mode(self, mode: bool) -> None:
        # No layer depends on the mode, and SB3 switches it three times for each update.
        self.training = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space, "precision": self.precision}


class NaturePolicy(DQNPolicy):
    """The Nature network with its optimiser.

    :param precision: ``"float32"``, ``"bfloat16"`` for the hidden layers, or ``"auto"``: bfloat16 on a GPU that has it.
    :param optimizer_class: The optimiser.
    :param optimizer_kwargs: Its settings, apart from the learning rate.
    """

    @checked
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        precision: Precision = "float32",
        optimizer_class: type[th.optim.Optimizer] = NatureRMSprop,
        optimizer_kwargs: dict[str, Any] | None = None,
    ) -> None:
        if observation_space.shape != (STACK, SCREEN, SCREEN) or observation_space.dtype != np.uint8:
            raise ValueError(
                f"NaturePolicy needs stacks of 4 grey 84x84 frames, but the observations are {observation_space}. "
                "Use NatureAtariWrapper and VecFrameStack(env, 4), which is `frame_stack: 4` in the zoo."
            )
        self.precision = precision
        super().__init__(
            observation_space, action_space, lr_schedule, optimizer_class=optimizer_class, optimizer_kwargs=optimizer_kwargs
        )

    def make_q_net(self) -> NatureQNetwork:  # type: ignore[override]
        assert isinstance(self.action_space, spaces.Discrete)
        return NatureQNetwork(self.observation_space, self.action_space, self.precision)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        inherited = super()._get_constructor_parameters()
        names = ("observation_space", "action_space", "lr_schedule", "optimizer_class", "optimizer_kwargs")
        return {**{name: inherited[name] for name in names}, "precision": self.precision}
