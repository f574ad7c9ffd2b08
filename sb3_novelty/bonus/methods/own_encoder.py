"""The forward model, on the codes of a user's own encoder."""

from torch import nn

from sb3_novelty.bonus.encoders.frozen import FrozenEncoder
from sb3_novelty.bonus.methods.forward_model import ForwardModelMethod
from sb3_novelty.bonus.task import Task
from sb3_novelty.common.settings import Positive


class OwnEncoder(ForwardModelMethod):
    """
    :param encoder: Maps a batch of observations to codes; a frozen copy is used. Images arrive as
        (channels, height, width) in [0, 1], and anything else as a flat vector.
    :param learning_rate: Adam's, for the forward model. ``None``: chosen from the size of the observations.
    """

    def __init__(self, task: Task, encoder: nn.Module | None = None, learning_rate: Positive | None = None) -> None:
        if not isinstance(encoder, nn.Module):
            raise TypeError(f'method="encoder" needs encoder=<a torch.nn.Module>, not {encoder!r}.')
        super().__init__(task, FrozenEncoder(task, encoder), learning_rate)
