"""``sb3-novelty sweep``: train what is unfinished, and show how far it is."""

import contextlib
import datetime
import shlex
import signal
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, Progress, Task, TextColumn, TimeRemainingColumn

from sb3_novelty.resume.signals import STOP_SIGNALS
from sb3_novelty.study.sweep.local import LocalPool
from sb3_novelty.study.sweep.plan import claim, plan
from sb3_novelty.study.sweep.run import BusyError, Run

_SECONDS_BETWEEN_LINES = 60


class Display:
    """A bar for each active run and one for the sweep or, in a log file, a line for each every minute."""

    def __init__(self, runs: list[Run]) -> None:
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.completed:,.0f} of {task.total:,} steps", justify="right"),
            TimeRemainingColumn(),
            speed_estimate_period=600,  # a few epochs, evaluations included
            auto_refresh=False,
        )
        self._steps = {run.folder: run.saved_steps() for run in runs}
        self._bars: dict[Path, Task] = {}
        self._all = self._add_bar("all", sum(run.steps for run in runs), sum(self._steps.values()))
        self._printed_at = time.monotonic()

    def say(self, line: str) -> None:
        self.progress.console.out(line, highlight=False)

    def show(self, active: list[Run], ended: list[Run]) -> None:
        all_learnt = 0
        for run in active:
            self._steps[run.folder] = steps = min(run.live_steps(), run.steps)
            if run.folder not in self._bars:
                self._bars[run.folder] = self._add_bar(str(run), run.steps, steps)
            bar = self._bars[run.folder]
            learnt = max(steps - max(int(bar.completed), run.warm_up_steps()), 0)
            self._move(bar, steps, learnt)
            all_learnt += learnt
        for folder in self._bars.keys() - {run.folder for run in active}:
            self.progress.remove_task(self._bars.pop(folder).id)
        self._steps.update({run.folder: run.steps for run in ended if run.is_finished()})
        self._move(self._all, sum(self._steps.values()), all_learnt)
        self.progress.refresh()
        if not self.progress.console.is_terminal and time.monotonic() > self._printed_at + _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            for task in self.progress.tasks:
                left = "" if task.time_remaining is None else f", {datetime.timedelta(seconds=task.time_remaining)} left"
                self.say(f"{task.description}: {task.completed:,.0f} of {task.total:,} steps{left}")

    def _add_bar(self, name: str, total: int, steps: int) -> Task:
        self.progress.add_task(name, total=total, completed=steps)
        return self.progress.tasks[-1]

    def _move(self, bar: Task, steps: int, learnt: int) -> None:
        """Only the ``learnt`` steps count towards the speed, since a warm-up is several times faster than the rest."""
        bar.completed = steps - learnt
        self.progress.update(bar.id, advance=learnt)


def sweep(args: Namespace) -> int:
    runs = plan(args)
    finished = {run.folder for run in runs if run.is_finished()}
    unfinished = [run for run in runs if run.folder not in finished]
    pool = _slurm_pool(unfinished, args) if args.slurm else LocalPool(unfinished, args.workers)
    claim(runs)
    for run in runs:
        if run.folder in finished:
            with contextlib.suppress(BusyError), run.lock():
                run.conclude()
    print(
        f"{len(finished)} of {len(runs)} runs are finished." + (f" Training the rest, {pool}." if unfinished else ""),
        flush=True,
    )
    if args.eval_every and any(run.steps < args.eval_every for run in runs):
        print(f"No run will be scored: the first evaluation is at step {args.eval_every:,}. Lower --eval-every for that.")

    display, left, failures = Display(unfinished), len(unfinished), 0
    with _stop_requests() as signals, display.progress if unfinished else contextlib.nullcontext():
        try:
            while left and not signals:
                ended = pool.advance()
                for run, problem in ended:
                    display.say(f"Finished: {run}" if problem is None else f"Not finished: {run}: {problem}")
                    left, failures = left - 1, failures + (problem is not None)
                display.show(pool.active(), [run for run, _ in ended])
                if args.no_wait:
                    return 0
                time.sleep(0.5)
        finally:
            if left:
                display.say(pool.stop())
    if left:
        return 128 + signals[0]
    if failures:
        print(f"{failures} of {len(runs)} runs did not finish. Repeat the command to try them again.")
        return 1
    print(f"Next: sb3-novelty report {shlex.quote(str(args.out))}")
    return 0


def _slurm_pool(runs: list[Run], args: Namespace) -> Any:
    from sb3_novelty.study.sweep.slurm import SlurmPool  # submitit needs Linux

    return SlurmPool(runs, args.partition, args.gpus, args.time, args.memory)


@contextlib.contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collect the signals that would end the process, so that the runs can save first. One that nohup ignores stays so."""
    received: list[int] = []
    numbers = [number for number in STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
