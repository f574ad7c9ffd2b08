"""The forward model, on the codes of a user's own encoder."""

from copy import deepcopy

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.bonus.methods.forward_model import ForwardModelMethod
from sb3_novelty.bonus.task import Task, Transitions
from sb3_novelty.settings import Positive


class OwnEncoder(ForwardModelMethod):
    """
    :param encoder: Maps a batch of observations to codes; a frozen copy is used. Images arrive as
        (channels, height, width) in [0, 1], and anything else as a flat vector.
    :param learning_rate: Adam's, for the forward model. ``None``: chosen from the size of the observations.
    """

    def __init__(self, task: Task, encoder: nn.Module | None = None, learning_rate: Positive | None = None) -> None:
        if not isinstance(encoder, nn.Module):
            raise TypeError(f'method="encoder" needs encoder=<a torch.nn.Module>, not {encoder!r}.')
        frozen = deepcopy(encoder).to(task.device).eval().requires_grad_(False)
        try:
            code_size = frozen(th.zeros(1, *task.observation_shape, device=task.device)).numel()
        except RuntimeError as error:
            raise ValueError(
                f"The encoder must take a float batch of observations of shape {task.observation_shape}."
            ) from error
        super().__init__(task, code_size, learning_rate)
        self.encoder = frozen

    def encode(self, batch: Transitions) -> tuple[np.ndarray, np.ndarray]:
        both = self.task.tensor(np.concatenate([batch.observations, batch.next_observations]))
        # Updates put the whole method in training mode, which would switch on the encoder's dropout or batch norm.
        codes = self.encoder.eval()(both / 255 if self.task.is_image else both)
        current, following = codes.float().reshape(2, len(batch.actions), -1).numpy(force=True)
        return current, following
