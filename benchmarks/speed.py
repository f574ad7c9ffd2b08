"""Speed and memory beside the peers: ``python -m benchmarks.speed``. Run nothing else on the machine meanwhile."""

import argparse
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import torch as th

from benchmarks import commands, footprint, limits, method_costs, profile
from benchmarks.throughput import take_turns

GAMES = ["Seaquest", "Breakout", "StarGunner", "Hero", "Qbert", "SpaceInvaders", "Enduro", "Frostbite"]
BUFFERS = ["ours", "sb3-extra-buffers", "sb3-extra-buffers, optimize_memory_usage", "stock"]


def in_own_process(function: Callable[..., Any], *args: str) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def show_turns(game: str, names: list[str], args: argparse.Namespace, side_by_side: bool = False) -> dict[str, float]:
    results = take_turns(names, game, args.rounds, args.seconds, side_by_side, args.checkpoint)
    for name, result in results.items():
        low, high = result["range"]
        ratio = f"{result['speed'] / results['stock']['speed']:5.2f}x stock" if "stock" in results else ""
        share = result["bonus_training_share"]
        updates = f"  bonus updates: {share / (1 - share):.1%} of the rest" if share else ""
        print(f"{game:15}{name:32}{result['speed']:6.1f} steps/s ({low:.0f} to {high:.0f})  {ratio}{updates}", flush=True)
    return {name: result["speed"] for name, result in results.items()}


def learning(args: argparse.Namespace, side_by_side: bool = False) -> None:
    speeds = [show_turns(game, ["stock", "dae"], args, side_by_side) for game in args.games]
    print(f"The geometric mean is {geometric_mean(speed['dae'] / speed['stock'] for speed in speeds):.2f}x stock.")


def envs_and_bonus(args: argparse.Namespace) -> None:
    speed = show_turns(args.games[0], ["stock, 4 envs", "nature", "dae", "nature, 1 env", "dae, 1 env"], args)
    costs = [1 - speed[f"dae{envs}"] / speed[f"nature{envs}"] for envs in ("", ", 1 env")]
    print(f"The bonus costs {costs[0]:.1%} of the speed at 4 envs, and {costs[1]:.1%} at 1.", flush=True)


def gpu(args: argparse.Namespace) -> None:
    if not th.cuda.is_available():
        print("There is no CUDA GPU.")
        return
    print(th.cuda.get_device_name())
    for game in args.games:
        others = ["dae, 16 subprocesses", "dae, bfloat16"] if game == args.games[0] else []
        show_turns(game, ["stock", "stock, 4 envs", "nature", "dae", *others], args)


def precisions(args: argparse.Namespace) -> None:
    for game in args.games:
        show_turns(game, ["stock", "dae", "dae, bfloat16"], args)


def trained(args: argparse.Namespace) -> None:
    """An older agent's batches have more distinct patches."""
    for together in (False, True) if args.checkpoint else ():
        show_turns(args.games[0], ["stock", "dae", "dae, trained"], args, together)


def other_bonuses(args: argparse.Namespace) -> None:
    show_turns(args.games[0], ["stock", "stock + dae", "rnd", "icm"], args)


def replay_memory(args: argparse.Namespace) -> None:
    for game in args.games:
        for kind in BUFFERS if game == args.games[0] else BUFFERS[::2]:
            print(f"{game:15}{kind:42}{in_own_process(footprint.bytes_per_transition, kind, game):8,.0f} bytes", flush=True)


def figures_of(function: Callable[[str], dict[str, float]]) -> Callable[[argparse.Namespace], None]:
    def show(args: argparse.Namespace) -> None:
        for name, value in in_own_process(function, args.games[0]).items():
            print(f"{args.games[0]:15}{name:60}{value:10.2f}", flush=True)

    return show


PARTS = {
    "learning": learning,
    "gpu": gpu,
    "side-by-side": partial(learning, side_by_side=True),
    "envs": envs_and_bonus,
    "trained": trained,
    "precision": precisions,
    "other-bonuses": other_bonuses,
    "minigrid": figures_of(method_costs.beside_ppo),
    "methods": figures_of(method_costs.for_each_step),
    "profile": figures_of(profile.milliseconds_per_update),
    "limits": figures_of(limits.milliseconds_and_limits),
    "replay-memory": replay_memory,
    "full-buffer": figures_of(footprint.full_buffer),
    "fit": figures_of(footprint.autoencoder_fit),
    "fit-bfloat16": figures_of(partial(footprint.autoencoder_fit, precision="bfloat16")),
    "evaluation": figures_of(footprint.evaluation_and_import),
    "commands": figures_of(commands.on_few_and_many_runs),
    "start-up": figures_of(footprint.start_up),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--games", nargs="+", default=GAMES)
    parser.add_argument("--rounds", type=int, default=7, help="turns for each run")
    parser.add_argument("--seconds", type=float, default=1.2, help="the length of a turn")
    parser.add_argument("--checkpoint", type=Path, help="a resume/model.zip of dqn_dae.yml on the first game, for `trained`")
    args = parser.parse_args()
    for part in args.parts:
        print(f"\n## {part}", flush=True)
        PARTS[part](args)


if __name__ == "__main__":
    main()
