"""The rolling checkpoint on disk: ``model.zip``, and the replay file that it names.

The replay file is written first, under a name of its own, and the zip then replaces the old one in one
rename. So whenever the process dies, the zip and the replay file that it names are both whole.
"""

import os
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

FOLDER_NAME = "resume"
ZIP_NAME = "model.zip"
_PARTIAL_NAME = "model.partial"
_REPLAY_PATTERN = "replay-*.pkl"


class Checkpoint:
    """:param folder: The ``resume`` folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.zip = folder / ZIP_NAME

    def write(self, save_replay: Callable[[Any], None] | None, save_zip: Callable[[Any, dict[str, Any] | None], None]) -> None:
        """``save_zip`` gets the description of the replay file, which it must store. On failure, nothing has changed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        replay_path = self.folder / _REPLAY_PATTERN.replace("*", uuid.uuid4().hex[:12])
        partial = self.folder / _PARTIAL_NAME
        try:
            replay = None
            if save_replay is not None:
                _write_durably(replay_path, save_replay)
                replay = {"name": replay_path.name, "bytes": replay_path.stat().st_size, "crc32": _crc32(replay_path)}
            _write_durably(partial, lambda file: save_zip(file, replay))
        except BaseException:
            replay_path.unlink(missing_ok=True)
            partial.unlink(missing_ok=True)
            raise
        partial.replace(self.zip)
        for old in set(self.folder.glob(_REPLAY_PATTERN)) - {replay_path}:
            old.unlink()

    def fingerprint(self) -> tuple[int, int] | None:
        """Changes whenever the checkpoint is written again."""
        return (self.zip.stat().st_mtime_ns, self.zip.stat().st_size) if self.zip.exists() else None

    def remove(self) -> None:
        for path in [self.zip, self.folder / _PARTIAL_NAME, *self.folder.glob(_REPLAY_PATTERN)]:
            path.unlink(missing_ok=True)
        if not any(self.folder.iterdir()):
            self.folder.rmdir()


def load_replay(model: OffPolicyAlgorithm, path: Path, expected: dict[str, Any]) -> None:
    """Check the file before unpickling it, since an altered one might load, with wrong frames."""
    size = path.stat().st_size
    if size != expected["bytes"] or _crc32(path) != expected["crc32"]:
        damage = "altered" if size >= expected["bytes"] else f"truncated, to {size:,} of its {expected['bytes']:,} bytes"
        raise ValueError(
            f"The replay file {path} has been {damage}. Restore it, or delete it to resume and refill the buffer."
        )
    model.load_replay_buffer(path)


def _write_durably(path: Path, write: Callable[[BinaryIO], None]) -> None:
    with path.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def _crc32(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = zlib.crc32(block, crc)
    return crc
