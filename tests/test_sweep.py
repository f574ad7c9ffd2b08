"""``sb3-novelty sweep``: its plan, and real runs of the zoo."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import yaml
from rl_zoo3.train import train
from rl_zoo3.utils import ALGOS
from support import ROOT

from sb3_novelty.common.run_folder import read_record, read_zoo_file
from sb3_novelty.study import cli, load_results
from sb3_novelty.study.games import find_env, short_name, zoo_name
from sb3_novelty.study.report.results import read_results
from sb3_novelty.study.sweep import gpus, local, slurm
from sb3_novelty.study.sweep.command import Display
from sb3_novelty.study.sweep.plan import claim, plan
from sb3_novelty.study.zoo_config import algorithm_settings, parts, settings_of

TINY = ["--games", "breakout", "--eval-every", "200", "--eval-games", "1", "--hyperparams", "learning_starts:160"]


def planned(out, *words):
    return plan(cli.parse(["sweep", "--out", str(out), *map(str, words)]))


def record_progress(run, steps, checkpoint=False):
    folder = run.folder / run.settings["algo"] / f"{zoo_name(run.env_id)}_1"
    (folder / "resume").mkdir(parents=True)
    (folder / "sb3_novelty.json").write_text(json.dumps({"progress": {"steps": steps}}))
    if checkpoint:
        (folder / "resume" / "model.zip").touch()


@pytest.mark.parametrize(
    "typed, game",
    [
        ("Q*bert", "Qbert"),
        ("qbert", "Qbert"),
        ("ms_pacman", "MsPacman"),
        ("Ms. Pac-Man", "MsPacman"),
        ("Montezuma's Revenge", "MontezumaRevenge"),
        (" river raid", "Riverraid"),
        ("ale/seaquest-V5", "ALE/Seaquest-v5"),
        ("PongNoFrameskip-v4", "Pong"),
    ],
)
def test_games_are_found_as_people_type_them(typed, game):
    assert short_name(find_env(typed)) == game


def test_the_default_is_the_reports_study(tmp_path):
    runs = planned(tmp_path, "--seeds", 0, 1, 0)
    assert len(runs) == 36 and [run.seed for run in runs] == [0] * 18 + [1] * 18
    assert {short_name(run.env_id) for run in runs} == {"Bowling", "Breakout", "Enduro", "Freeway", "Qbert", "Seaquest"}
    assert {(run.steps, run.settings["eval_every"], run.settings["eval_games"]) for run in runs} == {(5 * 10**6, 50_000, 10)}


def test_auto_precision_is_float32_on_a_cpu_with_bfloat16(tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_novelty.common.precision.cpu_has_bfloat16", lambda: True)
    runs = planned(tmp_path, "--games", "pong", "--precision", "auto", "--device", "cpu")
    assert {run.settings["precision"] for run in runs} == {"float32"}


def test_a_grid_multiplies_only_the_agents_with_a_bonus(tmp_path):
    grid = "--set", "beta=0.01,5e-2", "hidden_sizes=[64,32],[32,16]"
    runs = planned(tmp_path, "--games", "pong", "--agents", "nature", "DAE", *grid)
    bonuses = [run.settings["config"]["vec_env_wrapper"][0]["sb3_novelty.VecNoveltyBonus"] for run in runs[1:]]
    assert runs[0].agent == "nature" and len({run.folder for run in runs}) == 5
    assert [(bonus["beta"], bonus["hidden_sizes"][0], bonus["scale"]) for bonus in bonuses] == [
        (beta, width, "excess") for beta in (0.01, 0.05) for width in (64, 32)
    ]


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n\r\n")).encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("atari:", "Atari:").replace("gamma", "Gamma").encode(),
        lambda text: text.replace("1000000", "1e6").replace("!!float ", "").replace("0.5", "5e-1").encode(),
    ],
)
def test_a_retyped_file_gives_the_presets_run(tmp_path, retype):
    (tmp_path / "mine.yml").write_bytes(retype((ROOT / "hyperparams" / "dqn_dae.yml").read_text()))
    preset, mine = planned(tmp_path, "--games", "pong", "--agents", "dae", tmp_path / "mine.yml")
    assert json.dumps(mine.settings) == json.dumps(preset.settings) and mine.agent == "mine"


@pytest.mark.parametrize(
    "words, message",
    [
        (["--games", "seaqest"], "Did you mean 'Seaquest'?"),
        (["--agents", "natur"], "Did you mean 'nature'?"),
        (["--agents", str(ROOT / "hyperparams" / "dqn_dea.yml")], "dqn_dae.yml'?"),
        (["--agents", str(ROOT / "LICENSE")], "LICENSE is not"),
        (["--set", "bta=1"], "Did you mean 'beta'?"),
        (["--set", "method=dae."], "Did you mean 'dae'?"),
        (["--set", "method=mine.Method"], "cannot be imported"),
        (["--set", "beta=-1"], "0 or more"),
        (["--set", "settle_steps=10,000"], "a comma starts the next value"),
        (["--set", "gamma=0.9", "--hyperparams", "gamma:0.5"], "both give gamma"),
        (["--set", "precision=bfloat16"], "--precision"),
        (["--hyperparams", "buffer_size:1,500"], "buffer_size: (1, 500)"),
        (["--hyperparams", "buffer_size:'1M'"], "buffer_size: '1M', which must be a whole number"),
        (["--hyperparams", "buffer_size:None"], "buffer_size: None"),
        (["--hyperparams", "normalize:True"], "Leave normalize out"),
        (["--envs", "MountainCar-v1"], "Did you mean 'MountainCar-v0'?"),
        (["--track", "--tensorboard"], "Leave --tensorboard out"),
        (["--envs", "ALE/Pong-v5", "--sticky", "0.1"], "sticky actions of its own"),
        (["--envs", "CartPole-v1", "--agents", "dae"], "Use --methods"),
        (["--methods", "novelt"], "Did you mean 'noveld'?"),
        (["--methods", "dae+nn"], "Did you mean 'knn'?"),
        (["--agents", "rnd"], "Use --methods rnd"),
        (["--algo", "ppo-lstm"], "Did you mean 'ppo_lstm'?"),
        (["--algo", "ars"], "monitor's scores"),
        (["--gym-packages", "no_such_module"], "cannot be imported"),
        (["--wandb-entity", "lab"], "without --track"),
        (["--set", "beta"], "such as beta=0.01,0.05"),
        (["--agents", "nature", "--set", "beta=1"], "none of these agents has one"),
        (["--hyperparams", "learning_start:5"], "Did you mean 'learning_starts'?"),
        (["--hyperparams", "learning_starts=5"], "learning_starts:5000"),
        (["--hyperparams", "callback:[]"], "sets callback itself"),
        (["--sticky", "0,25"], "from 0 up to"),
        (["--steps", "0.5"], "whole number"),
        (["--precision", "float16"], "Did you mean 'bfloat16'?"),
        (["--agents", "ppo_dae", "--precision", "bfloat16"], "float32 only"),
        (["--stickey", "0.25"], "Did you mean '--sticky'?"),
        (["--device", "gpu"], "auto, cpu, cuda"),
        (["--gpus", "1"], "Add --slurm"),
        (["--time", "2h"], "12:00:00"),
        (["--hyperparams", "buffer_size:1e12", "--steps", "1e12"], "buffer_size:100000"),
    ],
)
def test_a_wrong_word_gets_one_line_and_nothing_is_written(tmp_path, capsys, monkeypatch, words, message):
    monkeypatch.setattr(local.LocalPool, "advance", lambda _: pytest.fail("it began to train"))
    assert cli.main(["sweep", "--out", str(tmp_path / "out"), *words]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not (tmp_path / "out").exists()


@pytest.mark.parametrize("text, minutes", [("90", 90), ("5:30", 6), ("2:00:00", 120), ("1-2", 1560), ("1-0:30", 1470)])
def test_times_are_read_as_slurm_reads_them(text, minutes):
    assert cli.parse(["sweep", "--out", "x", "--time", text]).time == minutes


@pytest.mark.parametrize(
    "other, message",
    [
        (["--sticky", "0.25"], "action_repeat_probability unset"),
        (["--sticky", "0.25", "--seeds", "1"], "action_repeat_probability unset"),
        (["--hyperparams", "gamma:0.9"], "gamma 0.99"),
        (["--eval-games", "3"], "eval_games 10"),
        (["--agents", "ae", "--precision", "bfloat16"], "one precision"),
    ],
)
def test_other_settings_are_never_mixed_in(tmp_path, other, message):
    first = ["--games", "pong", "--agents", "nature"]
    claim(planned(tmp_path, *first, "--hyperparams", "gamma:0.5"))
    claim(runs := planned(tmp_path, *first))  # that one had saved nothing
    record_progress(runs[0], 100, checkpoint=True)
    claim(planned(tmp_path, *first, "--hyperparams", "buffer_size:1e6", "--sticky", 0))
    with pytest.raises(ValueError, match=message):
        claim(planned(tmp_path, *first, *other))


@pytest.mark.parametrize("agent, refusal", [("dae", None), ("qrdqn_dae", "steps 1000")])
def test_a_run_is_extended_only_if_that_changes_nothing(tmp_path, agent, refusal):
    words = "--games", "pong", "--agents", agent, "--steps"
    claim(runs := planned(tmp_path, *words, 1000))
    record_progress(runs[0], 1000, checkpoint=True)
    if refusal:
        with pytest.raises(ValueError, match=refusal):
            claim(planned(tmp_path, *words, 2000))
    else:
        claim(longer := planned(tmp_path, *words, 2000))
        assert runs[0].is_finished() and not longer[0].is_finished()


@pytest.mark.parametrize("first, saved", [(["--steps", 3000], 500), (["--steps", 200, "--keep-replay"], 200)])
def test_a_forgotten_option_never_costs_a_checkpoint(tmp_path, first, saved):
    words = ["--games", "pong", "--agents", "nature"]
    claim(runs := planned(tmp_path, *words, *first))
    record_progress(runs[0], saved, checkpoint=True)
    assert cli.main(["sweep", "--out", str(tmp_path), *words, "--steps", "200"]) == 0
    assert runs[0].checkpoint() is not None


def test_a_waiting_run_is_not_started_once_its_settings_have_been_replaced(tmp_path):
    claim(waiting := planned(tmp_path, "--games", "pong"))
    claim(planned(tmp_path, "--games", "pong", "--sticky", 0.25))
    with pytest.raises(OSError, match="other settings"):
        waiting[0].lock()


@pytest.mark.parametrize("cores, gigabytes, runs, shape", [(8, 64, 18, (8, 1)), (8, 10, 18, (3, 2)), (8, 64, 1, (1, 5))])
def test_the_pool_fills_the_cores_within_the_memory(tmp_path, monkeypatch, cores, gigabytes, runs, shape):
    monkeypatch.setattr(local, "room_on_gpus", lambda device: {})
    monkeypatch.setattr(local, "core_limit", lambda: cores)
    monkeypatch.setattr(local, "memory_limit", lambda: gigabytes * 10**9)
    monkeypatch.setattr(local.psutil, "virtual_memory", lambda: type("Memory", (), {"available": 10**12}))
    pool = local.LocalPool(planned(tmp_path)[:runs], None)
    assert (pool.workers, pool.threads) == shape


def test_the_time_left_goes_by_the_speed_after_the_warm_up(tmp_path):
    (run,) = planned(tmp_path, "--games", "pong", "--agents", "dae", "--steps", 100_000)
    record_progress(run, 0)
    display, left = Display([run]), []
    for now, steps in [(0, 0), (25, 25_000), (50, 50_004), (150, 50_004), (160, 51_000), (170, 52_000)]:
        display.progress.get_time = lambda now=now: now
        (run.attempts()[0] / "usage.json").write_text(json.dumps({"steps": steps}))
        display.show([run], [])
        assert [task.completed for task in display.progress.tasks] == [steps, steps]
        left.append([task.time_remaining for task in display.progress.tasks])
    assert left == [[None, None]] * 5 + [[480, 480]]


def test_a_runs_peak_memory_is_its_own_and_not_its_launchers():
    measure = "import psutil; from sb3_novelty.study.usage import peak_resident; b'x' * 200_000_000"
    measure += "; print(peak_resident(), psutil.Process().memory_info().rss)"
    launch = f"import subprocess, sys; b'x' * 1_500_000_000; subprocess.run([sys.executable, '-c', {measure!r}])"
    peak, now = map(int, subprocess.check_output([sys.executable, "-c", launch], cwd=ROOT).split())
    assert 150e6 < peak - now < 300e6


def test_a_sweep_is_stopped_and_resumed_and_one_failure_spares_the_rest(tmp_path, capsys):
    config = yaml.safe_load((ROOT / "hyperparams" / "dqn_nature.yml").read_text())
    (tmp_path / "broken.yml").write_text(yaml.safe_dump({"atari": {**config["atari"], "frame_stack": 2}}))
    out = tmp_path / "a $(b) 'c'"
    words = ["sweep", "--out", str(out), *TINY, "--steps", "1200", "--sticky", "0.25", "--workers", "1", "--agents", "nature"]
    (run,) = plan(cli.parse(words))

    first = subprocess.Popen([sys.executable, "-m", "sb3_novelty", *words], cwd=ROOT)
    try:
        while not list(run.folder.glob("dqn/*/evaluations.npz")):
            assert first.poll() is None
            time.sleep(0.05)
        (zoo,) = local.psutil.Process(first.pid).children()
        zoo.suspend()
        assert cli.main(words) == 1 and "another sweep is training it" in capsys.readouterr().out
        os.kill(zoo.pid, signal.SIGUSR2)  # Slurm's warning
        first.terminate()
        time.sleep(1)
        zoo.resume()
    finally:
        first.terminate()
    assert first.wait() == 143 and 0 < run.saved_steps() < 1200

    assert cli.main([*words[:-1], str(tmp_path / "broken.yml"), "nature"]) == 1
    said = capsys.readouterr().out
    assert "Not finished: broken, Breakout, seed 0: ValueError" in said and "Finished: nature" in said
    last, _ = run.attempts()
    assert read_record(last)["progress"] == {"steps": 1200, "total": 1200, "finished": True}
    assert list(np.load(last / "evaluations.npz")["timesteps"]) == [200, 400, 600, 800, 1000, 1200]
    assert read_zoo_file(last, "config.yml")["env_wrapper"] == [
        {"sb3_novelty.NatureAtariWrapper": {"action_repeat_probability": 0.25}}
    ]
    assert (last / "BreakoutNoFrameskip-v4.zip").exists() and len(list(out.rglob("*.pkl"))) == 1

    assert cli.main(words) == 0 and len(run.attempts()) == 2
    # The file that failed can be mended and tried again.
    (tmp_path / "broken.yml").write_text(yaml.safe_dump(config))
    claim(plan(cli.parse([*words[:-1], str(tmp_path / "broken.yml")])))

    assert cli.main(["report", str(out)]) == 0
    assert (out / "report" / "evaluations.csv").read_text().count("Breakout,nature") == 6
    (result,) = read_results(out, [])
    assert result.costs["steps"].sum() == 1200 and result.costs["seconds"].sum() == pytest.approx(result.seconds, abs=1)
    # Linux counts the peak only roughly.
    assert 0.5 < result.costs["resident_bytes"].max() / result.peak_bytes < 1.05 and (out / "report" / "speed.png").exists()


class Started:
    def poll(self):
        return None


@pytest.mark.parametrize(
    "device, visible, expected",
    [("auto", None, "0 2 0 2 0"), ("cuda", "7,GPU-a,3", "7 3 7 3 7"), ("cuda:2", "7,GPU-a,3", "3 3")],
)
def test_runs_share_out_the_gpus_as_far_as_their_memory_goes(tmp_path, monkeypatch, device, visible, expected):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(gpus, "_free_bytes", lambda: [runs * gpus.BYTES_PER_RUN + 9 for runs in (3, 0, 2)])
    monkeypatch.setattr(local, "core_limit", lambda: 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    claim(runs := planned(tmp_path, "--device", device, "--steps", 1000))
    pool, started = local.LocalPool(runs, None), []
    monkeypatch.setattr(subprocess, "Popen", lambda command, env, **_: started.append((command, env)) or Started())
    pool.advance()
    assert [env["CUDA_VISIBLE_DEVICES"] for _, env in started] == expected.split()
    assert all("--device=cuda" in command for command, _ in started)
    with pytest.raises(ValueError, match="numbered from 0 to 2"):
        gpus.room_on_gpus("cuda:3")
    monkeypatch.setattr(gpus, "_free_bytes", lambda: [9, 9, 9])
    with pytest.raises(ValueError, match="--device cpu"):
        local.LocalPool(runs, None)


def test_a_version_1_sweep_goes_on_with_the_reports_agent_and_not_with_todays(tmp_path):
    (tmp_path / "dae.yml").write_bytes((ROOT / "hyperparams" / "dqn_dae_report.yml").read_bytes())
    out, words = tmp_path / "runs", ["--games", "pong", "--agents"]
    (run,) = planned(out, *words, tmp_path / "dae.yml")
    run.folder.mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "stored" / "version1" / "sweep_run.json", run.folder)
    record_progress(run, 1000, checkpoint=True)
    with pytest.raises(ValueError, match="architecture dense, and this sweep has patches"):
        claim(planned(out, *words, "dae"))
    claim([run])
    run.lock().close()


def bonus_of(run):
    return settings_of(parts(run.settings["config"], "vec_env_wrapper"), "VecNoveltyBonus")


def test_a_version_2_sweep_of_methods_goes_on_with_the_preset_and_the_defaults_that_it_began_with(tmp_path):
    words = "--envs", "MiniGrid-DoorKey-8x8-v0", "--methods", "dae", "--seeds"
    (run,) = planned(tmp_path, *words, 0)
    run.folder.mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "stored" / "version2" / "sweep_run.json", run.folder)
    record_progress(run, 1000, checkpoint=True)
    for _ in range(2):
        claim(runs := planned(tmp_path, *words, 0, 1))
        assert [(run.settings["config"]["n_epochs"], bonus_of(run)["rarity"]) for run in runs] == [(4, False)] * 2
    with pytest.raises(ValueError, match="n_epochs 4, and this sweep has 5"):
        claim(planned(tmp_path, *words, 0, "--hyperparams", "n_epochs:5"))


@pytest.mark.parametrize("size, kept", [("large", {"early_weight": 0}), ("small", {})])
def test_a_version_3_sweep_goes_on_without_the_weight_on_early_reward(size, kept, tmp_path):
    words = "--envs", "CartPole-v1", "--methods", "dae", "--seeds"
    claim(runs := planned(tmp_path, *words, 0))
    record_progress(runs[0], 1000, checkpoint=True)
    used = {"scale": "excess", "defaults": {"observations": size}}
    for name, content in [("sweep_run.json", {"format_version": 3}), ("sb3_novelty.json", {"bonus": used})]:
        (path,) = tmp_path.rglob(name)
        path.write_text(json.dumps(json.loads(path.read_text()) | content))
    for _ in range(2):
        claim(later := planned(tmp_path, *words, 0, 1))
        assert [*map(bonus_of, later)] == [bonus_of(runs[0]) | kept] * 2


def test_a_sweep_of_methods_that_forgets_its_hyperparams_is_refused(tmp_path):
    words = "--envs", "CartPole-v1", "--methods", "dae"
    claim(runs := planned(tmp_path, *words, "--hyperparams", "gamma:0.5"))
    record_progress(runs[0], 1000, checkpoint=True)
    with pytest.raises(ValueError, match=r"gamma 0\.5, and this sweep has 0\.98"):
        claim(planned(tmp_path, *words))


def test_methods_start_from_our_preset_or_else_from_the_zoos_settings(tmp_path):
    words = "--envs", "MiniGrid-DoorKey-8x8-v0", "mountaincar-v0", "--methods", "none", "dae", "noveld", "rnd+knn"
    runs = {(run.env_id, run.agent): run for run in planned(tmp_path, *words, "--steps", "3e5")}
    maze, car = (lambda agent, env=env: runs[env, agent] for env in ("MiniGrid-DoorKey-8x8-v0", "MountainCar-v0"))
    preset = yaml.safe_load((ROOT / "hyperparams" / "ppo_minigrid.yml").read_text())["default"]
    assert bonus_of(maze("ppo+dae")) == {**preset["vec_env_wrapper"][0]["sb3_novelty.VecNoveltyBonus"], "precision": "float32"}
    assert "episodic" not in bonus_of(maze("ppo+noveld")) and bonus_of(maze("ppo+noveld"))["scale"] == "quantile"
    assert bonus_of(car("ppo+rnd+knn")) == {"method": "rnd", "episodic": "knn", "precision": "float32"}
    assert bonus_of(maze("ppo")) is None and maze("ppo").settings["config"]["callback"] == ["sb3_novelty.ResumeCallback"]
    assert (car("ppo").settings["config"]["gae_lambda"], car("ppo").settings["eval_every"]) == (0.98, 15_000)


def test_a_grid_gives_each_setting_to_the_agents_that_have_it(tmp_path):
    grid = "--set", "gamma=0.9,0.997", "dropout=0.1", "learning_rate=1e-2", "algo.learning_rate=1e-4"
    runs = planned(tmp_path, "--envs", "Acrobot-v1", "--methods", "none", "rnd", "dae", *grid)
    assert [run.agent for run in runs[::2]] == [
        "ppo algo.learning_rate=0.0001 gamma=0.9",
        "ppo+rnd algo.learning_rate=0.0001 gamma=0.9 learning_rate=0.01",
        "ppo+dae algo.learning_rate=0.0001 dropout=0.1 gamma=0.9 learning_rate=0.01",
    ]
    config = runs[-1].settings["config"]
    assert (config["gamma"], config["learning_rate"], bonus_of(runs[-1])["learning_rate"]) == (0.997, 1e-4, 0.01)


@pytest.mark.parametrize("algo", sorted(ALGOS))
def test_each_of_the_zoos_algorithms_trains_from_the_sweeps_command_and_can_be_watched(tmp_path, monkeypatch, algo):
    env = "CartPole-v1" if algo in ("dqn", "qrdqn", "ppo_lstm", "ars") else "Pendulum-v1"
    small = {"learning_starts": 40, "train_freq": 40, "gradient_steps": 1, "batch_size": 8, "n_steps": 16, "n_epochs": 1}
    small = {name: value for name, value in small.items() if name in algorithm_settings(algo)}
    if "buffer_size" in algorithm_settings(algo):
        small = {**small, "n_steps": 1}
    words = "--methods", "none" if algo == "ars" else "counts", "--steps", 120, "--eval-every", 100, "--eval-games", 1
    settings = [f"{name}:{value}" for name, value in {**small, "n_envs": 1 if algo == "ars" else 2}.items()]
    claim(runs := planned(tmp_path, "--envs", env, "--algo", algo, *words, "--tensorboard", "--hyperparams", *settings))
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda command, **_: command)
        command = runs[0].start(1)
    monkeypatch.setattr(sys, "argv", command[3:])
    train()
    assert runs[0].is_finished() and list(runs[0].folder.glob("tensorboard/*/*/events*"))
    assert cli.main(["watch", str(runs[0].folder), "--steps", "3"]) == 0
    steps = pd.read_csv(runs[0].folder / "watch" / "steps.csv")
    assert len(steps) == 3 and steps["error"].notna().all() == (algo != "ars")


OWN_ENVS = """
import gymnasium as gym
gym.register("lab/Pole-v3", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=30)
"""


def test_an_own_env_is_extended_and_a_run_that_cannot_be_spares_the_rest(tmp_path, monkeypatch, capsys):
    (tmp_path / "own_envs.py").write_text(OWN_ENVS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    words = ["sweep", "--out", "runs", "--gym-packages", "own_envs", "--envs", "lab/Pole-v3", "--algo", "a2c"]
    words += ["--methods", "none", "--eval-games", "1"]
    assert cli.main([*words, "--steps", "100"]) == 0
    _, lost = runs = plan(cli.parse([*words, "--steps", "100", "--seeds", "0", "1"]))
    claim(runs)
    record_progress(lost, 100)
    assert cli.main([*words, "--steps", "200", "--seeds", "0", "1"]) == 1
    assert "seed 1: it ended at step 100, and has no checkpoint" in capsys.readouterr().out
    table = load_results("runs")
    assert table.query("measure == 'evaluation'")["step"].tolist() == list(range(5, 201, 5))
    assert table.query("measure == 'first_reward'")["value"].tolist() == [1] and set(table["env"]) == {"lab/Pole-v3"}
    assert table.query("measure == 'training_return'")["step"].max() > 150


def test_slurm_gets_the_memory_and_not_the_shells_settings_and_says_why_a_job_waits(tmp_path, monkeypatch, capsys):
    scripts = {
        "sbatch": f'env > "{tmp_path}/env"; cp "$1" "{tmp_path}/job"; echo Submitted batch job 7',
        "squeue": f'[ -z "$SQUEUE_STATES" ] && [ -e "{tmp_path}/job" ] && echo "7  PENDING  PartitionTimeLimit"; true',
        "srun": "",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    for name, value in {"SQUEUE_STATES": "R", "SBATCH_TIMELIMIT": "1", "SBATCH_ACCOUNT": "lab"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_SECONDS_BETWEEN_QUERIES", 0)
    claim(runs := planned(tmp_path / "runs", "--envs", "pong", "--agents", "nature"))
    pool = slurm.SlurmPool(runs, None, 0, 60, 8)
    assert pool.advance() == pool.advance() == pool.advance() == []
    assert capsys.readouterr().err.count("PartitionTimeLimit") == 1 and "--mem=7629M" in (tmp_path / "job").read_text()
    given = (tmp_path / "env").read_text()
    assert "SBATCH_ACCOUNT=lab" in given and "SBATCH_TIMELIMIT" not in given and os.environ["SBATCH_TIMELIMIT"] == "1"
