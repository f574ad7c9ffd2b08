"""The number format of a network's hidden layers. Weights, optimisers, rewards and targets are always float32."""

from typing import Literal

import torch as th

from sb3_novelty.private_api import cpu_has_bfloat16

Precision = Literal["float32", "bfloat16", "auto"]


def resolve_precision(precision: Precision, device: th.device) -> Precision:
    """Turn ``"auto"`` into bfloat16 where the device has it in hardware, and into float32 elsewhere."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = th.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and cpu_has_bfloat16()
    return "bfloat16" if native else "float32"


def q_network_precision(precision: Precision, device: th.device) -> Precision:
    """As :func:`resolve_precision`, but on a CPU the sparse float32 layers outrun dense bfloat16 ones."""
    return "float32" if precision == "auto" and device.type == "cpu" else resolve_precision(precision, device)


def computing_in(precision: Precision, device: th.device) -> th.autocast:
    """A context in which layers on ``device`` compute at that precision."""
    return th.autocast(device.type, th.bfloat16, enabled=resolve_precision(precision, device) == "bfloat16")
