"""A queue of losslessly compressed frames, addressed by their running number."""

from array import array
from typing import Any, NamedTuple

import lz4.block
import numpy as np

from sb3_novelty.kernels import lz4_blocks

FRAMES_PER_CHUNK = 1024


class Chunk(NamedTuple):
    """Frames packed end to end: a Python object for each frame would cost more than many frames do."""

    # The chunk's first frame, which LZ4 may quote from. That halves the size, as the background is there.
    dictionary: bytes
    data: bytes | bytearray
    offsets: array  # frame i is data[offsets[i] : offsets[i + 1]]


class FrameStore:
    """:param frame_bytes: The size of a frame before compression."""

    def __init__(self, frame_bytes: int) -> None:
        self.frame_bytes = frame_bytes
        self.chunks: dict[int, Chunk] = {}
        self.next_id = 0

    def add(self, frame: bytes) -> int:
        """Return the frame's number."""
        number, position = divmod(self.next_id, FRAMES_PER_CHUNK)
        if position == 0:
            self.chunks[number] = Chunk(frame, bytearray(), array("q", [0]))
        chunk = self.chunks[number]
        assert isinstance(chunk.data, bytearray)
        # The thorough search takes 30 µs more, once. It saves a quarter to a half, and every later read is quicker.
        chunk.data.extend(
            lz4.block.compress(frame, "high_compression", compression=4, store_size=False, dict=chunk.dictionary)
        )
        chunk.offsets.append(len(chunk.data))
        if position == FRAMES_PER_CHUNK - 1:
            # A copy of the exact size, without the room that a bytearray keeps for growing.
            self.chunks[number] = chunk._replace(data=bytes(chunk.data))
        self.next_id += 1
        return self.next_id - 1

    def read(self, ids: np.ndarray, out: np.ndarray) -> None:
        """Fill a contiguous uint8 array with the frames that ``ids`` names. Stacks overlap, so each is decoded once."""
        distinct, sources = np.unique(ids.ravel(), return_inverse=True)
        blocks, dictionaries, rows, current = [], [], [], None
        for number, position in zip(*(part.tolist() for part in np.divmod(distinct, FRAMES_PER_CHUNK)), strict=True):
            if number != current:
                current, (dictionary, data, offsets) = number, self.chunks[number]
                dictionaries.append(dictionary)
            blocks.append(data[offsets[position] : offsets[position + 1]])
            rows.append(len(dictionaries) - 1)
        if not lz4_blocks.decode(
            np.frombuffer(b"".join([*blocks, bytes(lz4_blocks.PADDING)]), np.uint8),
            np.array([[*map(len, blocks)], rows], np.int64).T.copy(),
            np.frombuffer(b"".join(dictionaries), np.uint8).reshape(len(dictionaries), self.frame_bytes),
            sources,
            np.frombuffer(out, np.uint8).reshape(len(sources), self.frame_bytes),
        ):
            raise ValueError("A frame in the replay buffer is damaged. Load another copy of its file, or start a new buffer.")

    def drop_before(self, frame_id: int) -> None:
        """Free the chunks that hold only older frames."""
        number = frame_id // FRAMES_PER_CHUNK - 1
        while self.chunks.pop(number, None) is not None:
            number -= 1

    def get_state(self) -> dict[str, Any]:
        """Built-in types only, so that saved buffers do not depend on this module's classes."""
        chunks = {number: tuple(chunk) for number, chunk in self.chunks.items()}
        return {"frame_bytes": self.frame_bytes, "chunks": chunks, "next_id": self.next_id}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> FrameStore:
        store = cls(state["frame_bytes"])
        store.chunks = {number: Chunk(*chunk) for number, chunk in state["chunks"].items()}
        store.next_id = state["next_id"]
        return store
