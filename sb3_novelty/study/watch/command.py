"""``sb3-novelty watch``: a video of one game, and pictures of what the agent has learnt."""

import contextlib
import itertools
from argparse import Namespace

import imageio_ffmpeg
import torch as th
from tqdm import tqdm

from sb3_novelty.study.watch.pictures import MostNovel, save_first_layer, save_most_novel
from sb3_novelty.study.watch.player import Player
from sb3_novelty.study.watch.video import FRAMES_PER_SECOND, Canvas


def watch(args: Namespace) -> int:
    # One frame at a time gains nothing from more, and runs are often training on the other cores.
    th.set_num_threads(1)
    player = Player(args.run, args.best, args.seed)
    out = args.out or (args.run if args.run.is_dir() else player.folder) / "watch"
    out.mkdir(parents=True, exist_ok=True)
    canvas, most_novel, still = Canvas(player), MostNovel(), None

    # An absolute path, which ffmpeg cannot take for an option or a protocol.
    video = imageio_ffmpeg.write_frames(
        str(out.resolve() / "game.mp4"),
        canvas.size,
        fps=FRAMES_PER_SECOND,
        quality=None,
        output_params=["-preset", "veryfast"],
    )
    with contextlib.closing(video):
        video.send(None)
        for moment in tqdm(itertools.islice(player.play(), args.steps), "Playing", unit=" steps", disable=None):
            video.send(canvas.draw(moment).tobytes())
            most_novel.consider(moment)
            # The last power of two is somewhere in the second half of the game.
            still = moment if moment.step.bit_count() == 1 else still

    assert still is not None
    save_first_layer(player, still, out)
    if most_novel.moments:
        save_most_novel(player, most_novel.moments, out / "most_novel.png")
    else:
        (out / "most_novel.png").unlink(missing_ok=True)
    ending = "was cut off" if moment.score is None else f"ended with a score of {moment.score:g}"
    print(f"Played {player.zip}. The game {ending} after {moment.step:,} steps. The video and pictures are in {out}")
    return 0
