"""Train runs as Slurm jobs, through submitit."""

import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator

import submitit

from sb3_novelty.common.hooks import say
from sb3_novelty.study.sweep.run import Run

_JOB_ID_NAME = "slurm_job"
_WARNING_SECONDS = 60
# Slurm may send the warning up to a minute early.
MIN_MINUTES = 3
_MAX_IDLE_STARTS = 3
_SECONDS_BETWEEN_QUERIES = 10
# Variables outrank a job's script. Those that say who pays and where the job may run are the user's to set.
_KEPT_VARIABLES = re.compile(r"SLURM_CONF(_SERVER)?|SLURM_JWT|SBATCH_(ACCOUNT|QOS|RESERVATION|CONSTRAINT|WCKEY|PARTITION)")
# Reasons for which a job waits, and that pass with time.
_PASSING_REASONS = ("None", "Priority", "Resources", "BeginTime", "Cleaning", "Prolog")


class Job:
    """What runs on the node. At Slurm's warning, submitit calls ``checkpoint`` and requeues the job."""

    def __init__(self, run: Run, idle_starts: int = 0) -> None:
        self.run, self.idle_starts = run, idle_starts
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self) -> None:
        with self.run.lock():
            self._steps_at_start = self.run.saved_steps()
            if not self.run.is_finished():
                self.run.require_checkpoint()
                self._process = self.run.start(threads=1)
                # Popen.wait would hold a lock that `checkpoint`, which runs as a signal handler, needs.
                os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
            self.run.conclude()
        if self.run.is_finished():
            return
        if _squeue("PreemptTime", "--jobs", submitit.JobEnvironment().job_id)[:1] not in ([], ["N/A"]):
            # Unless the cluster is set up for it, pre-emption sends SIGTERM alone, which submitit ignores.
            signal.raise_signal(signal.SIGUSR2)
        raise RuntimeError(self.run.failure())

    def checkpoint(self) -> submitit.helpers.DelayedSubmission | None:
        if self._process is None:
            return submitit.helpers.DelayedSubmission(self)
        self._process.terminate()
        self._process.wait()
        idle_starts = self.idle_starts + 1 if self.run.saved_steps() == self._steps_at_start else 0
        # A limit too short for the autoencoder's fit would otherwise requeue the job for ever.
        return None if idle_starts >= _MAX_IDLE_STARTS else submitit.helpers.DelayedSubmission(Job(self.run, idle_starts))


class SlurmPool:
    """Submits the runs that have no job in the queue, and follows all of them."""

    def __init__(self, runs: list[Run], partition: str | None, gpus: int, minutes: int, gigabytes: float | None) -> None:
        if shutil.which("sbatch") is None:
            raise ValueError("--slurm needs sbatch, which is not on the PATH. Run this on the cluster's login node.")
        if minutes < MIN_MINUTES:
            raise ValueError(f"--time must be {MIN_MINUTES} minutes or more: a job stops to save up to two minutes early.")
        if partition is not None and not re.fullmatch(r"[\w.,-]+", partition):
            raise ValueError(f"{partition!r} is not the name of a partition. `sinfo` lists them.")
        for run in runs:
            if re.search(r"[%\\]", str(run.folder)):
                raise ValueError(f"Slurm reads % and \\ in a log's path as a pattern. Change --out {run.folder.parents[2]}.")
        self.waiting = list(runs)
        self._options = {"partition": partition, "gpus_per_node": gpus or None, "time": minutes}
        self._gigabytes, self._reasons_told = gigabytes, {*_PASSING_REASONS}
        self._jobs: list[tuple[str, Run]] = []
        self._states: dict[str, str] = {}
        self._asked_at = -float("inf")

    def __str__(self) -> str:
        return "as Slurm jobs"

    def active(self) -> list[Run]:
        return [run for job, run in self._jobs if self._states.get(job) == "RUNNING"]

    def advance(self) -> list[tuple[Run, str | None]]:
        if time.monotonic() < self._asked_at + _SECONDS_BETWEEN_QUERIES:
            return []
        self._asked_at = time.monotonic()
        try:
            jobs = [line.split(maxsplit=2) for line in _squeue("JobID:32,State:32,Reason:200", "--me")]
        except subprocess.CalledProcessError as error:
            if self.waiting:
                raise ValueError(f"Slurm does not answer: {error.stderr}") from error
            return []  # a busy controller often drops a query, and the jobs go on
        self._states, ours = {job: state for job, state, *_ in jobs}, dict(self._jobs)
        for job, state, *reason in jobs:
            if job in ours and state == "PENDING" and (cause := "".join(reason)) not in self._reasons_told:
                self._reasons_told.add(cause)
                say(f"Slurm holds job {job} ({ours[job]}) back for the reason {cause}. See: scontrol show job {job}")
        ended = [run for job, run in self._jobs if job not in self._states]
        self._jobs = [(job, run) for job, run in self._jobs if job in self._states]
        while self.waiting:
            run = self.waiting.pop(0)
            file = run.folder / _JOB_ID_NAME
            if not file.exists() or file.read_text() not in self._states:
                file.write_text(self._submit(run))
            self._jobs.append((file.read_text(), run))
        return [(run, None if run.is_finished() else run.failure()) for run in ended]

    def _submit(self, run: Run) -> str:
        needed = self._gigabytes * 1e9 if self._gigabytes else run.memory(on_gpu=bool(self._options["gpus_per_node"]))
        executor = submitit.SlurmExecutor(run.folder / "slurm", max_num_timeout=10_000)
        executor.update_parameters(
            job_name="-".join(run.folder.parts[-3:]),
            cpus_per_task=1,
            mem=f"{int(needed) // 2**20}M",
            signal_delay_s=_WARNING_SECONDS,
            wckey=None,
            additional_parameters={"requeue": True},
            **self._options,
        )
        try:
            # submitit prints sbatch's errors, and raises them too.
            with contextlib.redirect_stderr(io.StringIO()), _plain_environment(bool(self._options["partition"])):
                return executor.submit(Job(run)).job_id
        except submitit.core.utils.FailedJobError as error:
            raise ValueError(f"Slurm refused the job for {run}: {error}. `sinfo` lists the partitions and limits.") from error

    def stop(self) -> str:
        jobs = " ".join(job for job, _ in self._jobs)
        return f"The jobs go on. Repeat the command to follow them, or end them with: scancel {jobs}"


def _squeue(fields: str, *filters: str) -> list[str]:
    command = ["squeue", "--noheader", "--all", f"--Format={fields}", *filters]
    with _plain_environment():
        return [*map(str.strip, subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines())]


@contextlib.contextmanager
def _plain_environment(has_partition: bool = False) -> Iterator[None]:
    """Without the variables that would change our jobs, or hide them from ``squeue``."""
    names = [name for name in os.environ if re.match(r"(SBATCH|SQUEUE|SLURM|SRUN)_", name)]
    kept = [name for name in names if _KEPT_VARIABLES.fullmatch(name) and not (has_partition and name == "SBATCH_PARTITION")]
    hidden = {name: os.environ.pop(name) for name in names if name not in kept}
    try:
        yield
    finally:
        os.environ.update(hidden)
