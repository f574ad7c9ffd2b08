"""docs/results.md, and the scripts that fill it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT

from benchmarks import results_page, seaquest


def test_the_pages_tables_and_figures_come_from_the_csv_files_alone(tmp_path):
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    shutil.copytree(ROOT / "docs" / "data", tmp_path / "data")
    blanks = dict.fromkeys(["scores", "surfacings", "bonus", "costs"], (["blank"],))
    (tmp_path / "results.md").write_text(results_page.fill_tables(page, blanks), encoding="utf-8")
    assert (tmp_path / "results.md").read_text(encoding="utf-8").count("| blank |") == 4
    results_page.redraw(tmp_path)
    assert (tmp_path / "results.md").read_text(encoding="utf-8") == page
    assert {f"(results/{figure.name})" in page for figure in (tmp_path / "results").iterdir()} == {True}


@pytest.mark.parametrize(("step", "remark"), [(1_000_000, ""), (950_000, " (from 0.95M, not the best epoch)")])
def test_the_score_row_is_that_worked_by_hand(step, remark):
    run = pd.DataFrame({"score": 100.0 * np.arange(20)}, 50_000 * np.arange(1, 21))
    games = pd.DataFrame({"score": [1000, 2000, 3000]}, 3 * [step])
    _, row, *_ = results_page.score_table({"ae_report": run}, {"ae_report": games})
    assert row[1:] == ["1M", "950 ± 577", "1,450", "1,900", "2,000 ± 1,000" + remark]


def test_an_epochs_bonus_weighs_each_row_by_its_steps():
    log = pd.DataFrame(
        dict.fromkeys(seaquest.BONUS_FIGURES, (9.0, 9.0, 1.0, 5.0, np.nan)), [50_100, 50_200, 51_000, 100_004, 100_008]
    )
    assert seaquest.bonus_by_epoch(log)["bonus_mean"].to_dict() == pytest.approx({100_000: 2.6, 150_000: 5})


def test_a_sweep_of_some_agents_keeps_the_others_peaks(tmp_path):
    file = tmp_path / "peak_memory.csv"
    seaquest.record_peaks({"nature": 1.0, "dae": 1.25}, file)
    seaquest.record_peaks({"dae": 1.5, "ae": 1.125}, file)
    assert file.read_text().split() == ["agent,peak_gb", "nature,1.000", "dae,1.500", "ae,1.125"]
