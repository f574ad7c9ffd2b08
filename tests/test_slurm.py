"""``sweep --slurm`` against a real one-node Slurm on loopback. It needs Debian's slurmctld, slurmd, slurm-client and munge."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from sb3_novelty.study import cli
from sb3_novelty.study.sweep.plan import plan

pytestmark = [pytest.mark.long, pytest.mark.skipif(shutil.which("slurmctld") is None, reason="Slurm is not installed")]

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={home}/munge
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1 RealMemory=16000
PartitionName=requeue Nodes=localhost PriorityTier=1 PreemptMode=REQUEUE Default=YES
PartitionName=cancel Nodes=localhost PriorityTier=1 PreemptMode=CANCEL GraceTime=30
PartitionName=urgent Nodes=localhost PriorityTier=2 PreemptMode=OFF
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, slurm("scontrol", "show", "job")
        time.sleep(0.5)


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        home = Path(folder)
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            ports = first.getsockname()[1], second.getsockname()[1]
        (home / "slurm.conf").write_text(CONFIG.format(home=home, user=getpass.getuser(), ports=ports))
        (home / "key").write_bytes(os.urandom(64))
        patch.setenv("SLURM_CONF", str(home / "slurm.conf"))
        files = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        commands = [
            ["munged", "--foreground", "--force", *(f"--{option}={home / name}" for option, name in files.items())],
            ["slurmctld", "-D"],
            ["slurmd", "-D", "-N", "localhost"],
        ]
        daemons = []
        try:
            for command in commands:
                daemons.append(subprocess.Popen(command))
                time.sleep(1)
            wait_for(lambda: slurm("sinfo", "--noheader", "--format=%T") == "idle", 30)
            yield
        finally:
            slurm("scancel", "--me")
            time.sleep(3)
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def sweep_words(out, *more):
    trial = "--games", "breakout", "--agents", "nature", "--eval-every", "1000", "--eval-games", "1"
    return ["sweep", "--out", str(out), *trial, "--hyperparams", "learning_starts:160", "--slurm", *more]


@pytest.mark.parametrize(
    "partition, event", [("requeue", "pre-emption"), ("cancel", "pre-emption"), ("requeue", "time limit")]
)
def test_an_interrupted_job_resumes_from_its_checkpoint(tmp_path, partition, event):
    steps = 10_000 if event == "time limit" else 3000
    words = sweep_words(tmp_path / "a $(touch b) 'c' #d", "--steps", str(steps), "--partition", partition, "--time", "10")
    (run,) = plan(cli.parse(words))
    assert cli.main([*words, "--no-wait"]) == 0
    follower = subprocess.Popen([sys.executable, "-m", "sb3_novelty", *words], cwd=ROOT)
    try:
        wait_for(lambda: run.live_steps() > 200)
        (job,) = slurm("squeue", "--noheader", "--format=%i").split()
        if event == "pre-emption":
            slurm("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
        else:
            slurm("scontrol", "update", f"JobId={job}", "TimeLimit=1")
        wait_for(lambda: slurm("squeue", "--noheader", "--format=%T", f"--jobs={job}") == "PENDING")
        assert 200 < run.saved_steps() < steps
        # Slurm would hold a requeued job back for two minutes.
        slurm("scontrol", "update", f"JobId={job}", "StartTime=now", "TimeLimit=10")
        assert follower.wait(400) == 0
    finally:
        follower.kill()
    last, _ = run.attempts()
    assert list(np.load(last / "evaluations.npz")["timesteps"]) == list(range(1000, steps + 1, 1000))
    assert run.is_finished() and not Path("b").exists()


def test_a_refused_job_and_a_failed_one_show_in_the_exit_status(tmp_path, capsys):
    assert cli.main(sweep_words(tmp_path / "refused", "--partition", "nowhere")) == 2
    assert cli.main(sweep_words(tmp_path / "no_gpu", "--gpus", "1")) == 2
    partition, gpu = capsys.readouterr().err.splitlines()
    assert "nowhere" in partition and "gres" in gpu.lower()
    assert cli.main(sweep_words(tmp_path / "failing", "--hyperparams", "frame_stack:2")) == 1
    assert "NaturePolicy needs stacks of 4" in capsys.readouterr().out
