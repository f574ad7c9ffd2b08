"""The GPUs that a local sweep's runs share."""

import os
import subprocess
import sys

from stable_baselines3.common.utils import get_device

# CUDA's context and libraries are most of it. Replay memory stays on the host.
BYTES_PER_RUN = 1_500_000_000
_PRINT_FREE_BYTES = "import torch; print(*(torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count())))"


def room_on_gpus(device: str) -> dict[str, int]:
    """For each GPU that ``--device`` allows, its name in ``CUDA_VISIBLE_DEVICES`` and the runs that fit. Empty for a CPU."""
    chosen = get_device(device)
    if chosen.type != "cuda":
        return {}
    free = _free_bytes()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [*map(str, range(len(free)))]
    if chosen.index is not None and chosen.index >= len(free):
        raise ValueError(f"There is no device {device!r}: the GPUs here are numbered from 0 to {len(free) - 1}.")
    return {names[gpu].strip(): spare // BYTES_PER_RUN for gpu, spare in enumerate(free) if chosen.index in (None, gpu)}


def _free_bytes() -> list[int]:
    # Asking would tie up memory on each GPU for as long as this process lives.
    asked = subprocess.run([sys.executable, "-c", _PRINT_FREE_BYTES], capture_output=True, text=True)
    if asked.returncode:
        raise ValueError(
            f"The GPUs cannot be used ({asked.stderr.strip()[-300:]}). Hide a busy one with CUDA_VISIBLE_DEVICES."
        )
    return [*map(int, asked.stdout.split())]
