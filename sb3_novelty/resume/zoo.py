"""The command that resumes a run that the zoo started."""

import shlex
import sys
from pathlib import Path

_RESUME_FLAGS = ("-i", "--trained-agent")


def resume_command(checkpoint: Path) -> str:
    """This process's command, with ``-i`` set to the checkpoint."""
    words = sys.orig_argv
    kept = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before not in _RESUME_FLAGS and word.partition("=")[0] not in _RESUME_FLAGS
    ]
    return shlex.join([*kept, "-i", str(checkpoint)])
