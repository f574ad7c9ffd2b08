"""Train runs on this machine, as many at a time as its cores and memory allow."""

import subprocess
from typing import IO

import psutil

from sb3_novelty.machine import core_limit, memory_limit
from sb3_novelty.study.sweep.run import Run

_MAX_USEFUL_THREADS = 4


class LocalPool:
    """:param workers: How many runs at a time. ``None``: one for each core, as far as they fit in the free memory."""

    def __init__(self, runs: list[Run], workers: int | None) -> None:
        self.waiting = list(runs)
        self._processes: dict[subprocess.Popen[bytes], tuple[Run, IO[str]]] = {}
        cores, limit = core_limit(), memory_limit()
        largest = max((run.memory() for run in runs), default=1)
        if workers is None and largest > limit:
            raise ValueError(
                f"A run may need {largest / 1e9:.1f} GB, and this process may use {limit / 1e9:.1f} GB. "
                "Lower it with --hyperparams buffer_size:100000, or try all the same with --workers 1."
            )
        fitting = min(limit, psutil.virtual_memory().available) // largest
        self.workers = max(min(workers or min(cores, fitting), len(runs)), 1)
        # A user who limits the workers may want the other cores, and threads stall when they must share one.
        self.threads = 1 if workers else min(cores // self.workers, _MAX_USEFUL_THREADS)

    def __str__(self) -> str:
        return f"{self.workers} at a time, with {self.threads} thread{'s' * (self.threads > 1)} each"

    def active(self) -> list[Run]:
        return [run for run, _ in self._processes.values()]

    def advance(self) -> list[tuple[Run, str | None]]:
        """Start what there is room for. Return the runs that have ended, each with what went wrong, if anything."""
        ended: list[tuple[Run, str | None]] = []
        for process in [process for process in self._processes if process.poll() is not None]:
            run, lock = self._processes.pop(process)
            with lock:
                run.conclude()
            ended.append((run, None if run.is_finished() else run.failure()))
        while self.waiting and len(self._processes) < self.workers:
            run = self.waiting.pop(0)
            try:
                lock = run.lock()
                if run.is_finished():  # by another sweep, since this one began
                    lock.close()
                    ended.append((run, None))
                else:
                    self._processes[run.start(lock, self.threads)] = run, lock
            except OSError as error:
                ended.append((run, str(error)))
        return ended

    def stop(self) -> str:
        """Have every run save, and wait for that."""
        for process in self._processes:
            process.terminate()
        for process, (_, lock) in self._processes.items():
            process.wait()
            lock.close()
        return "Stopped. Repeat the command to carry on from the checkpoints."
