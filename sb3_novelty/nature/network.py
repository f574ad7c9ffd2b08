"""The Q-network of Mnih et al. (2015): a plain torch module, with a quicker way to its values on a CPU."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_novelty.common.precision import Precision, computing_in, q_network_precision
from sb3_novelty.common.private_api import is_hooked, is_in_transform
from sb3_novelty.kernels import q_network as kernels
from sb3_novelty.kernels.matrices import sparse_product
from sb3_novelty.kernels.patches import SCREEN, STACK

STACK_SHAPE = (STACK, SCREEN, SCREEN)
_LAYER_TYPES = [*[nn.Conv2d, nn.ReLU] * 3, nn.Flatten, nn.Linear, nn.ReLU, nn.Linear]
# Of all but the last layer, whose size is the game's.
_SHAPES = [(32, STACK, 8, 8), (32,), (64, 32, 4, 4), (64,), (64, 64, 3, 3), (64,), (512, 3136), (512,)]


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
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                # With torch's default, gradients start far below the optimiser's eps and Breakout is not learnt.
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)

    def forward(self, obs: th.Tensor) -> th.Tensor:
        # Tracers, compilers and transforms can follow torch's own operations only.
        if type(obs) is th.Tensor and not (th.compiler.is_compiling() or th.jit.is_tracing() or is_in_transform()):
            if obs.shape[1:] != STACK_SHAPE:
                raise ValueError(f"The Q-network takes stacks of shape (batch, 4, 84, 84), not {tuple(obs.shape)}.")
            if obs.is_cpu and obs.dtype == th.uint8 and len(obs) and self.suits_kernels(weights := self.plain_weights()):
                return _KernelPass.apply(self, obs, *weights)
        return self.through_layers(obs)

    def through_layers(self, obs: th.Tensor) -> th.Tensor:
        """The Q-values by torch's own operations."""
        # cuDNN's tensor-core kernels want the channels last, and would otherwise convert at every layer.
        values = (obs.contiguous(memory_format=th.channels_last) if getattr(obs, "is_cuda", False) is True else obs) / 255
        if self.precision == "float32" or q_network_precision(self.precision, obs.device) == "float32":
            return self.layers(values)
        with computing_in("bfloat16", obs.device):
            hidden = self.layers[:-1](values)
        # The last layer is always float32: a bonus is far below bfloat16's spacing at Q = 1.
        return self.layers[-1](hidden.float())

    def plain_weights(self) -> list[nn.Parameter]:
        """Each layer's weight and bias; or none, if a hook or a changed layer means that no shortcut may be taken."""
        layers = list(self.layers)
        if type(self) is not NatureQNetwork or [*map(type, layers)] != _LAYER_TYPES or is_hooked([self, self.layers, *layers]):
            return []
        weights: list[Any] = [weight for depth in (0, 2, 4, 7, 9) for weight in (layers[depth].weight, layers[depth].bias)]
        plain = all(type(weight) is nn.Parameter and weight.dtype == th.float32 for weight in weights)
        return weights if plain and [weight.shape for weight in weights[:-2]] == _SHAPES else []

    def suits_kernels(self, weights: list[nn.Parameter]) -> bool:
        """Whether the CPU kernels can compute with these :meth:`plain_weights`."""
        # On a CPU, "auto" is float32.
        usable = bool(weights) and self.precision != "bfloat16"
        return usable and all(weight.is_cpu and weight.is_contiguous() for weight in weights)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        return self(observation).argmax(dim=1)

    def set_training_mode(self, mode: bool) -> None:
        # SB3 switches the mode three times for each update, and none of the usual layers depends on it.
        if [*map(type, self.layers)] == _LAYER_TYPES:
            self.training = mode
        else:
            self.train(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space, "precision": self.precision}


def as_arrays(weights: Any) -> tuple[np.ndarray, ...]:
    """Views of the weights' own memory."""
    return tuple(weight.detach().numpy() for weight in weights)


class _KernelPass(th.autograd.Function):
    """The kernels under autograd, for ``DQN.train`` and for users' own losses."""

    @staticmethod
    def forward(ctx: Any, network: NatureQNetwork, stacks: th.Tensor, *weights: th.Tensor) -> th.Tensor:
        values, ctx.activations = kernels.forward(stacks.numpy(), as_arrays(weights))
        ctx.network, ctx.stacks = network, stacks
        ctx.save_for_backward(*weights)
        return th.tensor(values)

    @staticmethod
    def backward(ctx: Any, values_grad: th.Tensor) -> tuple[th.Tensor | None, ...]:
        weights = ctx.saved_tensors
        if th.is_grad_enabled():
            # The caller wants to differentiate these gradients in turn.
            wanted = [weight for weight in weights if weight.requires_grad]
            found = iter(th.autograd.grad(ctx.network.through_layers(ctx.stacks), wanted, values_grad, create_graph=True))
            return None, None, *(next(found) if weight.requires_grad else None for weight in weights)
        grads, factors = kernels.backward(ctx.activations, values_grad.numpy(), as_arrays(weights))
        grads[kernels.WIDE_WEIGHT] = wide = th.empty_like(weights[kernels.WIDE_WEIGHT])
        sparse_product(*factors, wide.numpy())
        return None, None, *map(th.as_tensor, grads)
