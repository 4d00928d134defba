"""`uqstudy compare`: one table of methods over the data sets of several finished studies."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from uqstudy.errors import UserError, existing
from uqstudy.files.csv_writer import csv_bytes
from uqstudy.files.storage import damaged
from uqstudy.files.writing import write_together
from uqstudy.options import BASE, BLEND, STUDENT, listed, suggest
from uqstudy.report.document import (
    Block,
    Heading,
    Paragraph,
    Table,
    note,
    page_start,
    to_html,
    to_markdown,
)
from uqstudy.report.figures import style
from uqstudy.report.folders import check_page_folder
from uqstudy.report.tables import BEST, UNDEFINED, latex_table
from uqstudy.report.verdict_counts import verdict_counts
from uqstudy.tasks.intervals import margin
from uqstudy.tasks.metrics import metric_named

RESULTS = Path("reports/results.csv")
PAGE = "compare.html"
MARGINS = Path("reports/table.csv")
FIGURE = "ranks.png"
# How the files of an earlier run start, which only may be overwritten.
STARTS = {
    PAGE: page_start("Methods over data sets"),
    "compare.md": "# Methods over data sets",
    "compare.csv": "metric,study,method,mean,ci95,",
    "compare.tex": r"% \w+\n% Needs ",
}
Studies = Mapping[str, pd.DataFrame]  # by name: the means and their margins, indexed by method


def compare_studies(folders: Sequence[Path], metrics: Sequence[str], output: Path) -> list[str]:
    """Writes the tables and the figure into `output`, and returns notes for the user."""
    check_page_folder(output, PAGE, FIGURE, STARTS)
    studies = dict(zip(_names(folders), map(_read, folders), strict=True))
    methods, notes = _shared_methods(studies)
    metrics = _checked_metrics(studies, metrics)
    summary = pd.concat([_summarise(studies, methods, name) for name in metrics])
    tables = {
        name: _table(of_metric, name) for name, of_metric in summary.groupby("metric", sort=False)
    }
    conclusion = _conclusion(summary)
    blocks: list[Block] = [
        Heading("Methods over data sets", 1),
        *([Paragraph(conclusion, "lead")] if conclusion else []),
        note(
            "Means on test rows, with each study's 95% intervals over reruns and test rows. Rank 1 "
            "is the best. As in a report, blends and students are not ranked, and only the metrics "
            "that a study tests have bold."
        ),
        *map(note, notes),
    ]
    if counts := verdict_counts(folders):
        blocks += [Heading("Verdicts"), counts]
    for name, table in tables.items():
        blocks += [Heading(metric_named(name).label), table]
    files = {"compare.csv": csv_bytes(summary.drop(columns="best").to_dict("list"))}
    if conclusion:
        caption = "A small dot for each data set, and a large one for their mean."
        blocks.append(
            picture := style.picture(lambda: _rank_figure(summary), "Ranks", caption, FIGURE)
        )
        files[FIGURE] = picture.wide
    texts = {
        PAGE: to_html(blocks),
        "compare.md": to_markdown(blocks),
        "compare.tex": "\n".join(f"% {n}\n{latex_table(table)}" for n, table in tables.items()),
    }
    write_together(output, files | {name: text.encode() for name, text in texts.items()})
    if FIGURE not in files:
        (output / FIGURE).unlink(missing_ok=True)
    return [conclusion, *notes] if conclusion else notes


def _conclusion(summary: pd.DataFrame) -> str | None:
    """Names the winner by the first metric that is ranked."""
    if (ranked := summary.dropna(subset="rank")).empty:
        return None
    of_metric = ranked[ranked["metric"] == (metric := ranked["metric"].iloc[0])]
    best = of_metric[of_metric["mean_rank"] == of_metric["mean_rank"].min()]
    winners = list(best["method"].unique())
    studies = of_metric["study"].nunique()
    text = (
        f"By {metric_named(metric).label}, the best mean rank is that of {listed(winners)}: "
        f"{best['mean_rank'].iloc[0]:.2f} among {of_metric['method'].nunique()} methods."
    )
    if not of_metric["best"].any():
        return text
    clear = int(of_metric.groupby("study")["best"].any().sum())
    return f"{text} On {clear} of the {studies} data sets, some method is better than the base."


def _names(folders: Sequence[Path]) -> list[str]:
    """Each folder's name, with as many of its parents as tell them all apart."""
    paths = [existing(folder).resolve() for folder in folders]
    if len(set(paths)) < len(paths):
        raise UserError("A study is named twice. Name each once.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return ["/".join(path.parts[-depth:]) for path in paths]


def _read(folder: Path) -> pd.DataFrame:
    if not (folder / RESULTS).is_file():
        raise UserError(f"{folder} has no {RESULTS}. Finish that study with `dvc repro`.")
    repeats = _numbers(folder / RESULTS).drop(columns="repeat", errors="ignore")
    by_method = repeats.groupby(level=0, sort=False)
    if (folder / MARGINS).is_file():
        return by_method.mean().join(_numbers(folder / MARGINS).filter(regex=f"(_ci95|{BEST})$"))
    over_reruns = by_method.agg(lambda values: margin(values.dropna().to_numpy()))
    return by_method.mean().join(over_reruns.astype(float).add_suffix("_ci95"))


def _numbers(file: Path) -> pd.DataFrame:
    try:
        frame = pd.read_csv(file, dtype={"method": str}, keep_default_na=False, na_values=[""])
        return frame.set_index("method").astype(float)
    except (ValueError, KeyError):
        raise damaged(file) from None


def _shared_methods(studies: Studies) -> tuple[list[str], list[str]]:
    """Returns the methods that all studies have, and a note that names the others."""
    of_real_targets = {name for name, frame in studies.items() if "rmse" in frame}
    if of_real_targets and of_real_targets != set(studies):
        classes = next(name for name in studies if name not in of_real_targets)
        raise UserError(
            f"{min(of_real_targets)} predicts a real target and {classes} predicts classes, "
            "so their metrics differ. Compare each task on its own."
        )
    all_methods = dict.fromkeys(key for frame in studies.values() for key in frame.index)
    shared = [key for key in all_methods if all(key in frame.index for frame in studies.values())]
    if not set(shared) - {BASE}:
        raise UserError(
            f"These studies share no method besides {BASE}. Methods are matched by their keys in "
            "params.yaml, so give the same method the same key in each."
        )
    left_out = ", ".join(key for key in all_methods if key not in shared)
    return shared, [f"Left out, because some study lacks them: {left_out}."] if left_out else []


def _checked_metrics(studies: Studies, metrics: Sequence[str]) -> list[str]:
    frames = list(studies.values())
    shared_metrics = [
        n
        for n in frames[0]
        if all(n in frame for frame in frames) and not n.endswith(("_ci95", BEST))
    ]
    asked_for = [name.strip() for listing in metrics for name in listing.split(",")]
    for name in asked_for:
        if name not in shared_metrics:
            raise UserError(
                f"--metric: not every study has '{name}'. {suggest(name, shared_metrics)}"
            )
    tested = [name.removesuffix(BEST) for name in frames[0] if name.endswith(BEST)]
    defaults = [
        *(metric for metric in tested[:1] if metric in shared_metrics),
        "nll",
        "rmse" if "rmse" in shared_metrics else "accuracy",
    ]
    return list(dict.fromkeys(asked_for or defaults))


def _summarise(studies: Studies, methods: list[str], metric: str) -> pd.DataFrame:
    """A row for each study and method. Only methods with a value in every study are ranked."""
    rows = [
        (metric, name, key, *(frame.loc[key].get(metric + end) for end in ("", "_ci95", BEST)))
        for name, frame in studies.items()
        for key in methods
    ]
    summary = pd.DataFrame(rows, columns=["metric", "study", "method", "mean", "ci95", "best"])
    better = metric_named(metric).better
    ranked = summary["mean"].notna().groupby(summary["method"]).transform("all")
    means = (
        summary["mean"]
        .where(ranked & ~summary["method"].isin([BLEND, STUDENT]) & (better is not None))
        .map(_without_noise)
    )
    summary["rank"] = means.groupby(summary["study"]).rank(ascending=better == "lower")
    summary["mean_rank"] = summary.groupby("method")["rank"].transform("mean")
    return summary.astype({"ci95": float}).assign(best=summary["best"] == 1)


def _table(summary: pd.DataFrame, metric: str) -> Table:
    by_method = summary.groupby("method", sort=False)
    rows = [[key] for key, _ in by_method]
    bold = set()
    for column, (_, study) in enumerate(summary.groupby("study", sort=False), 1):
        for row, method in enumerate(study.itertuples()):
            rows[row].append(_cell(metric, method.mean, method.ci95))
            if method.best:
                bold.add((row, column))
    header = ["Method", *summary["study"].unique()]
    if summary["rank"].notna().any():
        header.append("Mean rank")
        for cells, rank in zip(rows, by_method["mean_rank"].first(), strict=True):
            cells.append(UNDEFINED if pd.isna(rank) else f"{rank:.2f}")
    return Table(header, rows, [metric], frozenset(bold))


def _cell(metric: str, mean: float, ci95: float) -> str:
    if pd.isna(mean):
        return UNDEFINED
    return metric_named(metric).with_margin(mean, None if pd.isna(ci95) else ci95)


def _without_noise(mean: float) -> float:
    """Equal means can differ in their last digits, by the order in which they were summed."""
    return float(f"{mean:.12g}")


def _rank_figure(summary: pd.DataFrame) -> Figure:
    methods = list(summary.dropna(subset="rank")["method"].unique())
    by_metric = summary.dropna(subset="rank").groupby("metric", sort=False)
    figure, panels = style.side_by_side(len(by_metric), 1.1 + 0.3 * len(methods), sharey=True)
    for axes, (metric, of_metric) in zip(panels, by_metric, strict=True):
        rows = of_metric["method"].map(methods.index)
        axes.plot(of_metric["rank"], rows, ".", color=style.COLOURS[0], alpha=0.4)
        axes.plot(of_metric["mean_rank"], rows, "o", color=style.COLOURS[1], markersize=9)
        axes.set(title=metric_named(metric).label, xlabel="Rank", xticks=range(1, len(methods) + 1))
    panels[0].set_yticks(range(len(methods)), methods)
    panels[0].set_ylim(len(methods) - 0.5, -0.5)
    return figure
