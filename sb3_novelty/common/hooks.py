"""What a callback can find out about the ``learn()`` call around it."""

import sys
from collections.abc import Iterator

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper


def running_callbacks(callback: BaseCallback) -> list[BaseCallback]:
    """Every callback of the run, in the order in which they are called."""

    def flatten(item: BaseCallback) -> Iterator[BaseCallback]:
        if isinstance(item, CallbackList):
            for child in item.callbacks:
                yield from flatten(child)
            return
        yield item
        if isinstance(item, EventCallback) and item.callback is not None:
            yield from flatten(item.callback)

    return list(flatten(callback.locals["callback"]))


def introduce_buffer(model: BaseAlgorithm) -> None:
    """SB3 tells a buffer class other than its own neither the discount nor the length of the returns."""
    if (serve := getattr(getattr(model, "replay_buffer", None), "serve", None)) is not None:
        serve(model)


def vec_layers(env: VecEnv) -> list[VecEnv]:
    """``env`` and all that it wraps, outermost first."""
    return [env, *vec_layers(env.venv)] if isinstance(env, VecEnvWrapper) else [env]


def say(message: str) -> None:
    """Tell the user something that they need at any verbosity."""
    print(f"sb3-novelty: {message}", file=sys.stderr, flush=True)
