"""The rolling checkpoint on disk: ``model.zip``, and the replay file that it names.

The replay file is written first, under a name of its own, and the zip then replaces the old one in one
rename. So whenever the process dies, the zip and the replay file that it names are both whole.
"""

import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_novelty.common.whole_files import replacing

FOLDER_NAME = "resume"
ZIP_NAME = "model.zip"
_REPLAY_PATTERN = "replay-*.pkl"


class Checkpoint:
    """:param folder: The ``resume`` folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.zip = folder / ZIP_NAME

    def write(self, save_replay: Callable[[Any], None] | None, save_zip: Callable[[Any, dict[str, Any] | None], None]) -> None:
        """``save_zip`` gets the description of the replay file, which it must store. On failure, nothing has changed."""
        replay_path = self.folder / _REPLAY_PATTERN.replace("*", uuid.uuid4().hex[:12])
        before = self.fingerprint()
        try:
            replay = None
            if save_replay is not None:
                with replacing(replay_path) as file:
                    save_replay(file)
                replay = {"name": replay_path.name, "bytes": replay_path.stat().st_size, "crc32": _crc32(replay_path)}
            with replacing(self.zip) as file:
                save_zip(file, replay)
        except BaseException:
            if self.fingerprint() == before:
                replay_path.unlink(missing_ok=True)
            raise
        for old in {*self.folder.glob(_REPLAY_PATTERN), *self.folder.glob("*.partial")} - {replay_path}:
            old.unlink()

    def fingerprint(self) -> tuple[int, int] | None:
        """Changes whenever the checkpoint is written again."""
        return (self.zip.stat().st_mtime_ns, self.zip.stat().st_size) if self.zip.exists() else None

    def remove(self) -> None:
        for path in [self.zip, *self.folder.glob("*.partial"), *self.folder.glob(_REPLAY_PATTERN)]:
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


def _crc32(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = zlib.crc32(block, crc)
    return crc
