"""``sb3-novelty report``, on real runs of the zoo and on folders written as it writes them."""

import csv
import re
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy import stats
from support import ROOT, zoo_train

from sb3_novelty.common.run_folder import write_json
from sb3_novelty.study import cli, load_results
from sb3_novelty.study.report import comparison, published, tables
from sb3_novelty.study.report.results import read_results
from sb3_novelty.study.report.statistics import chance_of_beating, interquartile_mean, mean_band, performance_profile

EPOCH = 50_000


def fake_run(root, scores, agent="nature", game="Seaquest", seed=0, total=None, config=(), **args):
    env = game if "-v" in game else f"{game}NoFrameskip-v4"
    folder = root / "dqn" / f"{env}_{len(list(root.glob('dqn/*'))) + 1}"
    (folder / env).mkdir(parents=True)
    preset = yaml.safe_load((ROOT / "hyperparams" / f"dqn_{'nature' if agent == 'nature' else 'dae'}.yml").read_text())
    steps = EPOCH * len(scores)
    given = {"algo": "dqn", "env": env, "conf_file": f"{agent}.yml", "seed": seed, "n_timesteps": total or steps}
    usual = {
        "log_folder": str(root),
        "eval_freq": EPOCH,
        "eval_episodes": 2,
        "trained_agent": "",
        "env_kwargs": None,
        "eval_env_kwargs": None,
    }
    files = {"args": {**given, **usual, **args, "wandb_tags": []}, "config": {**preset["atari"], **dict(config)}}
    for name, content in files.items():
        (folder / env / f"{name}.yml").write_text(yaml.dump(OrderedDict(content)))
    results = np.add.outer(scores, [-1.0, 1.0])
    np.savez(folder / "evaluations.npz", timesteps=EPOCH * np.arange(1, len(scores) + 1), results=results)
    progress = {"steps": steps, "total": total or steps, "finished": total is None}
    write_json(folder / "sb3_novelty.json", {"format_version": 1, "run_id": folder.name, "progress": progress})
    return folder


def own_rows(root, with_bonus=False):
    return [
        row for row in tables.score_rows(read_results(root, []), with_bonus) if row["seeds"] and row["source"] == "measured"
    ]


def test_the_tables_figures_are_those_worked_by_hand(tmp_path):
    fake_run(tmp_path, np.arange(20))
    fake_run(tmp_path, 2 * np.arange(20), seed=1)
    fake_run(tmp_path, [1000, 1000], seed=2, total=20 * EPOCH)
    (row,) = own_rows(tmp_path)
    expected = {"last_10_epochs": 21.75, "deviation_over_seeds": 14.5 / 2**0.5, "average": 14.25, "best": 28.5, "seeds": 2}
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["deviation"] == pytest.approx(1.5 * np.arange(20).std()) and row["note"] == "1 of 3 seeds not yet this far"
    assert [run.seed for run in comparison.too_short_to_compare(read_results(tmp_path, []))] == [2]


def test_protocols_settings_and_repeated_seeds_are_never_pooled(tmp_path):
    sticky = {"env_wrapper": [{"sb3_novelty.NatureAtariWrapper": {"action_repeat_probability": 0.25}}]}
    fake_run(tmp_path, [1] * 12)
    fake_run(tmp_path, [9] * 3)
    fake_run(tmp_path, [2] * 12, seed=1, config=sticky)
    fake_run(tmp_path, [3] * 12, seed=2, eval_episodes=5)
    fake_run(tmp_path, [4] * 11, seed=3, config={"gamma": 0.5})
    rows = {row["average"]: row for row in own_rows(tmp_path)}
    assert sorted(rows) == [1, 2, 3, 4] and len({row["protocol"] for row in rows.values()}) == 3
    assert (rows[4]["agent"], rows[4]["note"]) == ("nature (gamma=0.5)", "shorter than others")
    _, chances = comparison.aggregate_rows(read_results(tmp_path, []))
    assert [(row["steps"], row["low"]) for row in chances] == [("550,000", None)]


def test_schedules_that_depend_on_the_total_make_separate_agents(tmp_path):
    fake_run(tmp_path, [1] * 2, config={"callback": []})
    fake_run(tmp_path, [2] * 20, seed=1, config={"callback": []})
    assert [row["agent"] for row in own_rows(tmp_path)] == ["nature (total=100000)", "nature (total=1000000)"]


@pytest.mark.parametrize(
    "log_folder, change, lengths", [("logs", {}, [5]), ("downloaded", {}, [2, 3]), ("logs", {"eval_episodes": 5}, [2, 3])]
)
def test_a_continuation_is_joined_only_to_its_own_run_under_its_own_protocol(tmp_path, log_folder, change, lengths):
    stock = {"callback": ["sb3_novelty.NatureScheduleCallback"]}
    first = fake_run(tmp_path / "logs", [1, 1], config=stock)
    with zipfile.ZipFile(first / "agent.zip", "w") as archive:
        archive.writestr("data", '{"num_timesteps": 100000}')
    fake_run(tmp_path / "logs", [2, 2, 2], trained_agent=f"{log_folder}/dqn/{first.name}/agent.zip", config=stock, **change)
    assert sorted(len(run.scores) for run in read_results(tmp_path, [])) == lengths


def test_a_resume_that_died_before_its_first_step_changes_nothing(tmp_path):
    first = fake_run(tmp_path, [1, 1], total=10**6)
    second = fake_run(tmp_path, [], total=10**6, trained_agent=str(first / "resume" / "model.zip"))
    for name in ("evaluations.npz", "sb3_novelty.json"):
        (second / name).unlink()
    (run,) = read_results(tmp_path, [])
    assert (run.steps, run.finished, len(run.scores)) == (100_000, False, 2)


def test_an_epochs_cost_spans_a_resume_and_counts_a_repeated_row_once(tmp_path):
    first = fake_run(tmp_path, [1], total=10**6)
    second = fake_run(tmp_path, [1, 1], total=10**6, trained_agent=str(first / "resume" / "model.zip"))
    header = "step,seconds,cpu_seconds,resident_bytes\n"
    (first / "usage.csv").write_text(header + "0,0,0,1e9\n50000,10,9,2e9\n75000,110,99,4e9\n100000,999,999,9e9\n")
    (second / "usage.csv").write_text(header + "75000,0,0,1e9\n100000,150,140,3e9\n110000,250,230,3e9\n")
    (run,) = read_results(tmp_path, [])
    expected = [[50_000, 10, 9, 2, np.nan], [50_000, 250, 230, 4, 200], [10_000, 100, 90, 3, 100]]
    np.testing.assert_allclose(run.costs_by_epoch.loc[[50_000, 100_000, 110_000]], expected)
    (second / "usage.csv").write_text(header + "75000,0,0,1e9\n100000,150,140,3e9\n100032,151,141,3e9\n")
    assert read_results(tmp_path, [])[0].costs_by_epoch["steps_per_second"].dropna().to_dict() == {100_000: 200}


@pytest.mark.parametrize("resumed_at", [1, 30_000, 49_996, 50_000, 75_312, 99_999])
def test_every_step_is_timed_once_wherever_the_checkpoint_fell(tmp_path, resumed_at):
    first = fake_run(tmp_path, [1], total=10**6)
    second = fake_run(tmp_path, [1, 1], total=10**6, trained_agent=str(first / "resume" / "model.zip"))
    for folder, start in [(first, 0), (second, resumed_at)]:
        steps = [start, *(step for step in range(0, 100_001, 10_000) if step > start)]
        rows = [f"{step},{2 * (step - start)},{step - start},1e9\n" for step in steps]
        (folder / "usage.csv").write_text("step,seconds,cpu_seconds,resident_bytes\n" + "".join(rows))
    (run,) = read_results(tmp_path, [])
    costs = run.costs_by_epoch
    assert list(costs.index) == [50_000, 100_000]
    np.testing.assert_allclose(costs[["steps", "seconds", "cpu_seconds"]], [[50_000, 100_000, 50_000]] * 2)


def test_scores_are_normalised_between_random_and_human(tmp_path):
    for seed in range(3):
        fake_run(tmp_path, [30.5], game="Breakout", seed=seed)
        fake_run(tmp_path, [1.7], "dae", game="Breakout", seed=seed)
        fake_run(tmp_path, [0], seed=seed)  # not a game of both
    means, (chance,) = comparison.aggregate_rows(read_results(tmp_path, []))
    assert {row["agent"]: (round(row["value"], 9), round(row["low"], 9), row["games"]) for row in means} == {
        "nature": (1, 1, "Breakout"),
        "dae": (0, 0, "Breakout"),
    }
    assert (chance["agent"], chance["beats"], chance["value"]) == ("dae", "nature", 0)


@pytest.mark.parametrize("seed", range(5))
def test_the_statistics_agree_with_their_definitions(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = ([rng.integers(5, size=size).astype(float) for size in sizes] for sizes in [(3, 4, 5), (6, 3, 3)])
    assert interquartile_mean(ours).value == pytest.approx(np.sort(np.concatenate(ours))[3:9].mean())
    by_game = [stats.mannwhitneyu(a, b).statistic / len(a) / len(b) for a, b in zip(ours, theirs, strict=True)]
    value, low, high = chance_of_beating(ours, theirs)
    assert value == pytest.approx(np.mean(by_game)) and low < value < high


def test_seeds_are_drawn_within_each_game():
    assert interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    assert interquartile_mean([np.zeros(4), np.ones(2)])[1:] == (None, None)


@pytest.mark.parametrize(
    "name", ["evaluations.npz", "novelty.csv", "usage.csv", "sb3_novelty.json", "*/args.yml", "*/config.yml", "0.*.csv"]
)
def test_a_file_cut_off_anywhere_spares_the_other_runs(tmp_path, name):
    fake_run(tmp_path, [5, 5])
    folder = fake_run(tmp_path, [7, 7], "dae")
    (folder / "novelty.csv").write_text("step,bonus_mean\n100,0.125\n200,0.125\n")
    (folder / "usage.csv").write_text("step,seconds,cpu_seconds,resident_bytes\n0,0,0,1000000000\n100,2,2,1000000000\n")
    (folder / "0.monitor.csv").write_text("#{}\nr,l,t\n20.0,1000,1.5\n20.0,1000,2.5\n")
    (path,) = folder.glob(name)
    whole, checked = path.read_bytes(), 0
    for length in [*range(0, len(whole), max(len(whole) // 20, 1)), len(whole)]:
        path.write_bytes(whole[:length])
        sound, *others = read_results(tmp_path, [])
        assert list(sound.scores) == [5, 5]
        # Only without its settings is a run left out.
        assert len(others) == 1 or name.endswith((".yml", ".json"))
        checked += len(others)
        for run in others:
            assert set(run.costs_by_epoch["resident_gb"]) <= {1}
            assert (
                set(run.scores) <= {7} and set(run.bonus.get("bonus_mean", [])) <= {0.125} and set(run.random_scores) <= {20}
            )
    assert checked and (list(run.scores), list(run.bonus["bonus_mean"]), run.random_scores) == ([7, 7], [0.125] * 2, [20, 20])


def test_the_random_player_is_the_games_that_ended_in_the_warm_up(tmp_path):
    folder = fake_run(tmp_path, [500])
    for env in range(4):
        (folder / f"{env}.monitor.csv").write_text("#{}\nr,l,t\n20,25000,1\n60,25000,2\n900,4,3\n")
    (row,) = [row for row in tables.score_rows(read_results(tmp_path, []), False) if "warm-up" in (row["note"] or "")]
    assert (row["average"], row["deviation"], row["note"]) == (40, 20, "8 single games of the warm-up")


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    name = "=1+1<img src=x onerror=alert(1)>$_^$"
    (fake_run(tmp_path, [1, 2], name) / "novelty.csv").write_text("step,bonus_mean\n100,0.1\n")
    (fake_run(tmp_path, [-3, -2]) / "evaluations.npz").write_text("damaged")
    assert cli.main(["report", str(tmp_path)]) == 0
    page = (tmp_path / "report" / "index.html").read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page and "too few seeds" in page and "evaluations.npz" in page
    assert {source[:22] for source in re.findall(r' src="([^"]*)', page)} == {"data:image/png;base64,"}
    assert all((tmp_path / "report" / link).exists() for link in re.findall(r'<a href="([^"]*)', page))
    with (tmp_path / "report" / "with_bonus.csv").open() as file:
        assert next(csv.DictReader(file))["agent"] == f"'{name}"


def test_missing_and_empty_folders_get_one_line(tmp_path, capsys):
    (tmp_path / "sweep").mkdir()
    assert cli.main(["report", str(tmp_path / "swep" / "deeper")]) == cli.main(["report", str(tmp_path / "sweep")]) == 2
    missing, empty = capsys.readouterr().err.splitlines()
    assert "swep does not exist. Did you mean 'sweep'?" in missing and "holds no run" in empty


@pytest.mark.parametrize("ours", [True, False])
def test_real_resumed_runs_are_joined_after_their_folder_has_moved(tmp_path, ours):
    config = yaml.safe_load((ROOT / "tests" / "cartpole_dae.yml").read_text())
    if not ours:
        config["default"] = {"policy": "MlpPolicy", "n_timesteps": 1}
    (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
    words = tmp_path / "logs", "--eval-freq", 200, "--eval-episodes", 1
    settings = {"preset": tmp_path / "config.yml", "env": "CartPole-v1"}
    first = zoo_train(*words, steps=500, **settings)
    loaded = first / ("resume/model.zip" if ours else "CartPole-v1.zip")
    zoo_train(*words, "-i", loaded, steps=900 if ours else 400, **settings)

    problems = []
    (run,) = read_results((tmp_path / "logs").rename(tmp_path / "moved"), problems)
    assert list(run.scores.index) == ([200, 400, 600, 800] if ours else [200, 400, 700, 900])
    assert (run.steps, run.finished, run.has_bonus, problems) == (900, True, ours, []) and len(run.random_scores) > 2
    assert not ours or (run.bonus.index[0] < 500 < run.bonus.index[-1] and run.bonus.index.is_monotonic_increasing)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n,,,,\n"),
        lambda text: "".join(",".join(line.split(",")[::-1]) + "\n" for line in text.splitlines()),
        lambda text: text.upper().replace(",", ", "),
    ],
)
def test_a_log_that_a_spreadsheet_has_saved_reads_as_the_clean_one(tmp_path, resave):
    folder, read = fake_run(tmp_path, [1], "dae"), []
    files = {"novelty.csv": "step,bonus_mean\n100,0.5\n200,0.25\n", "0.monitor.csv": "#{}\nr,l,t\n20,400,1\n60,4000,2\n"}
    for write in (str, resave):
        for name, text in files.items():
            (folder / name).write_bytes(write(text).encode())
        read.append(load_results(tmp_path))
    assert read[0].equals(read[1]) and read[0]["value"].tolist() == [1, 1, 20, 60, 0.5, 0.25]


@pytest.mark.parametrize("rows, cause", [("r;l;t\n20;400;1", "commas"), ("r,l,t\n#DIV/0!,400,1", "#DIV/0!")])
def test_a_log_that_cannot_be_read_is_named(tmp_path, rows, cause):
    (fake_run(tmp_path, [1]) / "0.monitor.csv").write_text(f"#{{}}\n{rows}\n")
    read_results(tmp_path, problems := [])
    assert [(path.name, cause in problem) for path, problem in problems] == [("0.monitor.csv", True)]


def test_bands_and_profiles_agree_with_their_definitions():
    curves = np.random.default_rng(0).normal(size=(40, 3))
    curves[2:, 2] = np.nan
    low, high = mean_band(curves)
    np.testing.assert_allclose(
        [low[:2], high[:2]], curves.mean(0)[:2] + np.outer([-1.96, 1.96], stats.sem(curves)[:2]), atol=0.06
    )
    assert np.isnan(low[2])
    shares, low, high = performance_profile([np.array([0, 1, 1, 3.0]), np.array([2, 2, 2.0])], np.array([0, 1, 2.5, 4]))
    assert shares.tolist() == [1, 0.875, 0.125, 0] and low[1] < shares[1] < high[1]


def test_other_envs_get_a_papers_table_a_grid_and_the_users_names(tmp_path):
    for seed in range(3):
        for agent, score in [("ppo gamma=0.9", 0.043), ("ppo gamma=0.997", 0.077)]:
            maze = fake_run(tmp_path, [0] * 18 + [score] * 2, agent, "MiniGrid-Empty-5x5-v0", seed, config={"env_wrapper": []})
            (maze / "cells.csv").write_text(f"step,cells,first_reward\n10,5,nan\n1e6,{20 + seed},{seed or 'nan'}\n")
            fake_run(tmp_path, [-200] * 18 + [-200 + 1000 * score] * 2, agent, "MountainCar-v0", seed)
    options = "--label", "ppo gamma=0.9=50% \\input{x}_", "mountaincar-v0=Car", "--figure-size", "4", "3"
    assert cli.main(["report", str(tmp_path), *options]) == 0
    out = tmp_path / "report"
    page, latex = (out / "index.html").read_text(), (out / "comparison.tex").read_text()
    assert "0.0430" in page and "0.0770" in page and "published Atari" not in page and "[P1]" not in page
    assert r"{50\% \textbackslash{}input\{x\}\_} & 3 & 0.0430 & [0.0430, 0.0430] & 2.00 & 21.0" in latex and "{Car}" in latex
    assert {Image.open(out / f"{name}.png").size for name in ("grid_gamma", "profiles", "coverage")} == {(520, 390)}
    with (out / "interquartile_means.csv").open() as file:
        means = [float(row["value"]) for row in csv.DictReader(file)]
    assert means == pytest.approx([(0.043 + 43 / 77) / 2, (0.077 + 1) / 2])
    wide = load_results(tmp_path, window=4 * EPOCH).query("measure == 'score' and env != 'MountainCar-v0'")
    assert sorted(set(wide["value"].round(6))) == [0.0215, 0.0385]
    assert cli.main(["report", str(tmp_path), "--label", "Mountain=Car"]) == 2


def test_a_run_that_follows_the_references_curve_gets_the_references_final_score(tmp_path):
    curves = published.reference_curves("Breakout")
    for seed in curves:
        fake_run(tmp_path, np.interp(EPOCH * np.arange(1, 101), curves.index, curves[seed]), game="Breakout", seed=seed)
    runs = sorted(read_results(tmp_path, []), key=lambda run: run.seed)
    rows = tables.score_rows(runs, with_bonus=False)
    (reference,) = (row for row in rows if row["source"] == "nnabla-rl")
    assert reference["last_10_epochs"] == pytest.approx(rows[0]["last_10_epochs"])
    finals = published.reference_final_scores("Breakout", 20 * EPOCH)
    assert finals.tolist() == pytest.approx([run.final_score(20 * EPOCH) for run in runs])
    # By hand: the scores at 0.5M, 0.75M and 1M steps weigh 2, 5 and 3 tenths.
    assert finals[10] == pytest.approx(0.2 * 1.291 + 0.5 * 8.582 + 0.3 * 19.967)
