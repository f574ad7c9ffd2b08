"""docs/results.md, and the scripts that fill it."""

import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch as th
from support import ROOT, atari, nature_dqn

from benchmarks import freeway_values, records, results_page, seaquest, six_games
from benchmarks.results_page import seaquest as seaquest_part
from benchmarks.results_page import six_games as six_games_part
from sb3_novelty.study import load_results
from sb3_novelty.study.cli import main
from sb3_novelty.study.report.published import random_and_human


def test_the_pages_tables_and_figures_come_from_the_csv_files_alone(tmp_path):
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    shutil.copytree(ROOT / "docs" / "data", tmp_path / "data")
    blanks = dict.fromkeys(["games", "pools", "scores", "surfacings", "bonus", "costs"], (["header"], ["blank"]))
    (tmp_path / "results.md").write_text(results_page.fill_tables(page, blanks), encoding="utf-8")
    assert (tmp_path / "results.md").read_text(encoding="utf-8").count("| blank |") == len(blanks)
    results_page.redraw(tmp_path)
    assert (tmp_path / "results.md").read_text(encoding="utf-8") == page
    assert {f"(results/{figure.name})" in page for figure in (tmp_path / "results").iterdir()} == {True}


@pytest.mark.parametrize(("step", "remark"), [(1_000_000, ""), (950_000, " (from 0.95M, not the best epoch)")])
def test_the_score_row_is_that_worked_by_hand(step, remark):
    run = pd.DataFrame({"score": 100.0 * np.arange(20)}, 50_000 * np.arange(1, 21))
    games = pd.DataFrame({"score": [1000, 2000, 3000]}, 3 * [step])
    _, row, *_ = seaquest_part.score_table({"ae_report": run}, {"ae_report": games})
    assert row[1:] == ["1M", "950 ± 577", "1,450", "1,900", "2,000 ± 1,000" + remark]


def test_an_epochs_bonus_weighs_each_row_by_its_steps():
    log = pd.DataFrame(
        dict.fromkeys(records.BONUS_FIGURES, (9.0, 9.0, 1.0, 5.0, np.nan)), [50_100, 50_200, 51_000, 100_004, 100_008]
    )
    assert records.bonus_by_epoch(log)["bonus_mean"].to_dict() == pytest.approx({100_000: 2.6, 150_000: 5})


def test_an_epochs_training_score_is_the_mean_of_the_games_that_end_in_it(tmp_path):
    run = SimpleNamespace(
        scores=pd.Series(0.0, [50_000, 100_000, 150_000]),
        returns=pd.Series([1.0, 3.0, 7.0, 9.0], [10, 50_000, 50_001, 150_004]),
        costs_by_epoch=pd.DataFrame(columns=["steps_per_second"]),
        bonus=pd.DataFrame(),
    )
    records.write_epochs(run, tmp_path / "epochs.csv")
    np.testing.assert_array_equal(pd.read_csv(tmp_path / "epochs.csv")["training_score"], [2, 7, np.nan])


def test_a_sweep_of_some_agents_keeps_the_others_peaks(tmp_path):
    file = tmp_path / "peak_memory.csv"
    seaquest.record_peaks({"nature": 1.0, "dae": 1.25}, file)
    seaquest.record_peaks({"dae": 1.5, "ae": 1.125}, file)
    assert file.read_text().split() == ["agent,peak_gb", "nature,1.000", "dae,1.500", "ae,1.125"]


def put_on_record(data, game, agent, seed, level):
    """The scores are 0 for ten epochs, and then at the level."""
    (folder := data / game / agent).mkdir(parents=True, exist_ok=True)
    bonus = {"bonus_mean": 1, "game_reward_mean": 3} if agent != "nature" else {}
    epochs = pd.DataFrame({"score": np.repeat([0, level], 10), "training_score": 1, **bonus}, 50_000 * np.arange(1, 21))
    epochs.to_csv(folder / f"seed{seed}.csv", index_label="step")
    pd.DataFrame({"step": 10**6, "score": [level, level + 2]}).to_csv(folder / f"best{seed}.csv", index=False)


def test_the_six_games_tables_are_those_worked_by_hand(tmp_path):
    for seed, level in enumerate([10, 20, 30]):
        put_on_record(tmp_path, "Freeway", "dae", seed, level)
    put_on_record(tmp_path, "Freeway", "nature", 0, 5)
    runs = six_games_part.read_records(tmp_path)
    assert six_games_part.game_table(runs)[1:] == [
        ["Freeway", "`nature`", "5.00", "", "5.00", "6.00"],
        ["Freeway", "`dae`", "20.0", "10.0 to 30.0", "10.0; 20.0; 30.0", "11.0; 21.0; 31.0"],
        ["Freeway", "nnabla-rl's DQN", "0.275", "", "0.00480; 0; 0.820", ""],
    ]
    assert six_games_part.pool_table(runs)[1:] == []
    with (tmp_path / "Freeway" / "nature" / "seed0.csv").open("a") as longer:
        longer.write("1050000,99,1\n")
    assert six_games_part.read_records(tmp_path)[0].scores.max() == 5
    ends = [[line.get_ydata()[-1] for line in axes.lines] for axes in six_games_part.draw_freeway(runs).axes]
    assert ends == [[1, 1, 1, 1], [5, 10, 20, 30], [0.25, 0.25, 0.25]]

    for game, seed in itertools.product(["Bowling", "Breakout", "Seaquest"], range(3)):
        random, human = random_and_human(game)
        put_on_record(tmp_path, game, "nature", seed, (random + human) / 2)
        put_on_record(tmp_path, game, "dae", seed, (random + 3 * human) / 4)
    put_on_record(tmp_path, "Bowling", "dae n_steps=5", 0, 100)  # The pools compare the presets alone.
    pools = six_games_part.pool_table(six_games_part.read_records(tmp_path))
    assert [row[1:] for row in pools[1:]] == [["`nature`", "0.500", "0.500 to 0.500"], ["`dae`", "0.750", "0.750 to 0.750"]]


def test_freeways_values_are_grouped_by_the_chickens_place_on_the_screen():
    observations, distances = freeway_values.walk(150)
    newest = observations[..., -1].astype(float)
    # The chicken is the brightest thing that moves in its columns.
    rows = (newest - np.median(newest, 0))[:, 10:, 23:27].sum(2).argmax(1)
    on_road = distances > 3
    assert distances.min() == 0 and np.corrcoef(rows[on_road], distances[on_road])[0, 1] < -0.8

    model = nature_dqn(atari("Freeway"))
    last = model.q_net.layers[-1]
    last.weight.data.zero_()
    for biases, expected in ([1.0, 3.0, 2.0], [3, 1]), ([4.0, 3.0, 2.0], [4, 0]):
        last.bias.data = th.tensor(biases)
        table = freeway_values.by_distance(model, observations, distances)
        assert table.to_numpy().tolist() == [expected] * len(set(distances))


def test_a_real_run_goes_on_record_with_its_scores_unless_it_is_off_the_plan(tmp_path, monkeypatch):
    sweep, data = tmp_path / "runs", tmp_path / "data"
    short = "--eval-every 200 --eval-games 1 --hyperparams learning_starts:200 buffer_size:1000"
    command = [*f"sweep --games Breakout --agents dae --seeds 2 {short} --out".split(), str(sweep), "--steps"]
    assert main([*command, "400"]) == 0
    with pytest.raises(SystemExit, match="dae for 400 steps"):
        six_games.record(sweep, data)
    assert not data.exists()

    monkeypatch.setattr(six_games, "STEPS", 400)
    monkeypatch.setattr(six_games, "FRESH_GAMES", 2)
    monkeypatch.setattr(six_games, "PROTOCOL", six_games.PROTOCOL.replace("10 games every 50,000", "1 games every 200"))
    six_games.record(sweep, data)
    (run,) = six_games_part.read_records(data)
    evaluations = load_results(sweep).query("measure == 'evaluation'").set_index("step")["value"]
    assert (run.game, run.agent, run.seed, run.has_bonus) == ("Breakout", "dae", 2, True)
    assert run.scores.to_dict() == evaluations.to_dict() and len(evaluations) == 2
    assert len(fresh := pd.read_csv(run.folder / "best2.csv")) == 2

    assert main([*command, "600"]) == 0
    with pytest.raises(SystemExit, match="dae for 600 steps"):
        six_games.record(sweep, tmp_path / "no record")
    epochs = pd.read_csv(file := run.folder / "seed2.csv")
    epochs.assign(score=epochs["score"] + 1).to_csv(file, index=False)  # another run with that seed
    with pytest.raises(SystemExit, match="dae for 600 steps"):
        six_games.record(sweep, data)
    epochs.to_csv(file, index=False)
    six_games.record(sweep, data)
    assert [six_games_part.read_records(data, until)[0].scores.index[-1] for until in (400, None)] == [400, 600]
    assert pd.read_csv(run.folder / "best2.csv").equals(fresh)
