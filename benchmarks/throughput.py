"""Steps per second while learning at epsilon 0.1, through the zoo's own command."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import torch as th
import yaml

from benchmarks.probes import REPLY

ROOT = Path(__file__).parents[1]
WARM_UP = 2048


@dataclass(frozen=True)
class Setup:
    """
    :param preset: One of ours, or ``None`` for the zoo's own settings.
    :param resumed: Go on from a copy of the checkpoint that the benchmark was given.
    """

    preset: str | None = None
    changes: dict = field(default_factory=dict)
    callback: str | None = None
    resumed: bool = False
    vec_env: str = "dummy"


def bonus(method: str) -> dict:
    """The wrapper's defaults, as in the presets, but with no further fit after this benchmark's short warm-up."""
    return {"vec_env_wrapper": {"sb3_novelty.VecNoveltyBonus": {"method": method, "settle_steps": 0}}}


ONE_ENV, FOUR_ENVS = {"n_envs": 1, "train_freq": 4}, {"n_envs": 4, "train_freq": 1}
SETUPS = {
    "stock": Setup(),
    "stock, 4 envs": Setup(None, FOUR_ENVS),
    "nature": Setup("dqn_nature"),
    "dae": Setup("dqn_dae", bonus("dae")),
    "dae_report": Setup("dqn_dae_report"),
    "nature, 1 env": Setup("dqn_nature", ONE_ENV),
    "dae, 1 env": Setup("dqn_dae", bonus("dae") | ONE_ENV),
    "dae, 16 subprocesses": Setup("dqn_dae", bonus("dae") | {"n_envs": 16, "gradient_steps": 4}, vec_env="subproc"),
    "dae, bfloat16": Setup("dqn_dae", bonus("dae") | {"policy_kwargs": {"precision": "bfloat16"}}),
    "rnd": Setup("dqn_dae", bonus("rnd")),
    "icm": Setup("dqn_dae", bonus("icm")),
    "stock + dae": Setup(None, bonus("dae"), "sb3_novelty.NoveltyCallback"),
    "dae, trained": Setup("dqn_dae", resumed=True),
}


class Run:
    """A zoo run that has warmed up and waits for its turn."""

    def __init__(self, setup: Setup, game: str, threads: int, folder: str, checkpoint: Path | None) -> None:
        config = setup.preset and ROOT / "hyperparams" / f"{setup.preset}.yml"
        algo = (setup.preset or "dqn").split("_")[0]
        callbacks = yaml.safe_load(config.read_bytes())["atari"]["callback"] if config else []
        callbacks += [setup.callback] if setup.callback else []
        settings = {"callback": [*callbacks, {"benchmarks.probes.TakeTurns": {"settled_at": WARM_UP + 64}}], **setup.changes}
        if algo == "dqn":
            settings |= {"learning_starts": WARM_UP, "exploration_initial_eps": 0.1, "exploration_final_eps": 0.1}
        words = [sys.executable, "-m", "rl_zoo3.train", "--algo", algo, "--env", f"{game}NoFrameskip-v4", "--seed", "0"]
        words += ["-f", tempfile.mkdtemp(dir=folder), "--eval-freq", "-1", "--num-threads", str(threads)]
        words += ["--vec-env", setup.vec_env]
        words += ["-conf", str(config)] if config else []
        if setup.resumed:
            copy = shutil.copytree(checkpoint.parent, Path(tempfile.mkdtemp(dir=folder), "copy"))
            words += ["-i", str(copy / checkpoint.name)]
        words += ["--hyperparams", *(f"{name}:{value!r}" for name, value in settings.items())]
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors, text=True)
        self.result()

    def start(self, seconds: float) -> None:
        print(seconds, file=self.process.stdin, flush=True)

    def result(self) -> dict[str, float]:
        for line in self.process.stdout:
            if line.startswith(REPLY):
                return json.loads(line.removeprefix(REPLY))
        self.errors.seek(0)
        raise RuntimeError(f"A run failed:\n{self.errors.read()}")


def take_turns(
    names: list[str], game: str, rounds: int, seconds: float, side_by_side: bool = False, checkpoint: Path | None = None
) -> dict[str, dict]:
    """Each set-up's median speed: on every core, or the total of two one-thread runs."""
    copies, threads = (2, 1) if side_by_side else (1, os.cpu_count())
    turns: dict[str, list[dict]] = {name: [] for name in names}
    with tempfile.TemporaryDirectory() as folder:
        # Runs on every core would stall each other's warm-ups, unless a GPU does their arithmetic.
        with ThreadPoolExecutor(len(names) if th.cuda.is_available() else copies) as pool:
            starting = {
                name: [pool.submit(Run, SETUPS[name], game, threads, folder, checkpoint) for _ in range(copies)]
                for name in names
            }
        runs = {name: [future.result() for future in futures] for name, futures in starting.items()}
        for _ in range(rounds):
            for name, group in runs.items():
                for run in group:
                    run.start(seconds)
                results = [run.result() for run in group]
                turns[name].append({**results[0], "speed": sum(result["speed"] for result in results)})
        for group in runs.values():
            for run in group:
                run.process.communicate()
    return {
        name: {
            **{key: median(turn[key] for turn in results) for key in results[0]},
            "range": (min(turn["speed"] for turn in results), max(turn["speed"] for turn in results)),
        }
        for name, results in turns.items()
    }
