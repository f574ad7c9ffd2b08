"""A sweep and its runs are killed again and again. It takes about 20 minutes: ``scripts/test -m long``."""

import contextlib
import multiprocessing
import random
import time
from collections import Counter

import numpy as np
import psutil
import pytest
import yaml
from stable_baselines3 import DQN
from support import ROOT

from sb3_novelty.resume.checkpoint import load_replay
from sb3_novelty.study import cli, load_results
from sb3_novelty.study.sweep.plan import plan

EVERY = 100


def evaluations_in(model):
    (saved,) = model.sb3_novelty_resume["history"]["evaluations"]
    return dict(zip(saved["evaluations_timesteps"], np.mean(saved["evaluations_results"] or [[0]], 1), strict=False)), saved[
        "best"
    ]


def written_evaluations(path):
    with np.load(path) as file:
        return dict(zip(file["timesteps"], file["results"].mean(1), strict=True))


def check(run):
    """Every file loads, and those beside the newest checkpoint agree. Return that checkpoint's step."""
    for folder in run.attempts()[:2]:
        assert all(evaluations_in(DQN.load(path))[0] for path in folder.glob("best_model.zip"))
        assert all(map(written_evaluations, folder.glob("evaluations.npz")))
    if (checkpoint := run.checkpoint()) is None:
        return 0
    model, folder = DQN.load(checkpoint.zip), checkpoint.folder.parent
    replay = model.sb3_novelty_resume["replay"]
    load_replay(model, checkpoint.folder / replay["name"], replay)
    assert model.num_timesteps == model.sb3_novelty_bonus["clock"]["steps"] >= run.saved_steps()
    assert model.replay_buffer.pos * model.n_envs == model.num_timesteps % model.buffer_size
    known, best_known = evaluations_in(model)
    assert list(known) == list(range(EVERY, model.num_timesteps + 1, EVERY))
    if known:
        written, best = written_evaluations(folder / "evaluations.npz"), DQN.load(folder / "best_model.zip")
        own, best_score = evaluations_in(best)
        assert known.items() <= written.items() and own[best.num_timesteps] == best_score >= max(best_known, *written.values())
        # The best agent is saved just before its evaluation is.
        assert (
            written[best.num_timesteps] == best_score if best.num_timesteps in written else best.num_timesteps > max(written)
        )
    return model.num_timesteps


def check_that_it_trains_on(words, run, steps):
    """For ten more evaluations, after which the report has each one once. Return the step at which it stopped."""
    sweep = multiprocessing.get_context("fork").Process(target=cli.main, args=(words,))
    sweep.start()
    while run.saved_steps() < steps + 10 * EVERY:
        assert sweep.is_alive(), run.failure()
        time.sleep(0.1)
    sweep.terminate()
    sweep.join()
    steps, reported = check(run), load_results(run.folder.parents[2]).query("measure == 'evaluation'")
    assert reported["step"].tolist() == list(range(EVERY, steps + 1, EVERY))
    assert reported["value"].max() == evaluations_in(DQN.load(run.attempts()[0] / "best_model.zip"))[1]
    return steps


@pytest.mark.long
def test_200_kills_of_a_sweep_leave_a_best_agent_a_checkpoint_and_evaluations_that_agree(tmp_path):
    (config,) = yaml.safe_load((ROOT / "tests" / "cartpole_dae.yml").read_bytes()).values()
    config["callback"] = [{"sb3_novelty.ResumeCallback": {"every_seconds": 0.2}}, "sb3_novelty.NoveltyCallback"]
    (tmp_path / "mine.yml").write_text(yaml.safe_dump({"default": config}))
    words = ["sweep", "--out", tmp_path / "runs", "--envs", "CartPole-v1", "--agents", tmp_path / "mine.yml", "--workers", 1]
    words = [*map(str, [*words, "--eval-every", EVERY, "--eval-games", 2, "--device", "cpu"])]
    (run,) = plan(cli.parse(words))
    rng, steps, cut_writes = random.Random(0), 0, Counter()
    for kill in range(200):
        before = set(run.attempts())
        sweep = multiprocessing.get_context("fork").Process(target=cli.main, args=(words,))
        sweep.start()

        def wait_for(pattern, before=before, sweep=sweep, seconds=60):
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline and not any(any(new.glob(pattern)) for new in set(run.attempts()[:1]) - before):
                assert sweep.is_alive(), run.failure()
                time.sleep(0.002)

        # Most of a start is imports, in which nothing is written.
        if kill % 20:
            wait_for("sb3_novelty.json" if kill % 5 else "*")
        time.sleep(rng.uniform(0, 0.8))
        if kill % 20 and kill % 3 == 0:
            wait_for("**/*.partial*", seconds=1)
        processes = [*psutil.Process(sweep.pid).children(recursive=True), psutil.Process(sweep.pid)]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        sweep.join()
        cut_writes.update(path.name[:6] for new in set(run.attempts()) - before for path in new.rglob("*.partial*"))
        earlier, steps = steps, check(run)
        assert steps >= earlier

    steps = check_that_it_trains_on(words, run, steps)
    print(f"The run stopped at step {steps}. Kills in the middle of a write: {dict(cut_writes)}")
    assert cut_writes.total() >= 20
