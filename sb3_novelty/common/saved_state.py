"""State that travels in every zip that SB3 writes.

A zip holds the model's pickled attributes, and nothing of wrappers or callbacks. So a part sets one
attribute that pickles as a versioned dict of plain values and NumPy arrays, which loads on any device.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

_PREFIX = "sb3_novelty_"


class Stateful(Protocol):
    def get_state(self) -> dict[str, Any]: ...


class LiveState:
    """Reads its owner's state at the moment of saving."""

    __slots__ = ("owner",)  # SB3 would write a __dict__ into the zip a second time, as text

    def __init__(self, owner: Stateful) -> None:
        self.owner = owner

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.owner.get_state(),)


def attach(model: BaseAlgorithm, part: str, owner: Stateful) -> None:
    setattr(model, _PREFIX + part, LiveState(owner))


def attached(model: BaseAlgorithm) -> dict[str, LiveState | dict[str, Any]]:
    """Each part's state: a dict if it was loaded from a zip and nothing has taken it up yet."""
    return {name.removeprefix(_PREFIX): value for name, value in vars(model).items() if name.startswith(_PREFIX)}


def require_readable(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"This {what} has format version {version}, and this sb3-novelty reads up to version {newest}. "
            "Upgrade sb3-novelty to open it."
        )


def tensors_to_arrays(tree: Any) -> Any:
    return _map(tree, th.Tensor, lambda tensor: tensor.detach().cpu().numpy())


def arrays_to_tensors(tree: Any) -> Any:
    return _map(tree, np.ndarray, th.tensor)


def _map(tree: Any, leaf: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _map(value, leaf, convert) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_map(value, leaf, convert) for value in tree]
    return convert(tree) if isinstance(tree, leaf) else tree
