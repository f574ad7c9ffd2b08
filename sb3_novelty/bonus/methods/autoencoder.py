"""The forward model on the code of a plain or a denoising autoencoder, and their control."""

from typing import Any, Literal

import numpy as np

from sb3_novelty.bonus.encoders.base import Training
from sb3_novelty.bonus.encoders.dense import DenseEncoder
from sb3_novelty.bonus.encoders.patches import PatchEncoder
from sb3_novelty.bonus.methods.forward_model import ForwardModelMethod
from sb3_novelty.bonus.rarity import Rarity
from sb3_novelty.bonus.task import Step, Task, Transitions
from sb3_novelty.common.settings import BelowOne, Count, CountFromZero, Positive
from sb3_novelty.kernels.trail import leave_trail

Architecture = Literal["patches", "dense"]
_TRAIL_STEPS = 32


class _BuiltInEncoder(ForwardModelMethod):
    """The forward model's error is weighted by how new the next observation is.

    On a frame, the error is mostly motion, and is as large for a step back as for a step on. So each patch's error counts as
    far as that patch shows something that it has not shown lately. On a vector, the error is as large for an untried action
    that leads back to a known state as for one that leads on. So it counts as far as the next observation is rare.
    """

    unsaved = (*ForwardModelMethod.unsaved, "_latest", "_rarity")

    def __init__(
        self,
        task: Task,
        architecture: Architecture | None,
        hidden_sizes: tuple[int, ...] | None,
        learning_rate: float | None,
        trail: int | None,
        rarity: bool | None,
        training: Training | None,
    ) -> None:
        self.architecture = architecture or ("patches" if task.is_image and hidden_sizes is None else "dense")
        if self.architecture == "patches" and not task.is_image:
            raise ValueError('architecture="patches" needs uint8 images, and these observations are vectors. Use "dense".')
        if self.architecture == "dense" and hidden_sizes is not None and len(hidden_sizes) < 2:
            raise ValueError(f"hidden_sizes needs at least two widths, such as [128, 32], not {list(hidden_sizes)}.")
        if self.architecture == "dense" and trail:
            raise ValueError('trail weights patches, and architecture="dense" has none. Leave trail out, or set it to 0.')
        if task.is_image and rarity:
            raise ValueError("rarity is for vectors, and these observations are images. Leave it out.")
        if self.architecture == "dense" and training and training.dropout:
            learning_rate = learning_rate or task.defaults.dense_denoising_learning_rate
        encoder_class = PatchEncoder if self.architecture == "patches" else DenseEncoder
        super().__init__(task, encoder_class(task, hidden_sizes, training), learning_rate)
        self._trail_steps = _TRAIL_STEPS if trail is None and self.architecture == "patches" else trail or 0
        self._latest = self.trails = np.empty(0, np.float32)
        self._rarity = None if task.is_image or rarity is False else Rarity(task.observation_size)

    def errors(self, batch: Transitions) -> np.ndarray:
        self._latest = self.errors_by_place(batch)
        return self._latest.sum(1)

    def observe(self, step: Step) -> np.ndarray | None:
        before, _, after = step.transitions
        if self._rarity is not None:
            return self._rarity(after)
        if not (isinstance(self.encoder, PatchEncoder) and self._trail_steps and len(self._latest) == len(after)):
            return None
        if len(self.trails) != len(after):
            self.trails = np.stack([before, before], 1).astype(np.float32)
        if step.starts.any():
            self.trails[step.starts] = before[step.starts, None]
        fresh = leave_trail(self.trails, before, after, 1 / self._trail_steps, self.encoder.side)
        # A patch that is all new, at the usual contrast, has a weight of about 1.
        return (self._latest * fresh).sum(1) / (self._latest.sum(1) * self.encoder.spread.item() ** 2 + 1e-30)

    def chosen_settings(self) -> dict[str, Any]:
        weights = {"trail": self._trail_steps, "rarity": self._rarity is not None}
        return {"architecture": self.architecture, "learning_rate": self.optimiser.defaults["lr"], **weights}

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), "rarity": self._rarity and self._rarity.get_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if self._rarity is not None and state.get("rarity"):
            self._rarity.set_state(state["rarity"])

    @staticmethod
    def settings_in(state: dict[str, Any]) -> dict[str, Any]:
        widths = [len(bias) for name, bias in state["networks"].items() if name.startswith("encoder.network.biases.")]
        if "encoder.standardiser.mean" in state["networks"]:
            down = tuple(widths[: len(widths) // 2 + 1])
            return {"architecture": "dense", "hidden_sizes": down, "rarity": bool(state.get("rarity"))}
        return {"architecture": "patches", "hidden_sizes": tuple(widths)}


class Autoencoder(_BuiltInEncoder):
    """Trains the encoder to reconstruct observations at each fit, and leaves it frozen in between.

    :param dropout: The share of the inputs that is dropped while training: a patch's pixels, or each dense layer's inputs.
    :param epochs: A fit's length, in passes over the transitions at hand.
    :param encoder_learning_rate: Adam's peak rate in a fit. ``None``: chosen for the architecture.
    :param hidden_sizes: The widths down to the bottleneck. ``None``: chosen for the architecture and the observations.
    :param learning_rate: Adam's, for the forward model. ``None``: chosen from the size of the observations.
    :param architecture: One small network shared by an image's ``"patches"``, or the Michigan paper's ``"dense"`` one.
        ``None``: patches for images, unless ``hidden_sizes`` is given.
    :param trail: With patches: for about this many steps, what a pixel has shown is not new. 0 leaves the errors as they are.
        ``None``: 32 with patches.
    :param rarity: Weight the error by the next observation's mean squared z-score in this run. ``None``: for vectors.
    """

    def __init__(
        self,
        task: Task,
        dropout: BelowOne = 0.0,
        epochs: Positive = 3.0,
        encoder_learning_rate: Positive | None = None,
        hidden_sizes: tuple[Count, ...] | None = None,
        learning_rate: Positive | None = None,
        architecture: Architecture | None = None,
        trail: CountFromZero | None = None,
        rarity: bool | None = None,
    ) -> None:
        super().__init__(
            task, architecture, hidden_sizes, learning_rate, trail, rarity, Training(dropout, epochs, encoder_learning_rate)
        )


class DenoisingAutoencoder(Autoencoder):
    """The autoencoder, trained with dropout."""

    def __init__(
        self,
        task: Task,
        dropout: BelowOne = 0.5,
        epochs: Positive = 3.0,
        encoder_learning_rate: Positive | None = None,
        hidden_sizes: tuple[Count, ...] | None = None,
        learning_rate: Positive | None = None,
        architecture: Architecture | None = None,
        trail: CountFromZero | None = None,
        rarity: bool | None = None,
    ) -> None:
        super().__init__(
            task, dropout, epochs, encoder_learning_rate, hidden_sizes, learning_rate, architecture, trail, rarity
        )


class RandomEncoder(_BuiltInEncoder):
    """The autoencoder's encoder, left untrained: a control that shows what its training adds."""

    def __init__(
        self,
        task: Task,
        hidden_sizes: tuple[Count, ...] | None = None,
        learning_rate: Positive | None = None,
        architecture: Architecture | None = None,
        trail: CountFromZero | None = None,
        rarity: bool | None = None,
    ) -> None:
        super().__init__(task, architecture, hidden_sizes, learning_rate, trail, rarity, None)
