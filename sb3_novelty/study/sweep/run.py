"""One run of a sweep: its folder, its state, and the zoo process that trains it."""

import contextlib
import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import yaml

from sb3_novelty.common.run_folder import RECORD_NAME, read_json
from sb3_novelty.common.whole_files import copy_whole, is_whole_agent
from sb3_novelty.resume.checkpoint import FOLDER_NAME, Checkpoint
from sb3_novelty.study.games import SUFFIX
from sb3_novelty.study.usage import USAGE_NAME, UsageCallback

SETTINGS_NAME = "sweep_run.json"
LOG_NAME = "train.log"

_PROCESS_BYTES = 1_300_000_000  # at its peak, while the autoencoder is fitted or a checkpoint is written
_CUDA_HOST_BYTES = 1_500_000_000  # CUDA's libraries
_COMPRESSED_FRAME_BYTES = 1_200  # above the busiest game that we measured
_STACK_BYTES = 4 * 84 * 84


class BusyError(OSError):
    """Another sweep holds the run."""


def lock_run(folder: Path) -> IO[str]:
    """Held until every process that has the file has closed it, however they end."""
    file = (folder / "lock").open("a")
    # Another sweep that is only looking holds it for a moment.
    for _ in range(5):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        time.sleep(0.01)
    file.close()
    raise BusyError("another sweep is training it")


def saved_steps(folder: Path) -> int:
    records = (read_json(path) for path in folder.glob(f"*/*/{RECORD_NAME}"))
    return max((record.get("progress", {}).get("steps", 0) for record in records), default=0)


@dataclass(frozen=True)
class Run:
    """The zoo's log folder for one agent, game and seed. Each start or resume adds a numbered zoo folder to it.

    :param settings: All that decides what is learnt and how it is scored.
    """

    folder: Path
    agent: str
    game: str
    seed: int
    steps: int
    settings: dict[str, Any]
    device: str
    keep_replay: bool

    def __str__(self) -> str:
        return f"{self.agent}, {self.game}, seed {self.seed}"

    def attempts(self) -> list[Path]:
        """The zoo's folders, newest first."""
        folders = [path for path in self.folder.glob(f"*/{self.game}{SUFFIX}_*") if re.search(r"_\d+$", path.name)]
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
            each = 2 * _STACK_BYTES * (1 if config.get("optimize_memory_usage") else 2)
        off_policy = "dqn" in self.settings["algo"]
        stored = config.get("buffer_size", 10**6) if off_policy else 2 * config.get("n_steps", 2048) * config.get("n_envs", 1)
        process = _PROCESS_BYTES + _CUDA_HOST_BYTES * on_gpu
        return process + each * (min(stored, self.steps) if each == _COMPRESSED_FRAME_BYTES else stored)

    def lock(self) -> IO[str]:
        file = lock_run(self.folder)
        if read_json(self.folder / SETTINGS_NAME).get("settings") != self.settings:
            file.close()
            raise BusyError("another sweep has given it other settings")
        return file

    def start(self, lock: IO[str], threads: int, gpu: str | None = None) -> "subprocess.Popen[bytes]":
        """Start the zoo, from the newest checkpoint if there is one. It shares the lock, in case the sweep dies first.

        :param gpu: The one GPU that the run is to see.
        """
        settings, config_file = self.settings, self.folder / "zoo.yml"
        config = {**settings["config"], "n_timesteps": self.steps}
        config["callback"] = [*config["callback"], f"{UsageCallback.__module__}.{UsageCallback.__name__}"]
        config_file.write_text(yaml.safe_dump({"atari": config}), encoding="utf-8")
        checkpoint = self.checkpoint()
        options = {
            "algo": settings["algo"],
            "env": self.game + SUFFIX,
            "conf-file": config_file,
            "log-folder": self.folder,
            "seed": self.seed,
            "eval-freq": settings["eval_every"],
            "eval-episodes": settings["eval_games"],
            "num-threads": threads,
            "device": self.device if gpu is None else "cuda",
            "log-interval": 200,
            **({"trained-agent": checkpoint.zip} if checkpoint else {}),
        }
        command = [sys.executable, "-u", "-m", "rl_zoo3.train", *(f"--{name}={value}" for name, value in options.items())]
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
                pass_fds=[lock.fileno()],
                # Stopping is the sweep's to pass on. Slurm's warning goes to every process, and would kill this one unsaved.
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
            )

    def conclude(self) -> None:
        """Tidy up, if the run has reached the longest total that was asked of it. Call this with the lock held."""
        claim = read_json(self.folder / SETTINGS_NAME)
        if self.saved_steps() < claim["steps"] or (checkpoint := self.checkpoint()) is None:
            return
        final = checkpoint.folder.parent / f"{self.game}{SUFFIX}.zip"
        if not is_whole_agent(final):
            # The zoo was killed after the last checkpoint, and before its own last save.
            copy_whole(checkpoint.zip, final)
        if not claim["keep_replay"]:
            checkpoint.remove()

    def failure(self) -> str:
        """Why the run is not finished, as far as its log tells."""
        log = self.folder / LOG_NAME
        last_start = log.read_text(errors="replace").rpartition("Seed: ")[2] if log.exists() else ""
        errors = re.findall(r"^(?:[\w.]*(?:Error|Exception)\b|sb3-novelty: Could not).*", last_start, re.MULTILINE)
        return f"{errors[-1] if errors else 'it was stopped or killed'} (see {log})"
