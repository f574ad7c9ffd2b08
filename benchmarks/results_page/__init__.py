"""Redraw the figures and refill the tables of docs/results.md, from the CSV files in docs/data alone.

python -m benchmarks.results_page
"""

import re
from pathlib import Path

import matplotlib

from benchmarks.results_page import seaquest, six_games
from benchmarks.results_page.layout import Table
from sb3_novelty.study.report.figures import STYLE


def markdown_table(rows: Table) -> str:
    header, *lines = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *lines])


def fill_tables(page: str, tables: dict[str, Table]) -> str:
    """Each table follows a comment with its name. One with only a header is left out."""
    for name, rows in tables.items():
        page, found = re.subn(rf"(?<=<!-- {name} -->\n)(\|.*\n)*", markdown_table(rows) if rows[1:] else "", page)
        if found != 1:
            raise ValueError(f"The page needs one line `<!-- {name} -->`, and has {found}.")
    return page


def redraw(docs: Path) -> None:
    page = docs / "results.md"
    tables = six_games.tables(docs) | seaquest.tables(docs)
    page.write_text(fill_tables(page.read_text(encoding="utf-8"), tables), encoding="utf-8")
    (docs / "results").mkdir(exist_ok=True)
    with matplotlib.rc_context(STYLE):
        for name, figure in (six_games.figures(docs) | seaquest.figures(docs)).items():
            figure.savefig(docs / "results" / f"{name}.png", dpi=100)
