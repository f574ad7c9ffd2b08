"""How much of the machine this process may use. A container or a Slurm job sets its limits in a cgroup (v2)."""

import os
from pathlib import Path

import psutil


def memory_limit() -> int:
    """In bytes."""
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in _cgroup_limits("memory.max"))])


def core_limit() -> int:
    quotas = [max(int(quota) // int(period), 1) for quota, period in _cgroup_limits("cpu.max")]
    return min([os.process_cpu_count() or 1, *quotas])


def _cgroup_limits(name: str) -> list[list[str]]:
    """The words of that file, for this process's group and each group above it that sets a limit."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = [Path("/sys/fs/cgroup" + line.removeprefix("0::")) for line in lines if line.startswith("0::")]
    files = [folder / name for group in groups for folder in (group, *group.parents)]
    return [words for file in files if file.exists() and (words := file.read_text().split())[0] != "max"]
