"""``sb3-novelty report``: one page, with its tables and figures beside it."""

import base64
from argparse import Namespace
from pathlib import Path

import jinja2
import matplotlib

from sb3_novelty.study.report import tables
from sb3_novelty.study.report.figures import STYLE, Painter
from sb3_novelty.study.report.results import read_results
from sb3_novelty.study.report.statistics import MIN_SEEDS
from sb3_novelty.study.zoo_folders import require_exists


def report(args: Namespace) -> int:
    root = require_exists(args.folder)
    problems: list[tuple[Path, str]] = []
    results = read_results(root, problems)
    if not results:
        cause = f"{problems[0][0]} was {problems[0][1]}" if problems else "Give a sweep's --out, or the zoo's --log-folder"
        raise ValueError(f"{root} holds no run to report. {cause}.")
    out = args.out or root / "report"
    out.mkdir(parents=True, exist_ok=True)

    protocols = {text: f"P{order}" for order, text in enumerate(sorted({run.protocol for run in results}), 1)}

    def label(agent: str, protocol: str | None) -> str:
        return f"{agent} [{protocols[protocol]}]" if protocol is not None and len(protocols) > 1 else agent

    means, chances = tables.aggregate_rows(results)
    rows = {
        "without_bonus": tables.score_rows(results, with_bonus=False),
        "with_bonus": tables.score_rows(results, with_bonus=True),
        "interquartile_means": means,
        "chances": chances,
        "runs": tables.run_rows(results, root),
        "evaluations": tables.evaluation_rows(results),
    }
    too_short = [
        f"{label(run.agent, run.protocol)} on {run.game}, seed {run.seed}" for run in tables.too_short_to_compare(results)
    ]
    for name, table in rows.items():
        if table:
            tables.write_csv(out / f"{name}.csv", table)
        else:
            (out / f"{name}.csv").unlink(missing_ok=True)

    charts = {}
    with matplotlib.rc_context(STYLE):
        painter = Painter(results, label)
        for name, caption, figure in [*painter.curves(), painter.means(means)]:
            if figure is None:
                for suffix in ("png", "pdf"):
                    (out / f"{name}.{suffix}").unlink(missing_ok=True)
                continue
            figure.savefig(out / f"{name}.png", dpi=130)
            figure.set_layout_engine("none")  # it is laid out now, and that is most of the time
            figure.savefig(out / f"{name}.pdf")
            picture = base64.b64encode((out / f"{name}.png").read_bytes()).decode()
            charts[name] = {"caption": caption, "png": picture, "width": round(figure.get_figwidth() * 100)}

    pages = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True)
    pages.filters["figure"] = _as_figure
    notes = [(path.relative_to(root), problem) for path, problem in problems]
    page = pages.get_template("page.html.jinja").render(
        title=root.name,
        protocols=protocols,
        label=label,
        charts=charts,
        problems=notes,
        too_short=too_short,
        min_seeds=MIN_SEEDS,
        **rows,
    )
    (out / "index.html").write_text(page, encoding="utf-8")
    for path, problem in notes:
        print(f"{path}: {problem}")
    print(f"{len(results)} runs, {sum(run.finished for run in results)} finished: {out / 'index.html'}")
    return 0


def _as_figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}"
