"""The rolling checkpoint on disk: ``model.zip``, and the replay file that it names.

The replay file is written first, under a name of its own, and the zip then replaces the old one in one
rename. So whenever the process dies, the zip and the replay file that it names are both whole.
"""

import itertools
import os
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_novelty.common.whole_files import replacing

FOLDER_NAME = "resume"
ZIP_NAME = "model.zip"
_REPLAY_PATTERN = "replay-*.pkl"
_MAX_SEARCHED_FOLDERS = 20_000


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


def find_replay_folder(name: str, likely: list[Path]) -> Path | None:
    """Nothing tells a callback which zip was loaded, but its replay file's name is unique, and so shows where it went.

    :param likely: ``resume`` folders. After these, their runs' neighbours and the working directory are searched.
    """
    roots = [*(folder.parent.parent for folder in likely), Path.cwd()]
    searched = itertools.islice(_nearest_first(list(dict.fromkeys(roots))), _MAX_SEARCHED_FOLDERS)
    return next((folder for folder in itertools.chain(likely, searched) if os.path.isfile(folder / name)), None)


def _nearest_first(folders: list[Path]) -> Iterator[Path]:
    for folder in folders:  # which grows
        yield folder
        _, children, _ = next(os.walk(folder), (None, [], None))
        folders += [folder / child for child in sorted(children) if not child.startswith(".")]


def load_replay(model: OffPolicyAlgorithm, path: Path, expected: dict[str, Any]) -> None:
    """Check the file before unpickling it, since an altered one might load, with wrong frames."""
    size = path.stat().st_size
    if size != expected["bytes"] or _crc32(path) != expected["crc32"]:
        damage = "altered" if size >= expected["bytes"] else f"truncated, to {size:,} of its {expected['bytes']:,} bytes"
        raise ValueError(
            f"The replay file {path} has been {damage}. Restore it, or delete it to resume and refill the buffer."
        )
    fresh = model.replay_buffer
    model.load_replay_buffer(path)
    # The loaded buffer has taken the place of one with this run's settings.
    loaded, wanted = _buffer_settings(model.replay_buffer, model), _buffer_settings(fresh, model)
    for name in (name for name in loaded if loaded[name] != wanted[name]):
        model.replay_buffer = fresh
        raise ValueError(
            f"This checkpoint's {name} is {loaded[name]}, and this run's is {wanted[name]}. Resume with the same, "
            f"or move {path} away to fill a new buffer."
        )


def _buffer_settings(buffer: Any, model: OffPolicyAlgorithm) -> dict[str, Any]:
    return {
        "buffer_size": buffer.buffer_size * buffer.n_envs,
        "n_steps": max(getattr(buffer, "n_steps", 1), model.n_steps),
        "replay_buffer_class": type(buffer).__name__,
    }


def _crc32(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            crc = zlib.crc32(block, crc)
    return crc
