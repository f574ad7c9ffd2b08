"""Save what a method keeps outside torch's ``state_dict``: counts in a dict, an array, a scheduler, a step number."""

import hashlib
import io
import itertools
import pickle
from typing import Any

import cloudpickle
import torch as th

from sb3_novelty.bonus.methods.base import NoveltyMethod
from sb3_novelty.common.hooks import say

_TORCHS_OWN = frozenset(vars(th.nn.Module()))


class Attributes:
    """An attribute that is still as the constructor left it is a setting, and a loaded method keeps the user's new one.

    :param method: One that has just been made.
    """

    def __init__(self, method: NoveltyMethod) -> None:
        self._method = method
        self._left_out = {*_TORCHS_OWN, "task", *method.unsaved}
        self._at_first = {name: hashlib.sha256(pickled).digest() for name, pickled in self._pickled().items()}

    def get_state(self) -> dict[str, bytes]:
        pickles = self._pickled().items()
        return {name: pickled for name, pickled in pickles if hashlib.sha256(pickled).digest() != self._at_first.get(name)}

    def set_state(self, state: dict[str, bytes]) -> None:
        parts, device = self._parts(), self._method.task.device

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: Any) -> Any:
                return parts[key] if isinstance(key, str) else th.tensor(key, device=device)

        vars(self._method).update({name: Unpickler(io.BytesIO(pickled)).load() for name, pickled in state.items()})

    def _parts(self) -> dict[str, Any]:
        """What is saved by other means. An attribute that refers to one of these must still do so after loading."""
        method = self._method
        named = itertools.chain(method.named_modules(), method.named_parameters(), method.named_buffers())
        return {**dict(named), **method.optimisers(), "task": method.task}

    def _pickled(self) -> dict[str, bytes]:
        names = {id(part): name for name, part in self._parts().items()}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                # A tensor goes as an array, so that it loads on any device.
                return names.get(id(value), value.numpy(force=True) if isinstance(value, th.Tensor) else None)

        pickles = {}
        for name, value in list(vars(self._method).items()):
            if name not in self._left_out:
                try:
                    Pickler(file := io.BytesIO()).dump(value)
                    pickles[name] = file.getvalue()
                except (TypeError, RuntimeError, pickle.PicklingError) as error:
                    self._left_out.add(name)
                    cure = f"If it need not be, add to the class: unsaved = ({name!r},)"
                    say(f"{type(self._method).__name__}.{name} cannot be saved ({error}). {cure}")
        return pickles
