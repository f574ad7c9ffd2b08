"""How far a run is, and what it has cost."""

import contextlib
import resource
import time
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from sb3_novelty.run_folder import find_run_folder, write_json

USAGE_NAME = "usage.json"
_EVERY_SECONDS = 2


class UsageCallback(BaseCallback):
    """Keeps the step, and this process's training time and peak memory, in the run's folder."""

    _file: Path

    def _on_training_start(self) -> None:
        folder = find_run_folder(self)
        assert folder is not None, "the zoo always has one"
        self._file = folder / USAGE_NAME
        self._started = time.monotonic()
        self._write()

    def _on_step(self) -> bool:
        if time.monotonic() > self._written + _EVERY_SECONDS:
            self._write()
        return True

    def _on_training_end(self) -> None:
        self._write()

    def _write(self) -> None:
        self._written: float = time.monotonic()
        peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        usage = {"steps": self.model.num_timesteps, "seconds": self._written - self._started, "peak_bytes": 1024 * peak_kb}
        # On a full disk the run trains on, and ResumeCallback says so.
        with contextlib.suppress(OSError):
            write_json(self._file, usage)
