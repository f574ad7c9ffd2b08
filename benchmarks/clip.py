"""The README's clip: the start of the best agent's first fresh game, as `watch` draws it.

python -m benchmarks.clip runs/six_games/dae/Freeway/seed0
"""

import argparse
import contextlib
import itertools
from pathlib import Path

import imageio_ffmpeg
import torch as th

from benchmarks.jobs import DOCS
from benchmarks.records import FRESH_SEED
from sb3_novelty.study.watch.player import Player
from sb3_novelty.study.watch.video import Canvas

SECONDS, FRAMES_PER_SECOND, SIZE = 13, 15, (960, 448)
# A GIF plays in a README, which a video file does not. Without dithering, only what moves is stored.
TO_GIF = "split[a][b];[a]palettegen=96[p];[b][p]paletteuse=dither=none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    th.set_num_threads(1)
    player = Player(parser.parse_args().run, best=True, seed=FRESH_SEED)
    canvas, out = Canvas(player), DOCS / "results" / "clip.gif"
    clip = imageio_ffmpeg.write_frames(
        str(out), SIZE, "rgb24", "pal8", FRAMES_PER_SECOND, quality=None, codec="gif", output_params=["-vf", TO_GIF]
    )
    with contextlib.closing(clip):
        clip.send(None)
        for moment in itertools.islice(player.play(), SECONDS * FRAMES_PER_SECOND):
            clip.send(canvas.draw(moment).tobytes())
    print(f"{out}: {out.stat().st_size / 1e6:.2f} MB, of the agent of step {player.model.num_timesteps:,}")


if __name__ == "__main__":
    main()
