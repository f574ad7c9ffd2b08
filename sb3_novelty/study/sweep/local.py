"""Train runs on this machine, as many at a time as its cores, memory and GPUs allow."""

import signal
import subprocess
from collections import Counter
from contextlib import ExitStack

import psutil

from sb3_novelty.common.machine import core_limit, memory_limit
from sb3_novelty.study.sweep.gpus import BYTES_PER_RUN, room_on_gpus
from sb3_novelty.study.sweep.run import Run

_MAX_USEFUL_THREADS = 5  # the learner uses two, and torch gains little from many at these batch sizes


class LocalPool:
    """:param workers: How many runs at a time. ``None``: one for each core, as far as they fit in the free
    memory of the host and of the GPUs.
    """

    def __init__(self, runs: list[Run], workers: int | None) -> None:
        self.waiting = list(runs)
        self._processes: dict[subprocess.Popen[bytes], tuple[Run, ExitStack, str | None]] = {}
        self._room = room_on_gpus(runs[0].device) if runs else {}
        cores, limit = core_limit(), memory_limit()
        largest = max((run.memory(on_gpu=bool(self._room)) for run in runs), default=1)
        if workers is None and largest > limit:
            raise ValueError(
                f"A run may need {largest / 1e9:.1f} GB, and this process may use {limit / 1e9:.1f} GB. "
                "Lower it with --hyperparams buffer_size:100000, or try all the same with --workers 1."
            )
        fitting = min(limit, psutil.virtual_memory().available) // largest
        if self._room:
            if workers is None and not any(self._room.values()):
                raise ValueError(
                    f"A run may need {BYTES_PER_RUN / 1e9:.1f} GB on a GPU, and none has that much free. "
                    "Use --device cpu, or try all the same with --workers 1."
                )
            fitting = min(fitting, sum(self._room.values()))
        self.workers = max(min(workers or min(cores, fitting), len(runs)), 1)
        # A user who limits the workers may want the other cores, and threads stall when they must share one.
        self.threads = 1 if workers else min(cores // self.workers, _MAX_USEFUL_THREADS)

    def __str__(self) -> str:
        gpus = f" on {len(self._room)} GPU{'s' * (len(self._room) > 1)}" if self._room else ""
        return f"{self.workers} at a time{gpus}, with {self.threads} thread{'s' * (self.threads > 1)} each"

    def active(self) -> list[Run]:
        return [run for run, *_ in self._processes.values()]

    def advance(self) -> list[tuple[Run, str | None]]:
        """Start what there is room for. Return the runs that have ended, each with what went wrong, if anything."""
        ended: list[tuple[Run, str | None]] = []
        for process in [process for process in self._processes if process.poll() is not None]:
            run, lock, _ = self._processes.pop(process)
            with lock:
                run.conclude()
            ended.append((run, None if run.is_finished() else run.failure()))
        while self.waiting and len(self._processes) < self.workers:
            run = self.waiting.pop(0)
            try:
                with run.lock() as lock:
                    if run.is_finished():  # by another sweep, since this one began
                        ended.append((run, None))
                        continue
                    run.require_checkpoint()
                    gpu = self._least_busy_gpu()
                    process = run.start(self.threads, gpu)
                    self._processes[process] = run, lock.pop_all(), gpu
            except OSError as error:
                ended.append((run, str(error)))
        return ended

    def _least_busy_gpu(self) -> str | None:
        """Of those that have room, if any has."""
        running = Counter(gpu for *_, gpu in self._processes.values())
        return min(self._room, key=lambda gpu: (running[gpu] >= self._room[gpu], running[gpu]), default=None)

    def stop(self) -> str:
        """Have every run save, and wait for that."""
        for process in self._processes:
            # On Windows, SIGTERM kills at once.
            process.send_signal(getattr(signal, "CTRL_BREAK_EVENT", signal.SIGTERM))
        for process, (_, lock, _) in self._processes.items():
            process.wait()
            lock.close()
        return "Stopped. Repeat the command to resume from the checkpoints."
