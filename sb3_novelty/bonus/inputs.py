"""Observations as network inputs."""

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.bonus.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task

_SAMPLE_BATCHES, _MAX_SAMPLE_VALUES = 16, 2**26
_CLIP = 10.0


class Standardiser(nn.Module):
    """Subtracts the mean observation and divides by the spread, giving flat float32 tensors.

    Atari frames are nearly all background: on raw pixels, an autoencoder learns the mean frame and nothing else.

    :param each_pixel: Give each pixel a spread of its own, as each value of a vector has.
    """

    mean: th.Tensor
    spread: th.Tensor

    def __init__(self, task: Task, each_pixel: bool = False) -> None:
        super().__init__()
        self.each_pixel = each_pixel
        self.is_image = task.is_image
        self.register_buffer("mean", th.zeros(task.observation_size))
        self.register_buffer("spread", th.ones(task.observation_size))

    def fit(self, experience: Experience) -> np.ndarray:
        """Measure a sample of observations, and return it flattened."""
        batches = min(_SAMPLE_BATCHES, _MAX_SAMPLE_VALUES // (128 * len(self.mean)))
        sample = np.concatenate([experience.sample(128).next_observations for _ in range(batches)])
        sample = sample.reshape(len(sample), -1)
        spreads = th.as_tensor(sample).float().std(0)
        varying = th.as_tensor(np.ptp(sample, axis=0) > 0)
        if not varying.any():
            self.spread.fill_(1)
        elif self.is_image and self.each_pixel:
            self.spread.copy_(spreads.clamp(min=1))  # one shade of grey
        elif self.is_image:
            # Pixels share their units, and one that seldom changes should not count for more.
            self.spread.fill_(spreads.square().mean().sqrt())
        else:
            self.spread.copy_(th.where(varying, spreads, spreads[varying].median()))
        self.mean.copy_(th.as_tensor(sample.mean(0, np.float64)))
        return sample

    def forward(self, observations: np.ndarray | th.Tensor) -> th.Tensor:
        values = (th.as_tensor(observations, device=self.mean.device).flatten(1) - self.mean) / self.spread
        # A feature that barely moved in the sample could otherwise swamp all the others.
        return values if self.is_image else values.clamp(-_CLIP, _CLIP)


def feature_network(task: Task, features: int) -> nn.Module:
    """From standardised observations to features: for images, the four small convolutions of Pathak et al. (2017)."""
    if not task.is_image or min(task.observation_shape[1:]) < 16:
        return Mlp([task.observation_size, 128, 128, features])
    channels, *sides = task.observation_shape
    # That paper works on 42x42 frames.
    layers: list[nn.Module] = [nn.Unflatten(1, task.observation_shape), nn.AvgPool2d(2 if min(sides) > 64 else 1)]
    for inputs in (channels, 32, 32, 32):
        convolution = nn.Conv2d(inputs, 32, 3, stride=2, padding=1)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.ELU()]
    body = nn.Sequential(*layers, nn.Flatten())
    return body.append(nn.Linear(body(th.zeros(1, task.observation_size)).shape[1], features))
