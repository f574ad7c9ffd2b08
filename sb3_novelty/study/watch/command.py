"""``sb3-novelty watch``: a video of one game, a table of its steps, and pictures of what the agent has learnt."""

import contextlib
import csv
import itertools
import os
from argparse import Namespace
from collections.abc import Generator
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import torch as th
from tqdm import tqdm

from sb3_novelty.study.watch.pictures import MostNovel, save_first_layer, save_most_novel, save_places
from sb3_novelty.study.watch.player import Player
from sb3_novelty.study.watch.video import Canvas

_PICTURES = ("filters.png", "responses.png", "most_novel.png")


def watch(args: Namespace) -> int:
    # One frame at a time gains nothing from more, and runs are often training on the other cores.
    th.set_num_threads(1)
    # pygame draws many envs, and would look for a screen.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    player = Player(args.run, args.best, args.seed)
    moments = itertools.islice(player.play(note_places=True), args.steps)
    try:
        first = still = next(moments)
    except gym.error.DependencyNotInstalled as error:
        raise ValueError(f"{player.env_id} cannot be drawn: {error}") from error
    out = args.out or (args.run if args.run.is_dir() else player.folder) / "watch"
    out.mkdir(parents=True, exist_ok=True)
    for name in _PICTURES:
        (out / name).unlink(missing_ok=True)
    canvas, most_novel = Canvas(player), MostNovel(player.scene.event_steps)

    with contextlib.ExitStack() as files:
        table = csv.writer(files.enter_context((out / "steps.csv").open("w", newline="")), lineterminator="\n")
        table.writerow(["step", "action", "reward", "bonus", "error", "episodic"])
        for moment in tqdm(itertools.chain([first], moments), "Playing", unit=" steps", disable=None):
            picture = canvas.draw(moment)
            if moment is first:
                video = files.enter_context(contextlib.closing(_video(out, picture.size, player.scene.frames_per_second)))
            video.send(picture.tobytes())
            action = moment.action if np.ndim(moment.action) == 0 else np.ravel(moment.action).tolist()
            table.writerow([moment.step, action, moment.reward, moment.bonus, moment.error, moment.episodic])
            most_novel.consider(moment)
            # The last power of two is somewhere in the second half of the game.
            still = moment if moment.step.bit_count() == 1 else still

    save_first_layer(player, still, out)
    save_places(player, still.screen, out / "places.png")
    if most_novel.moments:
        save_most_novel(player, most_novel.moments, out / "most_novel.png")
    ending = "was cut off" if moment.score is None else f"ended with a score of {moment.score:g}"
    print(f"Played {player.zip}. The game {ending} after {moment.step:,} steps. The video and pictures are in {out}")
    return 0


def _video(folder: Path, size: tuple[int, int], frames_per_second: float) -> Generator[None, bytes | None]:
    # An absolute path, which ffmpeg cannot take for an option or a protocol.
    path = str(folder.resolve() / "game.mp4")
    video = imageio_ffmpeg.write_frames(path, size, fps=frames_per_second, quality=None, output_params=["-preset", "veryfast"])
    video.send(None)
    return video
