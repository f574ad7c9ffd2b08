"""Find the zoo's run folders from a path that a user gives."""

import os
from pathlib import Path

from sb3_novelty.common.settings import nearest

# In the folder of a sweep's run, which holds the zoo's folders.
SETTINGS_NAME = "sweep_run.json"


def require_exists(given: Path) -> Path:
    """The absolute path, or an error that names the first part that is missing, and what is there instead."""
    path = Path(os.path.abspath(given.expanduser()))
    if path.exists():
        return path
    missing = next(part for part in (path, *path.parents) if part.parent.exists())
    others = sorted(entry.name for entry in missing.parent.glob("[!.]*"))
    raise ValueError(f"{missing} does not exist. {nearest(missing.name, others) if others else 'Its folder is empty.'}")


def find_zoo_folders(root: Path) -> list[Path]:
    """The run folders in or under ``root``, oldest first."""
    found, seen = [], set()
    for folder, children, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        children[:] = [] if real in seen else sorted(children)
        if real not in seen and "args.yml" in files:
            found.append(Path(folder).parent)
        seen.add(real)
    # The zoo counts up, so a shorter name is an earlier one.
    return sorted(found, key=lambda folder: (folder.parent, len(folder.name), folder.name))
