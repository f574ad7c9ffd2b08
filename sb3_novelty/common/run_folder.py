"""The run's folder, and the record in it of what the run was."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch as th
import yaml
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecMonitor

from sb3_novelty.common.hooks import running_callbacks, vec_layers
from sb3_novelty.common.precision import number_format
from sb3_novelty.common.private_api import has_own_logger
from sb3_novelty.common.whole_files import replacing

RECORD_NAME = "sb3_novelty.json"
FORMAT_VERSION = 1
_PACKAGES = ("sb3-novelty", "stable-baselines3", "rl_zoo3", "gymnasium", "ale-py", "torch", "numpy", "numba")


def find_run_folder(callback: BaseCallback) -> Path | None:
    """No API gives the folder, so take the one that the monitor, the evaluation or the logger writes to."""
    folders = [Path(file).parent for file in _monitor_files(callback.training_env)]
    for other in running_callbacks(callback):
        if isinstance(other, EvalCallback) and other.best_model_save_path is not None:
            folders.append(Path(other.best_model_save_path))
    if callback.logger.dir and (has_own_logger(callback.model) or callback.model.tensorboard_log):
        folders.append(Path(callback.logger.dir))
    return folders[0].resolve() if folders else None


def _monitor_files(env: VecEnv) -> list[str]:
    writers = [layer.results_writer for layer in vec_layers(env) if isinstance(layer, VecMonitor)]
    files = []
    if isinstance(env.unwrapped, SubprocVecEnv):
        # Asking a subprocess env for its writer would kill it, since an open file cannot be pickled.
        opened = psutil.Process(env.unwrapped.processes[0].pid).open_files()
        files = [file.path for file in opened if file.path.endswith(Monitor.EXT)]
    elif env.env_is_wrapped(Monitor, 0)[0]:
        writers += env.get_attr("results_writer", 0)
    return [writer.file_handler.name for writer in writers if writer is not None] + files


def read_record(folder: Path) -> dict[str, Any]:
    return read_json(folder / RECORD_NAME)


def write_record(folder: Path, model: BaseAlgorithm, **sections: Any) -> None:
    """Add a part's sections to the record, beside the precision and the package versions."""
    record = {
        **read_record(folder),
        "format_version": FORMAT_VERSION,
        "versions": {
            "python": platform.python_version(),
            **{name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)},
        },
        "device": str(model.device),
        "threads": th.get_num_threads(),
        "precision": number_format(getattr(model.policy, "precision", "float32"), model.device),
        **sections,
    }
    write_json(folder / RECORD_NAME, record)


def read_json(path: Path) -> dict[str, Any]:
    """A missing file reads as empty."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}). Restore it, or move its folder away.") from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=2, default=str).encode() + b"\n")


class _ZooLoader(yaml.CSafeLoader):
    """Reads Python's tags as the plain data under them, so that no code runs."""

    def as_data(self, name: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return self.construct_mapping(node, deep=True) if isinstance(node, yaml.MappingNode) else name + node.value


_ZooLoader.add_multi_constructor("tag:yaml.org,2002:python/", _ZooLoader.as_data)


def read_zoo_file(folder: Path, name: str) -> dict[str, Any] | None:
    """A run's ``args.yml`` or ``config.yml``, or ``None`` if the zoo has not written it."""
    for path in folder.glob(f"*/{name}"):
        # An OrderedDict, written as its constructor's arguments.
        return dict(yaml.load(path.read_bytes(), _ZooLoader)[0])
    return None
