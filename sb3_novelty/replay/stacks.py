"""A buffer's stored observations, to be read as an array."""

from typing import Any

import numpy as np

from sb3_novelty.replay.frame_store import FrameStore


class StoredStacks:
    """Read-only. Only the stacks that an index picks are decoded, since all of them may not fit in memory.

    :param ids: The frames' numbers, of shape (rows, envs, frames).
    """

    dtype = np.dtype(np.uint8)

    def __init__(self, ids: np.ndarray, frames: FrameStore, stack_shape: Any) -> None:
        self._ids, self._frames = ids, frames
        self.shape = (*ids.shape[:2], *stack_shape)

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> np.ndarray:
        parts = index if isinstance(index, tuple) else (index,)
        if any(part is Ellipsis or part is None or (np.ndim(part) > 1 and np.asarray(part).dtype == bool) for part in parts):
            raise IndexError("Pick the rows and the envs first, as in observations[rows, envs], and then index the result.")
        ids = self._ids[parts[:2]]
        stacks = np.zeros((*ids.shape, *self.shape[3:]), np.uint8)
        if self._frames.next_id:
            self._frames.read(ids, stacks)
        return stacks[(*[slice(None)] * (ids.ndim - 1), *parts[2:])]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
