"""One run of a sweep: its folder, its state, and the zoo process that trains it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sb3_novelty.common.run_folder import RECORD_NAME, read_json
from sb3_novelty.common.whole_files import copy_whole, is_whole_agent
from sb3_novelty.resume.checkpoint import FOLDER_NAME, Checkpoint
from sb3_novelty.study.families import Atari, family_of
from sb3_novelty.study.games import short_name, zoo_name
from sb3_novelty.study.usage import TRAINING_LOCK_NAME, USAGE_NAME, UsageCallback
from sb3_novelty.study.zoo_config import algorithm_settings
from sb3_novelty.study.zoo_folders import SETTINGS_NAME

LOG_NAME = "train.log"

_PROCESS_BYTES = 1_800_000_000  # at its peak, while the autoencoder is fitted or a checkpoint is written
_CUDA_HOST_BYTES = 1_500_000_000  # CUDA's libraries
_COMPRESSED_FRAME_BYTES = 1_200  # above the busiest game that we measured
_STACK_BYTES = 4 * 84 * 84
_OTHER_OBSERVATION_BYTES = 1_000  # MiniGrid's view. Larger observations need --workers or --memory.
# A finished run's checkpoint stays while the disk has room for this many more, and for a few zips.
_SPARE_CHECKPOINTS, _SPARE_BYTES = 10, 1_000_000_000


class BusyError(OSError):
    """Another sweep holds the run."""


def lock_run(folder: Path) -> contextlib.ExitStack:
    """Take the sweep's lock, unless a zoo process that has outlived its own sweep is still training."""
    with contextlib.ExitStack() as held:
        try:
            # Another sweep that is only looking holds them for a moment.
            held.enter_context(FileLock(folder / "lock", timeout=0.05))
            with FileLock(folder / TRAINING_LOCK_NAME, timeout=0.05):
                return held.pop_all()
        except Timeout:
            raise BusyError("another sweep is training it") from None


def saved_steps(folder: Path) -> int:
    records = (read_json(path) for path in folder.glob(f"*/*/{RECORD_NAME}"))
    return max((record.get("progress", {}).get("steps", 0) for record in records), default=0)


@dataclass(frozen=True)
class Run:
    """The zoo's log folder for one agent, env and seed. Each start or resume adds a numbered zoo folder to it.

    :param settings: All that decides what is learnt and how it is scored.
    :param zoo_options: Further words for the zoo's command.
    """

    folder: Path
    agent: str
    env_id: str
    seed: int
    steps: int
    settings: dict[str, Any]
    device: str
    keep_replay: bool
    zoo_options: tuple[str, ...]
    tensorboard: bool

    def __str__(self) -> str:
        return f"{self.agent}, {short_name(self.env_id)}, seed {self.seed}"

    def attempts(self) -> list[Path]:
        """The zoo's folders, newest first."""
        folders = [path for path in self.folder.glob(f"*/{zoo_name(self.env_id)}_*") if re.search(r"_\d+$", path.name)]
        return sorted(folders, key=lambda path: -int(path.name.rpartition("_")[2]))

    def checkpoint(self) -> Checkpoint | None:
        checkpoints = (Checkpoint(attempt / FOLDER_NAME) for attempt in self.attempts())
        return next((checkpoint for checkpoint in checkpoints if checkpoint.zip.exists()), None)

    def saved_steps(self) -> int:
        return saved_steps(self.folder)

    def live_steps(self) -> int:
        # Only the display needs it, so a damaged file must not stop the sweep.
        with contextlib.suppress(ValueError, OSError, LookupError, TypeError):
            return int(read_json(self.attempts()[0] / USAGE_NAME)["steps"]) or self.saved_steps()
        return self.saved_steps()

    def warm_up_steps(self) -> int:
        """With the step on which the bonus is fitted, which takes minutes."""
        config = self.settings["config"]
        counts = config.get("learning_starts", 0), config.get("n_envs", 1)
        # Anything else is for the run itself to refuse.
        return sum(count for count in counts if isinstance(count, int))

    def is_finished(self) -> bool:
        return self.saved_steps() >= self.steps

    def memory(self, on_gpu: bool) -> int:
        """An estimate from above of the host's memory that it needs, in bytes."""
        config = self.settings["config"]
        if "FrameReplayBuffer" in str(config.get("replay_buffer_class")):
            each = _COMPRESSED_FRAME_BYTES
        else:
            # Twice, for the copy that pickling makes.
            observation = _STACK_BYTES if isinstance(family_of(self.env_id), Atari) else _OTHER_OBSERVATION_BYTES
            each = 2 * observation * (1 if config.get("optimize_memory_usage") else 2)
        off_policy = "buffer_size" in algorithm_settings(self.settings["algo"])
        stored = config.get("buffer_size", 10**6) if off_policy else 2 * config.get("n_steps", 2048) * config.get("n_envs", 1)
        process = _PROCESS_BYTES + _CUDA_HOST_BYTES * on_gpu
        return process + each * (min(stored, self.steps) if each == _COMPRESSED_FRAME_BYTES else stored)

    def lock(self) -> contextlib.ExitStack:
        held = lock_run(self.folder)
        if read_json(self.folder / SETTINGS_NAME).get("settings") != self.settings:
            held.close()
            raise BusyError("another sweep has given it other settings")
        return held

    def require_checkpoint(self) -> None:
        if (saved := self.saved_steps()) and self.checkpoint() is None:
            raise OSError(f"it ended at step {saved:,}, and has no checkpoint to go on from. To train it anew, move it away")

    def start(self, threads: int, gpu: str | None = None) -> subprocess.Popen[bytes]:
        """Start the zoo, from the newest checkpoint if there is one. Call this with the lock held.

        :param gpu: The one GPU that the run is to see.
        """
        settings, config_file = self.settings, self.folder / "zoo.yml"
        config = {**settings["config"], "n_timesteps": self.steps}
        config["callback"] = [*config["callback"], f"{UsageCallback.__module__}.{UsageCallback.__name__}"]
        # ARS shows its callbacks no observations.
        if settings["algo"] != "ars" and "CellCountCallback" not in str(config["callback"]):
            config["callback"].append({"sb3_novelty.CellCountCallback": {"log_every": max(settings["eval_every"] // 10, 1)}})
        config_file.write_text(yaml.safe_dump({self.env_id: config}), encoding="utf-8")
        checkpoint = self.checkpoint()
        options = {
            "algo": settings["algo"],
            "env": self.env_id,
            "conf-file": config_file,
            "log-folder": self.folder,
            "seed": self.seed,
            "eval-freq": settings["eval_every"],
            "eval-episodes": settings["eval_games"],
            "num-threads": threads,
            "device": self.device if gpu is None else "cuda",
            "log-interval": 200 if "buffer_size" in algorithm_settings(settings["algo"]) else 5,  # episodes, or rollouts
            **({"tensorboard-log": self.folder / "tensorboard"} if self.tensorboard else {}),
            **({"trained-agent": checkpoint.zip} if checkpoint else {}),
        }
        command = [sys.executable, "-u", "-m", "rl_zoo3.train", *(f"--{name}={value}" for name, value in options.items())]
        command += self.zoo_options
        if expressions := settings["hyperparams"]:
            command += ["--hyperparams", *(f"{name}:{expression}" for name, expression in expressions.items())]
        if isinstance(env_kwargs := config.get("env_kwargs"), dict) and env_kwargs:
            # Left in the config, they would not reach the evaluation.
            command += ["--env-kwargs", *(f"{name}:{value!r}" for name, value in env_kwargs.items())]
        with (self.folder / LOG_NAME).open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, "OMP_NUM_THREADS": str(threads), **({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})},
                # Stopping is the sweep's to pass on. Each system ignores the other's way to say so.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def conclude(self) -> None:
        """Tidy up, if the run has reached the longest total that was asked of it. Call this with the lock held."""
        claim = read_json(self.folder / SETTINGS_NAME)
        if self.saved_steps() < claim["steps"] or (checkpoint := self.checkpoint()) is None:
            return
        final = checkpoint.folder.parent / f"{zoo_name(self.env_id)}.zip"
        if not is_whole_agent(final):
            # The zoo was killed after the last checkpoint, and before its own last save.
            copy_whole(checkpoint.zip, final)
        size = sum(file.stat().st_size for file in checkpoint.folder.iterdir())
        if not claim["keep_replay"] and shutil.disk_usage(self.folder).free < _SPARE_CHECKPOINTS * size + _SPARE_BYTES:
            checkpoint.remove()

    def failure(self) -> str:
        """Why the run is not finished, as far as its log tells."""
        log = self.folder / LOG_NAME
        last_start = log.read_text(errors="replace").rpartition("Seed: ")[2] if log.exists() else ""
        errors = re.findall(r"^(?:[\w.]*(?:Error|Exception)\b|sb3-novelty: Could not).*", last_start, re.MULTILINE)
        return f"{errors[-1] if errors else 'it was stopped or killed'} (see {log})"
