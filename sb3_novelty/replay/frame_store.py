"""A queue of losslessly compressed frames, addressed by their running number."""

from array import array
from typing import Any, NamedTuple

import lz4.block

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

    def __getitem__(self, frame_id: int) -> bytes:
        number, position = divmod(frame_id, FRAMES_PER_CHUNK)
        dictionary, data, offsets = self.chunks[number]
        return lz4.block.decompress(data[offsets[position] : offsets[position + 1]], self.frame_bytes, False, dictionary)

    def drop_before(self, frame_id: int) -> None:
        """Free the chunks that hold only older frames."""
        number = frame_id // FRAMES_PER_CHUNK - 1
        while self.chunks.pop(number, None) is not None:
            number -= 1

    def get_state(self) -> dict[str, Any]:
        """Built-in types only, so that saved buffers do not depend on this module's classes."""
        return {**vars(self), "chunks": {number: tuple(chunk) for number, chunk in self.chunks.items()}}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FrameStore":
        store = cls(state["frame_bytes"])
        store.chunks = {number: Chunk(*chunk) for number, chunk in state["chunks"].items()}
        store.next_id = state["next_id"]
        return store
