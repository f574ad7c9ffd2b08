"""What a run that the zoo started can tell about its command."""

import shlex
import sys
from pathlib import Path

import yaml

_RESUME_FLAGS = ("-i", "--trained-agent")


def zoo_arguments(run_folder: Path) -> dict[str, str] | None:
    """The zoo's command-line arguments, as text, or ``None`` outside the zoo."""
    for path in run_folder.glob("*/args.yml"):
        # The file is an OrderedDict with Python tags. BaseLoader reads its pairs and constructs nothing.
        return dict(yaml.load(path.read_text(encoding="utf-8"), yaml.BaseLoader)[0])
    return None


def resume_command(checkpoint: Path) -> str:
    """This process's command, with ``-i`` set to the checkpoint."""
    words = sys.orig_argv
    kept = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before not in _RESUME_FLAGS and word.partition("=")[0] not in _RESUME_FLAGS
    ]
    return shlex.join([*kept, "-i", str(checkpoint)])
