"""The presets, through the zoo's own entry points."""

import importlib
import json
import re
import runpy
import shlex
import subprocess
import sys
from unittest import mock

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest
import yaml
from rl_zoo3.enjoy import enjoy
from rl_zoo3.utils import ALGOS
from support import ROOT, read_csv, zoo_train

from sb3_novelty import NatureAtariWrapper
from sb3_novelty.nature.console import Console

PRESETS = sorted(path.stem for path in (ROOT / "hyperparams").glob("*.yml"))
GAME = "SeaquestNoFrameskip-v4"


def record(run):
    return json.loads((run / "sb3_novelty.json").read_text())


@pytest.mark.parametrize("preset", [name for name in PRESETS if "minigrid" not in name])
def test_each_preset_trains_and_its_module_is_the_same_yaml(tmp_path, preset):
    text = (ROOT / "hyperparams" / f"{preset}.yml").read_text()
    assert importlib.import_module(f"sb3_novelty.hyperparams.{preset}").hyperparams == yaml.safe_load(text)
    algo = preset.split("_")[0]
    quick = ["n_envs:2", "n_steps:24", "batch_size:48", "n_epochs:1"] if algo == "ppo" else ["learning_starts:80"]
    run = zoo_train(tmp_path, preset=preset, steps=96, hyperparams=quick)
    assert (run / "resume" / "model.zip").exists() and record(run)["progress"] == {"steps": 96, "total": 96, "finished": True}
    assert ALGOS[algo].load(run / f"{GAME}.zip")._n_updates == (2 if algo == "ppo" else 4)
    if preset != "dqn_nature":
        assert read_csv(run / "novelty.csv")[-1]["bonus_mean"] > 0
        encoder = "Mlp(7056-1000-500-250-128-250-500)" if preset.endswith("report") else "Mlp(144-64-10)"
        assert encoder in record(run)["bonus"]["networks"][0]


def test_the_bonus_presets_differ_from_the_plain_one_only_in_the_bonus():
    def recipe(preset):
        settings = yaml.safe_load((ROOT / "hyperparams" / f"{preset}.yml").read_text())["atari"]
        return {**settings, "vec_env_wrapper": None, "callback": settings["callback"][:2]}

    assert recipe("dqn_nature") == recipe("dqn_ae") == recipe("dqn_dae") == recipe("dqn_ae_report") == recipe("dqn_dae_report")


def test_the_documented_line_changes_beta_and_nothing_else(tmp_path):
    (line,) = re.findall(r"--hyperparams (\"vec_env_wrapper:.*\")", (ROOT / "README.md").read_text())
    changed = record(zoo_train(tmp_path, steps=4, hyperparams=shlex.split(line)))["bonus"]
    preset = record(zoo_train(tmp_path, steps=4, preset="sb3_novelty.hyperparams.dqn_dae"))["bonus"]
    assert preset["beta"] == 0.3 and changed == {**preset, "beta": 0.05}


def test_a_preset_as_windows_saves_it_and_people_retype_it_gives_the_same_run(tmp_path):
    text = (ROOT / "hyperparams" / "dqn_dae.yml").read_text()
    for shipped, retyped in {"beta: 0.3": "beta: 3e-1", "period: null": "period: None", "method: dae": "method: DAE"}.items():
        assert shipped in text
        text = text.replace(shipped, retyped)
    (tmp_path / "mine.yml").write_text(text.replace("\n  frame", "\n\n  frame"), encoding="utf-8-sig", newline="\r\n")
    mine, clean = record(zoo_train(tmp_path, steps=4, preset=tmp_path / "mine.yml")), record(zoo_train(tmp_path, steps=4))
    assert {**mine, "run_id": None} == {**clean, "run_id": None}


def test_epsilon_follows_the_zoos_settings_and_the_million_step_line(tmp_path):
    settings = "learning_starts:1000", "exploration_initial_eps:0.5", "exploration_final_eps:0.2"
    run = zoo_train(tmp_path, preset="dqn_nature", steps=8, hyperparams=settings)
    expected = {"initial": 0.5, "final": 0.2, "first_step": 1000, "anneal_steps": 10**6, "total_steps": 8, "evaluation": 0.05}
    assert record(run)["epsilon"] == expected


def test_an_id_that_skips_frames_at_random_names_the_ones_to_use(tmp_path):
    with pytest.raises(ValueError, match=f"{GAME} or ALE/Seaquest-v5"):
        zoo_train(tmp_path, env="Seaquest-v4")


def test_evaluation_enjoy_and_record_video_play_whole_sticky_games_at_epsilon_5_percent(tmp_path, capsys, monkeypatch):
    sticky = "env_wrapper:{'sb3_novelty.NatureAtariWrapper':dict(action_repeat_probability=0.25)}"
    small = "vec_env_wrapper:{'sb3_novelty.VecNoveltyBonus':dict(hidden_sizes=[16,8])}"
    stepped, step = set(), Console.play
    monkeypatch.setattr(Console, "play", lambda env, action: stepped.add(env) or step(env, action))
    run = zoo_train(
        tmp_path, "--eval-freq", 60, "--eval-episodes", 1, steps=64, hyperparams=["learning_starts:40", sticky, small]
    )
    assert len(stepped) == 4 + 1
    # No life of Seaquest is this long unless the submarine surfaces.
    assert np.load(run / "evaluations.npz")["ep_lengths"].item() > 1000
    for name in ("best_model.zip", f"{GAME}.zip"):
        assert ALGOS["dqn"].load(run / name, buffer_size=1).exploration_rate == 0.05

    words = ["play", "--algo", "dqn", "--env", GAME, "-f", str(tmp_path), "--no-render", "-n", "30"]
    with mock.patch.object(sys, "argv", [*words, "--load-best"]):
        enjoy()
    with mock.patch.object(sys, "argv", words):
        runpy.run_module("rl_zoo3.record_video", run_name="__main__")
    assert [console._repeat_probability for console in stepped] == [0.25] * (4 + 3)
    (video,) = (run / "videos").glob("*.mp4")
    frames = imageio.imread(video, plugin="FFMPEG")
    assert len(frames) >= 30 and np.abs(frames[0].astype(int) - frames[-1]).max() > 50


@pytest.mark.long
def test_the_wrapper_takes_every_game_with_a_no_frameskip_id():

    games = [name for name in gym.registry if name.endswith("NoFrameskip-v4")]
    assert len(games) >= 56
    for game in games:
        env = NatureAtariWrapper(gym.make(game))
        assert env.reset()[0].shape == env.step(0)[0].shape == (84, 84, 1)
    assert NatureAtariWrapper(gym.make("ALE/Surround-v5")).reset()[0].shape == (84, 84, 1)


def test_importing_the_package_does_not_load_the_zoo():
    code = "import sys, sb3_novelty; print('rl_zoo3' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
