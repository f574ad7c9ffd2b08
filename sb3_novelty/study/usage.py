"""How far a run is, and what it has cost."""

import atexit
import contextlib
import re
import resource
import time
from pathlib import Path

import psutil
from stable_baselines3.common.callbacks import BaseCallback

from sb3_novelty.common.run_folder import find_run_folder, write_json

USAGE_NAME = "usage.json"
HISTORY_NAME = "usage.csv"
_EVERY_SECONDS = 2
_STEPS_PER_ROW = 10_000


def peak_resident() -> int:
    """The most bytes that this process has held."""
    # ru_maxrss starts at the peak of the process that launched this one. VmHWM does not, but gVisor's Linux lacks it.
    own_kb = re.findall(rb"VmHWM:\s+(\d+)", Path("/proc/self/status").read_bytes())
    return 1024 * min([*map(int, own_kb), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss])


class UsageCallback(BaseCallback):
    """Keeps the step, and this process's training time and memory, in the run's folder: the latest, and their history."""

    _folder: Path

    def _on_training_start(self) -> None:
        folder = find_run_folder(self)
        assert folder is not None, "the zoo always has one"
        self._folder = folder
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
        with contextlib.suppress(OSError):
            (self._folder / HISTORY_NAME).write_text("\n".join([*self._history, ""]))
        self._write_latest()

    def _write_latest(self) -> None:
        self._written: float = time.monotonic()
        usage = {"steps": self.model.num_timesteps, "seconds": self._written - self._started, "peak_bytes": peak_resident()}
        with contextlib.suppress(OSError):
            write_json(self._folder / USAGE_NAME, usage)
