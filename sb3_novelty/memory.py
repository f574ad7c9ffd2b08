"""How much memory this process may use."""

from pathlib import Path

import psutil


def memory_limit() -> int:
    """In bytes: the machine's memory, or less where a container or a Slurm job sets a cgroup (v2) limit."""
    limits = [psutil.virtual_memory().total]
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        if line.startswith("0::"):
            group = Path("/sys/fs/cgroup" + line.removeprefix("0::"))
            files = [folder / "memory.max" for folder in (group, *group.parents)]
            texts = [file.read_text().strip() for file in files if file.exists()]
            limits += [int(text) for text in texts if text != "max"]
    return min(limits)
