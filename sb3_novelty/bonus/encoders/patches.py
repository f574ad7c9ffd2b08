"""One small autoencoder, shared by all the patches of an image.

A dense autoencoder spends its capacity on what covers the most pixels, and the player covers few. This one
learns each distinct patch as often as any other, and each patch's code keeps its place in the image's.
"""

import math

import numpy as np
import torch as th
from torch.nn import functional

from sb3_novelty.bonus.encoders.base import Encoder, Training, minimise
from sb3_novelty.bonus.mlp import Mlp
from sb3_novelty.bonus.task import Experience, Task
from sb3_novelty.common.precision import computing_in
from sb3_novelty.kernels.foreground import foreground_patches

_PATCHES_PER_SIDE = 7
_SMALLEST_SIDE = 4
_SAMPLE_BATCHES, _FRAMES_PER_SAMPLE = 16, 128
_BATCH_SIZE = 256
_EMPTY_PER_BATCH, _MOVED_PER_BATCH = 32, 64
# A fit gains nothing from more than this many transitions, since their patches repeat.
_MAX_FIT_SIZE, _TRANSITIONS_PER_STEP = 16_000, 32
# A patch with less than this share of the usual contrast is not scaled up much further.
_FAINT = 0.75
# Of the pixels that are dropped, this share is replaced by noise, which teaches the encoder to ignore speckle.
_SPECKLED_SHARE = 1 / 16


class PatchEncoder(Encoder):
    """
    :param hidden_sizes: The widths down to a patch's code.
    :param training: ``None`` leaves the encoder random, and without a decoder.
    """

    background: th.Tensor
    spread: th.Tensor

    def __init__(self, task: Task, hidden_sizes: tuple[int, ...] | None, training: Training | None) -> None:
        super().__init__(task)
        channels, height, width = task.observation_shape
        self.side = side = max(math.ceil(math.sqrt(height * width) / _PATCHES_PER_SIDE), _SMALLEST_SIDE)
        self._rows, self._columns = math.ceil(height / side), math.ceil(width / side)
        sizes = [channels * side**2, *(hidden_sizes or (64, 10))]
        self.places = self._rows * self._columns
        self.code_size, self._training = self.places * sizes[-1], training
        self.network = Mlp(sizes)
        if training is not None:
            # Linear, or it would ignore speckle by itself, and the encoder would let speckle into the code.
            self.decoder = Mlp([sizes[-1], sizes[0]], start_at_zero=True)
        self.register_buffer("background", th.zeros(task.observation_shape))
        self.register_buffer("spread", th.ones(()))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        patches = self._cut(observations)
        return self.network(patches / self._contrast(patches)).view(len(observations), -1)

    def codes(self, observations: np.ndarray) -> np.ndarray:
        """The empty patches, which are most of them, are encoded once."""
        images = np.require(observations, requirements=["C", "W"])
        patches, places = foreground_patches(images, self.background.numpy(), self.side, _FAINT * self.spread.item())
        return self.network.infer(patches).take(places, axis=0).reshape(len(images), -1)

    def _cut(self, images: th.Tensor) -> th.Tensor:
        """What differs from the background, with a row for each patch of each image."""
        (count, channels, height, width), side = images.shape, self.side
        foreground = images - self.background
        if height % side or width % side:
            foreground = functional.pad(foreground, (0, -width % side, 0, -height % side))
        grid = foreground.reshape(count, channels, self._rows, side, self._columns, side)
        return grid.permute(0, 2, 4, 1, 3, 5).reshape(-1, channels * side**2)

    def _contrast(self, patches: th.Tensor) -> th.Tensor:
        """Divided by this, a faint sprite counts about as much as a bright one, or as a whole wall of a new room."""
        return th.hypot(
            th.linalg.vector_norm(patches, dim=1, keepdim=True) / math.sqrt(patches.shape[1]), _FAINT * self.spread
        )

    def fit(self, experience: Experience) -> dict[str, float]:
        frames = [self.task.tensor(experience.sample(_FRAMES_PER_SAMPLE).next_observations) for _ in range(2)]
        self.background.copy_(th.as_tensor(np.quantile(th.cat(frames).numpy(force=True), 0.5, axis=0, method="lower")))
        patches = self._distinct_patches(experience)
        self.spread.fill_(patches.square().mean().sqrt().item() or 1.0)
        return {} if self._training is None else self._train(patches, len(experience), self._training)

    def _distinct_patches(self, experience: Experience) -> th.Tensor:
        found: dict[bytes, None] = {}
        for _ in range(_SAMPLE_BATCHES):
            patches = self._cut(self.task.tensor(experience.sample(_FRAMES_PER_SAMPLE).next_observations))
            found.update(dict.fromkeys(map(np.ndarray.tobytes, patches.short().numpy(force=True))))
        return self.task.tensor(np.frombuffer(bytearray().join(found), np.int16).reshape(len(found), -1))

    def _train(self, patches: th.Tensor, transitions: int, training: Training) -> dict[str, float]:
        task, dropout, side = self.task, training.dropout, self.side

        def loss() -> th.Tensor:
            clean = patches[th.randint(len(patches), (_BATCH_SIZE,), device=task.device)]
            # Most patches of a frame are empty, and they are only one of the distinct ones.
            clean[:_EMPTY_PER_BATCH] = 0
            # A sprite may later stand anywhere in a patch, and a pixel that training never lit would be taken for noise.
            moved = clean[-_MOVED_PER_BATCH:].view(_MOVED_PER_BATCH, -1, side, side)
            moved.copy_(moved.roll(np.random.randint(side, size=2).tolist(), (2, 3)))
            seen = clean
            if dropout:
                chance, speckled = th.rand_like(clean), dropout * _SPECKLED_SHARE
                noise = (2 * chance / speckled - 1) * 255
                seen = th.where(chance < speckled, noise, clean * (chance >= dropout) / (1 - dropout))
            with computing_in(task.precision, task.device):
                output = self.decoder(self.network(seen / self._contrast(seen)))
            return functional.mse_loss(output.float(), clean / self._contrast(clean))

        steps = math.ceil(training.epochs * min(transitions, _MAX_FIT_SIZE) / _TRANSITIONS_PER_STEP)
        return minimise(task, self.parameters(), loss, steps, training.learning_rate or 5e-3)

    def over_image(self, amounts: np.ndarray) -> np.ndarray:
        (_, height, width), side = self.task.observation_shape, self.side
        by_patch = amounts.reshape(len(amounts), self._rows, self._columns, -1).sum(3) / side**2
        return by_patch.repeat(side, 1).repeat(side, 2)[:, :height, :width]

    @th.no_grad()
    def reconstruct(self, observations: np.ndarray) -> np.ndarray | None:
        if self._training is None:
            return None
        (count, channels, height, width), side = observations.shape, self.side
        patches = self._cut(self.task.tensor(observations))
        contrast = self._contrast(patches)
        # Dropout raised the contrast that training divided by, so a clean patch would come out too strong.
        rebuilt = self.decoder(self.network(patches / contrast)) * contrast * math.sqrt(1 - self._training.dropout)
        grid = rebuilt.view(count, self._rows, self._columns, channels, side, side)
        foreground = grid.permute(0, 3, 1, 4, 2, 5).reshape(count, channels, self._rows * side, self._columns * side)
        return (foreground[..., :height, :width] + self.background).numpy(force=True)
