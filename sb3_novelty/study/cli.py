"""The ``sb3-novelty`` command."""

import argparse
import functools
import importlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

from pydantic import Field

from sb3_novelty.common.precision import Precision
from sb3_novelty.common.settings import BelowOne, Count, CountFromZero, Positive, convert, nearest
from sb3_novelty.study.games import MICHIGAN_GAMES

Seed = Annotated[int, Field(ge=0, lt=2**32, description="a whole number from 0 to 4294967295")]
Inches = Annotated[float, Field(ge=2, le=40, description="a number of inches from 2 to 40")]
_COMMANDS = ("sweep", "report", "watch")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def _typed(kind: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            # 5,000,000 is a count, but 0,25 is not 25.
            return convert("it", text.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text) else text, kind)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from error

    return parse


def _minutes(text: str) -> int:
    """Slurm's forms: minutes, minutes:seconds, hours:minutes:seconds, and days-hours with optional :minutes:seconds."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        raise argparse.ArgumentTypeError(f"write it as minutes, as 12:00:00 or as 2-00:00:00, not as {text!r}")
    days, _, clock = text.rpartition("-")
    numbers = [int(number) for number in clock.split(":")]
    hours, minutes, seconds = [*([] if days or len(numbers) == 3 else [0]), *numbers, 0, 0][:3]
    return (int(days or 0) * 24 + hours) * 60 + minutes + (seconds + 59) // 60


def _add_sweep(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, _typed(Count)
    add("--out", type=Path, required=True, metavar="DIR", help="the sweep's folder")
    games = " ".join(MICHIGAN_GAMES)
    add("--envs", "--games", nargs="+", default=MICHIGAN_GAMES, metavar="ENV", help=f"Gymnasium ids or Atari games; {games}")
    add("--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules that register your own envs")
    add("--algo", help="any of the zoo's; dqn on Atari, and ppo elsewhere")
    add("--methods", nargs="+", default=[], metavar="METHOD", help="bonuses for it, such as none dae rnd dae+knn")
    add("--agents", nargs="+", default=[], metavar="AGENT", help="presets or YAML files; on Atari, nature ae dae")
    add("--seeds", nargs="+", type=_typed(Seed), default=[0], metavar="SEED", help="default: 0")
    add("--steps", type=count, help="each run's total; 5e6 on Atari, and 1e6 elsewhere")
    several = functools.partial(add, nargs="+", action="extend", default=[])
    several("--set", metavar="NAME=A,B", help="a grid over settings of the bonus or of the algorithm")
    several("--hyperparams", metavar="NAME:VALUE", help="as in the zoo")
    add("--sticky", type=_typed(BelowOne), metavar="CHANCE", help="sticky actions; 0.25 is usual")
    add("--precision", type=_typed(Precision), help="float32 (default), bfloat16 or auto")
    add("--device", default="auto", help="as in the zoo")
    add("--eval-every", type=count, metavar="STEPS", help="50,000 on Atari, and a twentieth of the run elsewhere")
    add("--eval-games", type=count, default=10, metavar="N", help="games in an evaluation; 10")
    add("--keep-replay", action="store_true", help="keep finished runs' checkpoints even if the disk is nearly full")
    add("--tensorboard", action="store_true", help="write TensorBoard's logs, in DIR/*/*/*/tensorboard")
    add("--track", action="store_true", help="track the runs in Weights & Biases, as the zoo does")
    add("--wandb-project-name", metavar="NAME")
    add("--wandb-entity", metavar="NAME")
    add("--workers", type=count, metavar="N", help="one-thread runs at a time; by default, what cores and memory allow")
    add = parser.add_argument_group("on a cluster").add_argument
    add("--slurm", action="store_true", help="submit each run as a Slurm job, and follow the jobs")
    add("--partition")
    add("--gpus", type=_typed(CountFromZero), default=0, metavar="N", help="for each job; 0")
    add("--time", type=_minutes, default=720, help="a job's limit, after which it is requeued; 12:00:00")
    add("--memory", type=_typed(Positive), metavar="GB", help="for each job; by default, an estimate from above")
    add("--no-wait", action="store_true", help="return once the jobs are submitted")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a sweep's folder, or any folder with the zoo's runs in it")
    parser.add_argument("--out", type=Path, help="default: DIR/report")
    add = parser.add_argument
    add("--label", nargs="+", action="extend", default=[], metavar="NAME=TEXT", help="what to call an agent or an env")
    add("--figure-size", nargs=2, type=_typed(Inches), metavar=("WIDTH", "HEIGHT"), help="in inches")
    add("--window", type=_typed(Count), metavar="STEPS", help="the last steps, whose evaluations give a run's score")


def _add_watch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a run's folder, or one of its zips")
    add("--best", action="store_true", help="play the agent of the best evaluation, not the latest")
    add("--steps", type=_typed(Count), default=4500, help="stop here if the game is not over; 4500, five minutes")
    add("--seed", type=_typed(Seed), default=0)
    add("--out", type=Path, help="default: RUN/watch")


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="sb3-novelty", description="Train, compare and watch agents with an exploration bonus.")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_sweep(commands.add_parser("sweep", help="train agents on envs and seeds; run it again to resume"))
    _add_report(commands.add_parser("report", help="write a page of tables and curves"))
    _add_watch(commands.add_parser("watch", help="record a video of an agent, and pictures of what it sees"))
    if words and not words[0].startswith("-") and words[0] not in _COMMANDS:
        raise ValueError(f"There is no command {words[0]!r}. {nearest(words[0], _COMMANDS)}")
    args, unknown = parser.parse_known_args(words)
    if unknown:
        options = re.findall(r"--[\w-]+", commands.choices[args.command].format_usage())
        raise ValueError(f"{args.command} does not take {unknown[0]!r}. {nearest(unknown[0], options)}")
    if args.command == "sweep" and not args.slurm and (args.partition or args.gpus or args.memory or args.no_wait):
        raise ValueError("--partition, --gpus, --memory and --no-wait are for a cluster. Add --slurm, or leave them out.")
    if args.command == "sweep" and args.slurm and args.workers:
        raise ValueError("--workers is for this machine. Slurm decides how many jobs run at a time, so leave it out.")
    if args.command == "sweep" and not args.track and (args.wandb_project_name or args.wandb_entity):
        raise ValueError("--wandb-project-name and --wandb-entity do nothing without --track. Add it.")
    if args.command == "sweep" and args.track and args.tensorboard:
        raise ValueError("With --track, the zoo writes TensorBoard's logs to ./runs by itself. Leave --tensorboard out.")
    return args


def main(words: list[str] | None = None) -> int:
    try:
        args = parse(sys.argv[1:] if words is None else words)
        # As under `python -m`, which is how the zoo's runs find the user's own envs and methods.
        sys.path += [] if os.getcwd() in sys.path else [os.getcwd()]
        # Each command has slow imports of its own.
        return getattr(importlib.import_module(f"sb3_novelty.study.{args.command}.command"), args.command)(args)
    except (ValueError, OSError) as error:
        print("sb3-novelty:", *str(error).split(), file=sys.stderr)
        return 2
