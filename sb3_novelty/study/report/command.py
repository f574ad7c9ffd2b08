"""``sb3-novelty report``: one page, with its tables and figures beside it."""

import base64
from argparse import Namespace
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from sb3_novelty.study.report import comparison, tables
from sb3_novelty.study.report.figures import STYLE, Chart, Painter
from sb3_novelty.study.report.labels import Labels
from sb3_novelty.study.report.results import require_results
from sb3_novelty.study.report.statistics import MIN_SEEDS


def report(args: Namespace) -> int:
    root, results, problems = require_results(args.folder, args.window)
    labels, out = Labels(results, args.label), args.out or root / "report"
    out.mkdir(parents=True, exist_ok=True)

    means, chances = comparison.aggregate_rows(results)
    rows = {
        "comparison": comparison.comparison_rows(results),
        "without_bonus": tables.score_rows(results, with_bonus=False),
        "with_bonus": tables.score_rows(results, with_bonus=True),
        "interquartile_means": means,
        "chances": chances,
        "runs": tables.run_rows(results, root),
        "evaluations": tables.evaluation_rows(results),
    }
    for name, table in rows.items():
        if table:
            tables.write_csv(out / f"{name}.csv", table)
        else:
            (out / f"{name}.csv").unlink(missing_ok=True)
    tables.write_latex(out / "comparison.tex", rows["comparison"], labels)

    with matplotlib.rc_context(STYLE):
        painter = Painter(results, labels, args.figure_size)
        drawn = [*painter.curves(), painter.means(means), painter.profiles(), *painter.grids()]
        charts = {chart.name: saved for chart in drawn if (saved := _save(chart, out))}

    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    pages.filters["figure"] = tables.as_figure
    notes = [(path.relative_to(root), problem) for path, problem in problems]
    page = pages.get_template("page.html.jinja").render(
        title=root.name,
        labels=labels,
        charts=charts,
        problems=notes,
        too_short=comparison.too_short_to_compare(results),
        window=args.window,
        min_seeds=MIN_SEEDS,
        **rows,
    )
    (out / "index.html").write_text(page, encoding="utf-8")
    for path, problem in notes:
        print(f"{path}: {problem}")
    print(f"{len(results)} runs, {sum(run.finished for run in results)} finished: {out / 'index.html'}")
    return 0


def _save(chart: Chart, out: Path) -> dict[str, Any] | None:
    """Return what the page needs to show it."""
    name, caption, figure = chart
    if figure is None:
        for suffix in ("png", "pdf"):
            (out / f"{name}.{suffix}").unlink(missing_ok=True)
        return None
    figure.savefig(out / f"{name}.png", dpi=130)
    figure.set_layout_engine("none")  # it is laid out now, and that is most of the time
    figure.savefig(out / f"{name}.pdf")
    picture = base64.b64encode((out / f"{name}.png").read_bytes()).decode()
    return {"caption": caption, "png": picture, "width": round(figure.get_figwidth() * 100)}
