"""The DQN update on a CPU: the kernels without autograd, and a second thread for half of the work.

The weights change only inside ``update``. Between two calls, the second thread only reads them, to find the
next gradient while the envs are stepped.
"""

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch import nn

from sb3_novelty.kernels import q_network as kernels
from sb3_novelty.kernels.matrices import sparse_product
from sb3_novelty.nature.network import as_arrays
from sb3_novelty.nature.optimizer import NatureRMSprop
from sb3_novelty.nature.update import Batch, clip_gradients, td_targets

# A prime under the wide weight's 512 rows and 3,136 columns, so that a sample touches every unit's weights.
_SAMPLING_STRIDE = 509


class _Gradient(NamedTuple):
    loss: float
    grads: list
    wide_factors: tuple


class _SameThread(Executor):
    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*args, **kwargs))
        return future


class CpuUpdater:
    """
    :param online: The Q-network's plain weights.
    :param target: The target network's.
    :param threads: With two or more, one is taken from torch until :meth:`close`. The results are the same.
    """

    def __init__(
        self,
        online: list[nn.Parameter],
        target: list[nn.Parameter],
        optimizer: NatureRMSprop,
        batch_size: int,
        double_q: bool,
        threads: int,
    ) -> None:
        self._weights, self._online, self._target = online, as_arrays(online), as_arrays(target)
        self._optimizer, self._double_q = optimizer, double_q
        self._stepped = optimizer.flat_arrays(online)  # type: ignore[arg-type]
        # The spare one is drawn while the helper may still be reading the other.
        self._batch, self._spare, self._drawn = Batch.empty(batch_size), Batch.empty(batch_size), False
        self._wide_grad = th.empty_like(online[kernels.WIDE_WEIGHT]).numpy()
        self._gradient: Future[_Gradient] | None = None
        self._weights_seen: tuple[list[bytes], ...] = ()
        self._torch_threads = th.get_num_threads()
        self._helper = _SameThread() if threads < 2 else ThreadPoolExecutor(1, initializer=th.set_num_threads, initargs=(1,))
        # torch's idle threads spin, and would take the helper's core.
        th.set_num_threads(max(self._torch_threads - 1, 1) if threads > 1 else self._torch_threads)

    def update(self, draw: Callable[[Batch], None], max_grad_norm: float) -> float:
        # SB3 copies the target network between updates, and a callback may write to either network.
        target_seen = _sample(self._target)
        undisturbed = not self._drawn or (_sample(self._online), target_seen) == self._weights_seen
        if not self._drawn:
            draw(self._batch)
            self._drawn = True
        if self._gradient is None or not undisturbed:
            self._gradient = self._start_gradient()
        gradient, self._gradient = self._gradient, None

        step = self._helper.submit(self._step, gradient, max_grad_norm)
        try:
            draw(self._spare)
            self._batch, self._spare = self._spare, self._batch
            # Where the weights are written after every step, a gradient that was started now would be wasted.
            if undisturbed:
                self._gradient = self._start_gradient(step)
        finally:
            self._weights_seen = step.result(), target_seen
        return gradient.result().loss

    def next_batch(self) -> Batch | None:
        return self._batch if self._drawn else None

    def close(self) -> None:
        self._helper.shutdown()
        th.set_num_threads(self._torch_threads)

    def _start_gradient(self, step: Future | None = None) -> Future[_Gradient]:
        """The helper's jobs run in order, so those that read the online network come after any step that is under way."""
        batch = self._batch
        forward = self._helper.submit(kernels.forward, batch.stacks[0], self._online)
        features, _ = kernels.convolve(batch.stacks[1], self._target)
        # This thread takes the rest if it would otherwise wait for the step. The values are the same on either.
        thread = self._helper if step is not None and step.done() else _SameThread()
        return self._helper.submit(self._backward, batch, forward, thread.submit(kernels.dense_layers, features, self._target))

    def _backward(self, batch: Batch, forward: Future, target_forward: Future) -> _Gradient:
        (values, activations), (next_values, _) = forward.result(), target_forward.result()
        next_online = kernels.forward(batch.stacks[1], self._online)[0] if self._double_q else None
        taken = np.arange(len(values)), batch.actions
        errors = values[taken] - td_targets(batch.rewards, batch.discounts, next_values, next_online)
        # The Huber loss's slope is the error, clipped.
        slopes, values_grad = errors.clip(-1, 1), np.zeros_like(values)
        values_grad[taken] = slopes / len(values)
        return _Gradient(
            float(np.mean(slopes * (errors - slopes / 2))), *kernels.backward(activations, values_grad, self._online)
        )

    def _step(self, gradient: Future[_Gradient], max_grad_norm: float) -> list[bytes]:
        _, grads, wide_factors = gradient.result()
        sparse_product(*wide_factors, self._wide_grad)
        grads = [self._wide_grad if grad is None else grad for grad in grads]
        for weight, grad in zip(self._weights, grads, strict=True):
            weight.grad = th.from_numpy(grad)
        if max_grad_norm != math.inf:
            clip_gradients(self._weights, th.tensor(max_grad_norm))
        self._optimizer.step_arrays(self._optimizer.param_groups[0], self._stepped, grads)
        return _sample(self._online)


def _sample(weights: tuple[np.ndarray, ...]) -> list[bytes]:
    """A write through ``.data`` leaves no other sign, and reading the wide weight whole would take too long."""
    return [array.ravel()[:: _SAMPLING_STRIDE if array.size > 10**6 else 1].tobytes() for array in weights]
