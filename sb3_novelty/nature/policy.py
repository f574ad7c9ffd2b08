"""The Nature network and its optimiser, as a policy for SB3's ``DQN``."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_novelty.common.cuda_graph import GraphCache
from sb3_novelty.common.precision import Precision
from sb3_novelty.common.settings import checked
from sb3_novelty.kernels import q_network as kernels
from sb3_novelty.nature.network import STACK_SHAPE, NatureQNetwork, as_arrays
from sb3_novelty.nature.optimizer import NatureRMSprop

# A graph keeps its memory, and saves little on a batch this large.
_MAX_GRAPHED_BATCH = 256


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
        if observation_space.shape != STACK_SHAPE or observation_space.dtype != np.uint8:
            raise ValueError(
                f"NaturePolicy needs stacks of 4 grey 84x84 frames, but the observations are {observation_space}. "
                "Use NatureAtariWrapper and VecFrameStack(env, 4), which is `frame_stack: 4` in the zoo. "
                "Leave VecNormalize out, which is `normalize` there."
            )
        self.precision = precision
        super().__init__(
            observation_space, action_space, lr_schedule, optimizer_class=optimizer_class, optimizer_kwargs=optimizer_kwargs
        )
        self._acting_graphs = GraphCache()

    def __getattr__(self, name: str) -> Any:
        if name == "quantile_net":
            raise AttributeError('NaturePolicy is for DQN, and has no quantile_net. With QR-DQN, use "CnnPolicy".')
        return super().__getattr__(name)

    def make_q_net(self) -> NatureQNetwork:  # type: ignore[override]
        assert isinstance(self.action_space, spaces.Discrete)
        return NatureQNetwork(self.observation_space, self.action_space, self.precision)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy actions. For a ``VecEnv``'s stacks, SB3's conversions would take as long as the network."""
        network: Any = self.q_net
        if isinstance(observation, np.ndarray) and observation.dtype == np.uint8 and observation.ndim == 4:
            stacks = observation if observation.shape[1:] == STACK_SHAPE else observation.transpose(0, 3, 1, 2)
            if stacks.shape[1:] == STACK_SHAPE and len(stacks) and (weights := self.plain_weights(network)):
                if network.suits_kernels(weights):
                    return kernels.forward(stacks, as_arrays(weights))[0].argmax(1), state
                if weights[0].is_cuda and len(stacks) <= _MAX_GRAPHED_BATCH:
                    return self._acting_graphs(self._greedy_actions, [stacks], weights), state
        return super().predict(observation, state, episode_start, deterministic)

    def plain_weights(self, network: nn.Module) -> list[nn.Parameter]:
        """As the network's own method, but none if a subclass of this policy chooses actions or networks in its own way."""
        usual = type(self)._predict is DQNPolicy._predict and isinstance(network, NatureQNetwork)
        return network.plain_weights() if usual else []  # type: ignore[operator]

    @th.no_grad()
    def _greedy_actions(self, stacks: th.Tensor) -> th.Tensor:
        return self._predict(stacks)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        inherited = super()._get_constructor_parameters()
        names = ("observation_space", "action_space", "lr_schedule", "optimizer_class", "optimizer_kwargs")
        return {**{name: inherited[name] for name in names}, "precision": self.precision}
