"""What the callbacks need to know about the run around them."""

import os
from collections.abc import Iterator
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback, EventCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor


def running_callbacks(callback: BaseCallback) -> list[BaseCallback]:
    """Every callback of the ``learn()`` call that runs ``callback``, in the order in which they are called."""

    def flatten(item: BaseCallback) -> Iterator[BaseCallback]:
        yield item
        if isinstance(item, CallbackList):
            for child in item.callbacks:
                yield from flatten(child)
        elif isinstance(item, EventCallback) and item.callback is not None:
            yield from flatten(item.callback)

    return list(flatten(callback.locals["callback"]))


def vec_layers(env: VecEnv) -> list[VecEnv]:
    """``env`` and all that it wraps, outermost first."""
    return [env, *vec_layers(env.venv)] if isinstance(env, VecEnvWrapper) else [env]


def find_run_folder(callback: BaseCallback) -> Path | None:
    """The folder of the run's own files. No API gives it, but the monitor and the evaluation write there."""
    env = callback.training_env
    monitor_files = [layer.results_writer for layer in vec_layers(env) if isinstance(layer, VecMonitor)]
    paths = [writer.file_handler.name for writer in monitor_files if writer is not None]
    if env.env_is_wrapped(Monitor, 0)[0]:
        paths += [_monitor_file(env.unwrapped)]
    folders = [os.path.dirname(path) for path in paths if path is not None]
    folders += [other.best_model_save_path for other in running_callbacks(callback) if isinstance(other, EvalCallback)]
    return next((Path(folder).resolve() for folder in folders if folder is not None), None)


class _MonitorFileProbe:
    """Asks an env for its monitor's file, in whichever process the env lives.

    Fetching the monitor's writer would kill a subprocess env, since an open file cannot be pickled.
    """


def _monitor_file(env: VecEnv) -> str | None:
    if isinstance(env, DummyVecEnv):
        writer = env.get_attr("results_writer", 0)[0]
        return None if writer is None else writer.file_handler.name
    return None
