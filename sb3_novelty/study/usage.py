"""How far a run is, and what it has cost."""

import atexit
import contextlib
import re
import signal
import time
from pathlib import Path

import psutil
from filelock import FileLock
from stable_baselines3.common.callbacks import BaseCallback

from sb3_novelty.common.run_folder import find_run_folder, write_json
from sb3_novelty.common.whole_files import replacing

USAGE_NAME = "usage.json"
HISTORY_NAME = "usage.csv"
TRAINING_LOCK_NAME = "training.lock"
_EVERY_SECONDS = 2
_STEPS_PER_ROW = 10_000


def peak_resident() -> int:
    """The most bytes that this process has held where the system says so, as Linux does, or else what it holds now."""
    status = Path("/proc/self/status")
    kilobytes = re.findall(rb"VmHWM:\s+(\d+)", status.read_bytes()) if status.exists() else []
    return 1024 * int(kilobytes[0]) if kilobytes else psutil.Process().memory_info().rss


class UsageCallback(BaseCallback):
    """Keeps the step, and this process's training time and memory, in the run's folder: the latest, and their history.

    It also tells other sweeps that the run is training, for as long as this process lives.
    """

    _folder: Path

    def __init__(self) -> None:
        super().__init__()
        self._peak = 0
        if hasattr(signal, "SIGUSR2"):
            # Slurm's warning goes to every process of a job, and would kill this one unsaved.
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    def _on_training_start(self) -> None:
        folder = find_run_folder(self)
        assert folder is not None, "the zoo always has one"
        self._folder, self._lock = folder, FileLock(folder.parent.parent / TRAINING_LOCK_NAME, timeout=1)
        self._lock.acquire()
        self._started, self._cpu_started = time.monotonic(), time.process_time()
        self._history = ["step,seconds,cpu_seconds,resident_bytes"]
        # A run that a signal stops does not end its training, and its last checkpoint may be its peak.
        atexit.register(self._on_training_end)
        self._add_row()

    def _on_step(self) -> bool:
        if self.model.num_timesteps // _STEPS_PER_ROW > self._row_step // _STEPS_PER_ROW:
            self._add_row()
        elif time.monotonic() > self._written + _EVERY_SECONDS:
            self._write_latest()
        return True

    def _on_training_end(self) -> None:
        atexit.unregister(self._on_training_end)
        if self.model.num_timesteps > self._row_step:
            self._add_row()
        else:
            self._write_latest()

    def _add_row(self) -> None:
        self._row_step: int = self.model.num_timesteps
        seconds, cpu_seconds = time.monotonic() - self._started, time.process_time() - self._cpu_started
        self._history.append(f"{self._row_step},{seconds:.2f},{cpu_seconds:.2f},{psutil.Process().memory_info().rss}")
        # On a full disk the run trains on, and ResumeCallback says so. Each write is whole, so the next one mends the file.
        with contextlib.suppress(OSError), replacing(self._folder / HISTORY_NAME) as file:
            file.write("\n".join([*self._history, ""]).encode())
        self._write_latest()

    def _write_latest(self) -> None:
        self._written: float = time.monotonic()
        self._peak = max(self._peak, peak_resident())
        usage = {"steps": self.model.num_timesteps, "seconds": self._written - self._started, "peak_bytes": self._peak}
        with contextlib.suppress(OSError):
            write_json(self._folder / USAGE_NAME, usage)
