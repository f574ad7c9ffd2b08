"""The number format of a network's hidden layers. Weights, optimisers, rewards and targets are always float32."""

from typing import Any, Literal

import torch as th

from sb3_novelty.common.private_api import cpu_has_bfloat16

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


def number_format(precision: Precision, device: th.device) -> str:
    """What the Q-network's convolutions compute in. By default, torch rounds their inputs to TF32 on a recent GPU."""
    precision = q_network_precision(precision, device)
    has_tf32 = device.type == "cuda" and th.cuda.get_device_capability(device) >= (8, 0)
    return "tf32" if precision == "float32" and has_tf32 and _convolutions_may_use_tf32() else precision


def _convolutions_may_use_tf32() -> bool:
    cudnn: Any = th.backends.cudnn
    # From torch 2.9, reading the older flag is an error once the newer one has been set.
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


def computing_in(precision: Precision, device: th.device) -> th.autocast:
    """A context in which layers on ``device`` compute at that precision."""
    # A CUDA graph cannot hold on to the cache of cast weights.
    return th.autocast(device.type, th.bfloat16, resolve_precision(precision, device) == "bfloat16", cache_enabled=False)
