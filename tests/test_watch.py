"""``sb3-novelty watch``, on real runs."""

import itertools
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pandas as pd
import pytest
import torch as th
from support import zoo_train

from sb3_novelty.study import cli
from sb3_novelty.study.watch.pictures import MostNovel
from sb3_novelty.study.watch.player import Player

BONUS = "vec_env_wrapper:{'sb3_novelty.VecNoveltyBonus':dict(method='ae',epochs=20)}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return zoo_train(tmp_path_factory.mktemp("logs"), hyperparams=("learning_starts:160", BONUS))


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader], int)


def test_the_video_has_a_frame_a_step_and_every_panel_moves(run):
    assert cli.main(["watch", str(run), "--steps", "60"]) == 0
    frames = frames_of(run / "watch" / "game.mp4")
    assert frames.shape == (60, 448, 960, 3)
    change = np.abs(frames[-1] - frames[5]).max(2) > 60
    assert (
        change[28:, :320].any()
        and change[28:, 330:590].any()
        and change[28:196, 600:772].any()
        and change[258:418, 600:].any()
    )
    assert {path.name for path in (run / "watch").iterdir()} == {
        "game.mp4",
        "steps.csv",
        "filters.png",
        "responses.png",
        "most_novel.png",
        "places.png",
    }


def test_the_player_shows_the_agents_own_values_and_a_whole_game(run):
    player = Player(run)
    floor, normaliser = player.bonus.formula.floor, player.bonus.formula.normaliser
    moments = list(player.play())
    assert [moment.score is not None for moment in moments] == [False] * (len(moments) - 1) + [True]
    assert moments[0].lives == 4 and moments[-1].lives == 1
    assert 0.85 < np.mean([moment.action == player.values(moment).argmax() for moment in moments]) < 1
    moment = max(moments, key=lambda moment: moment.bonus)
    np.testing.assert_allclose(player.values(moment), player.model.q_net(th.tensor(moment.stack[None]))[0].detach(), rtol=1e-5)
    assert np.array_equal(moment.transition.observations[0, 0], moment.stack[-1])
    error, formula = player.bonus.errors(moment.transition)[0] * moment.episodic, player.bonus.formula
    excess = min(error / normaliser, floor / normaliser + 1) ** 0.5 - (floor / normaliser) ** 0.5
    assert 0 < moment.bonus == pytest.approx(formula.scale.beta * formula.room * excess, rel=1e-2)
    quick = list(Player(run, with_bonus=False).play())
    assert [moment.action for moment in quick] == [moment.action for moment in moments] and quick[50].bonus is None


@pytest.mark.parametrize(
    "preset, hyperparams",
    [
        ("dqn_nature", ["learning_starts:160"]),
        ("qrdqn_dae", ["buffer_size:99"]),
        ("ppo_dae", ["n_envs:1", "n_steps:8", BONUS]),
    ],
)
def test_other_agents_can_be_watched(tmp_path, preset, hyperparams):
    folder = zoo_train(tmp_path, preset=preset, env="BreakoutNoFrameskip-v4", steps=16, hyperparams=hyperparams)
    assert cli.main(["watch", str(tmp_path), "--steps", "5", "--out", str(folder / "-here")]) == 0
    assert len(frames_of(folder / "-here" / "game.mp4")) == 5
    player = Player(folder)
    assert player.values(next(player.play())).shape == (4,)


def test_the_most_novel_moments_are_separate_events():
    bonuses, most_novel = np.random.default_rng(0).random(1000), MostNovel(45)
    bonuses[500:510] += np.arange(10)
    for step, bonus in enumerate(bonuses):
        most_novel.consider(SimpleNamespace(step=step, bonus=bonus))
    steps = [moment.step for moment in most_novel.moments]
    assert len(steps) == 6 and steps[0] == 509 and all(abs(a - b) >= 45 for a, b in itertools.combinations(steps, 2))
    (none := MostNovel(45)).consider(SimpleNamespace(step=0, bonus=0.0))
    assert not none.moments


def test_wrong_paths_get_one_line(run, tmp_path, capsys):
    (tmp_path / "agent.zip").write_text("cut off")
    cases = {
        "Did you mean 'SeaquestNoFrameskip-v4_1'?": [run.with_name("SeaquestNoFrameskip-v4_7")],
        "holds no run": [tmp_path],
        "not a whole zip": [tmp_path / "agent.zip"],
        "Leave --best out": [run, "--best"],
    }
    for message, words in cases.items():
        assert cli.main(["watch", *map(str, words)]) == 2
        error = capsys.readouterr().err
        assert message in error and error.count("\n") == 1


def test_on_atari_the_places_are_the_players_and_not_the_traffics(tmp_path):
    player = Player(zoo_train(tmp_path, preset="dqn_nature", env="FreewayNoFrameskip-v4", steps=4))
    list(itertools.islice(player.play(note_places=True), 40))
    columns = np.flatnonzero(player.scene._visits.any(0))
    assert 40 < columns.min() < columns.max() < 56  # the left chicken


def test_a_v5_game_with_a_uuid_can_be_watched(tmp_path):
    zoo_train(tmp_path, "--uuid", preset="dqn_nature", env="ALE/Surround-v5", steps=4)
    assert cli.main(["watch", str(tmp_path), "--steps", "3"]) == 0 and len(frames_of(tmp_path / "watch" / "game.mp4")) == 3


def test_on_minigrid_each_steps_bonus_is_explained(tmp_path):
    run = zoo_train(
        tmp_path, preset="ppo_minigrid", env="MiniGrid-DoorKey-5x5-v0", steps=64, hyperparams=["n_steps:4", "batch_size:64"]
    )
    assert cli.main(["watch", str(run), "--steps", "40"]) == 0
    steps = pd.read_csv(run / "watch" / "steps.csv")
    assert set(steps["episodic"]) == {0, 1} and ((steps["bonus"] > 0) == (steps["episodic"] == 1)).all()
