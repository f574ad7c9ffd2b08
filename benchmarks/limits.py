"""How near one core's limits the update is: the time of each part, beside the least that the hardware allows."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th

from benchmarks.atari_exploration import short_recipe
from sb3_novelty.kernels import q_network
from sb3_novelty.kernels.compiling import kernel
from sb3_novelty.kernels.matrices import sparse_product
from sb3_novelty.kernels.simd import REGISTER, add, add_product, load, store
from sb3_novelty.nature.network import as_arrays
from sb3_novelty.nature.update import Batch

WARM_UP, BATCHES, ROUNDS = 2048, 40, 100_000


@kernel()
def _multiply_in_registers(values: np.ndarray, width: tuple) -> None:
    a, b, c = load(values, 0, width), load(values, len(width), width), load(values, 2 * len(width), width)
    for _ in range(ROUNDS):
        a, b, c = add_product(a, a, a), add_product(b, b, b), add_product(c, c, c)
    store(values, 0, add(a, add(b, c)))


def multiply_adds(activations: tuple) -> tuple[int, int]:
    """Those that a forward and a backward pass still need, once repeats and zeros are left out."""
    (changes, _), second, third, _, _, last_outputs, _, features, hidden = activations
    convolutions, input_gradients = np.count_nonzero(changes) * 4 * 32, 0
    for (inputs, _, windows), taps, outputs in [(second, 8, third[0]), (third, 9, last_outputs)]:
        for rows in windows.T[:taps]:
            convolutions += 64 * np.count_nonzero(inputs[np.unique(rows)])
            reached = np.zeros((len(inputs), 64), bool)
            np.logical_or.at(reached, rows, outputs != 0)
            input_gradients += inputs.shape[1] * np.count_nonzero(reached)
    wide, wide_gradients = hidden.shape[1] * np.count_nonzero(features), 2 * features.shape[1] * np.count_nonzero(hidden)
    return convolutions + wide, convolutions + input_gradients + wide_gradients


def milliseconds_and_limits(game: str) -> dict[str, float]:
    th.set_num_threads(1)
    model, callbacks = short_recipe(game, None, seed=0, device="cpu")
    model.learning_starts, model.exploration_initial_eps = WARM_UP, 0.1
    model.learn(WARM_UP + 256, callbacks)
    online, target = as_arrays(model.q_net.plain_weights()), as_arrays(model.q_net_target.plain_weights())
    stacks, wide_grad, console = Batch.empty(32).stacks, th.empty(512, 3136).numpy(), model.env.get_attr("ale")[0]
    width, figures = 4 * REGISTER, defaultdict(list)

    def timed(label: str, function: Callable[..., Any], *args: Any) -> Any:
        started = time.perf_counter()
        result = function(*args)
        figures[f"ms, {label}"].append(1000 * (time.perf_counter() - started))
        return result

    def passes() -> tuple:
        q_network.forward(stacks[1], target)
        values, activations = q_network.forward(stacks[0], online)
        sparse_product(*q_network.backward(activations, np.ones_like(values), online)[1], wide_grad)
        return activations

    for _ in range(BATCHES):
        model.replay_buffer.sample_into(stacks)
        forward, backward = multiply_adds(timed("two forward passes and a backward pass", passes))
        timed("a test of the peak", _multiply_in_registers, np.zeros(3 * len(width), np.float32), width)
        peak = 3 * len(width) * ROUNDS / figures.pop("ms, a test of the peak")[0]
        figures["peak, billions of multiply-adds a second"].append(peak / 1e6)
        figures["millions of multiply-adds in the passes"].append((2 * forward + backward) / 1e6)
        figures["ms, the passes at the peak"].append((2 * forward + backward) / peak)
        timed("one read of the wide weight", online[q_network.WIDE_WEIGHT].max)
        timed("16 bare frames", lambda: [console.act(0) for _ in range(16)])
    return {label: float(np.median(values)) for label, values in figures.items()}
