"""Does a Seaquest agent go up for oxygen? ``python examples/surfacings.py RUN``

The game charges a diver for each visit to the surface, and a life if none is on board. So coming up and
getting oxygen are counted apart.
"""

import argparse
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from sb3_novelty.study.watch.player import Player

# Places in the console's RAM, and the depth of the surface.
DEPTH, OXYGEN = 97, 102
SURFACE = 13


def count_surfacings(rams: Iterable[np.ndarray]) -> tuple[int, int]:
    """How often the submarine came up from a dive, and how often its oxygen was then refilled."""
    surfacings = refills = 0
    waiting = False
    for before, after in pairwise(rams):
        # A new life also starts at the surface, but with an empty tank.
        if before[DEPTH] > SURFACE == after[DEPTH] and min(before[OXYGEN], after[OXYGEN]) > 0:
            surfacings, waiting = surfacings + 1, True
        if after[OXYGEN] == 0 or after[DEPTH] > SURFACE:
            waiting = False
        elif waiting and after[OXYGEN] > before[OXYGEN]:
            refills, waiting = refills + 1, False
    return surfacings, refills


def play_game(player: Player) -> dict[str, int]:
    moments = [(moment.ram, moment.score) for moment in player.play()]
    surfacings, refills = count_surfacings(ram for ram, _ in moments)
    return {"score": int(moments[-1][1]), "surfacings": surfacings, "refills": refills}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder, or one of its zips")
    parser.add_argument("--games", type=int, default=10)
    parser.add_argument("--best", action="store_true", help="play the agent of the best evaluation")
    args = parser.parse_args()
    try:
        player = Player(args.run, args.best, with_bonus=False)
    except ValueError as error:
        parser.error(str(error))
    if "Seaquest" not in player.env_id:
        parser.error(f"{args.run} is a run on {player.env_id}. Give one on Seaquest.")

    print("game,score,surfacings,refills")
    for game in range(args.games):
        print(game, *play_game(player).values(), sep=",")


if __name__ == "__main__":
    main()
