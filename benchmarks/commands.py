"""How long ``sweep``, ``report`` and ``watch`` take on 3 runs and on 300."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.footprint import seconds

SWEEP = ["sweep", "--envs", "MountainCar-v0", "--methods", "none", "dae", "rnd", "--steps", "5120", "--eval-games", "1"]


def timed(*words: object) -> float:
    command = [sys.executable, "-m", "sb3_novelty", *map(str, words)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)


def copy_to_seeds(out: Path, seeds: range) -> None:
    for first in list(out.glob("*/*/seed0")):
        for seed in seeds[1:]:
            (arguments,) = shutil.copytree(first, first.with_name(f"seed{seed}")).rglob("args.yml")
            arguments.write_text(arguments.read_text().replace("- seed\n    - 0", f"- seed\n    - {seed}"))


def on_few_and_many_runs(_: str) -> dict[str, float]:
    """Three short runs are trained, and the rest are copies of them."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        figures = {"s to train 3 runs of 5,120 steps": timed(*SWEEP, "--out", out)}
        for seeds in (range(1), range(100)):
            copy_to_seeds(out, seeds)
            runs = 3 * len(seeds)
            figures[f"s for sweep to find {runs} runs finished"] = timed(*SWEEP, "--out", out, "--seeds", *seeds)
            figures[f"s to report {runs} runs"] = timed("report", out)
            figures[f"s to watch one of {runs} runs"] = timed("watch", out / "ppo+dae" / "MountainCar-v0" / "seed0")
            assert len((out / "report" / "runs.csv").read_text().splitlines()) == 1 + runs
    return figures
