"""A user's own encoder."""

from copy import deepcopy

import torch as th
from torch import nn

from sb3_novelty.bonus.encoders.base import Encoder
from sb3_novelty.bonus.task import Task


class FrozenEncoder(Encoder):
    """:param network: It is copied, so the user's stays as it is."""

    can_be_graphed = False

    def __init__(self, task: Task, network: nn.Module) -> None:
        super().__init__(task)
        self.network = deepcopy(network).to(task.device).requires_grad_(False)
        try:
            self.code_size = self(th.zeros(1, *task.observation_shape, device=task.device)).numel()
        except RuntimeError as error:
            raise ValueError(
                f"The encoder must take a float batch of observations of shape {task.observation_shape}."
            ) from error

    def forward(self, observations: th.Tensor) -> th.Tensor:
        # Updates put the whole method in training mode, which would switch on the encoder's dropout or batch norm.
        codes = self.network.eval()(observations / 255 if self.task.is_image else observations)
        return codes.float().reshape(len(observations), -1)
