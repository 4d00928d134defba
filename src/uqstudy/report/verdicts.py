"""The verdicts in words: a table for the first screen, one for each purpose, and `verdicts.csv`."""

from typing import Any

from uqstudy.evaluation.results import Results
from uqstudy.evaluation.verdicts import Difference, Ranking
from uqstudy.options import BASE
from uqstudy.report.document import Block, Folded, Paragraph, Table
from uqstudy.tasks.metrics import PURPOSES, Metric, multiple

GAINS = {"familiar": "less loss", "shift": "less loss", "rejection": "less error"}
COLUMNS = (
    *("purpose", "method", "against", "difference", "low", "high", "verdict"),
    *("metric", "times_the_rows_needed", "repeats_needed"),
)


def purposes_table(results: Results) -> Table:
    """For each purpose, the best single model of those that are better than the base."""
    rows = []
    for purpose, ranking in results.rankings.items():
        better = [key for key in ranking.winners if key not in results.made_of_others]
        if better:
            key = max(better, key=lambda winner: abs(ranking.from_base[winner].mean))
            gain = _gain(purpose, ranking.metric, ranking.from_base[key])
            cells = [key, gain, _cost(results, key)]
        else:
            cells = ["none", _why_none(results, ranking), ""]
        rows.append([PURPOSES.get(purpose, purpose), *cells])
    return Table(["Purpose", "Beats the base most", "By", "Cost, over the base's"], rows)


def _gain(purpose: str, metric: Metric, gap: Difference) -> str:
    size, margin = abs(gap.mean), gap.margin or 0
    sizes = size, size - margin, size + margin
    if purpose in GAINS and gap.reference > 0:
        share, low, high = (min(1, part / gap.reference) for part in sizes)
        return f"{share:.0%} {GAINS[purpose]} ({low:.0%} to {high:.0%})"
    value, least, most = (metric.written(part, gap.reference) for part in sizes)
    name = "AUROC" if purpose == "novelty" else metric.label
    return f"{value} {metric.better} {name} ({least} to {most})"


def _cost(results: Results, key: str) -> str:
    method, base = results.methods[key].means, results.methods[BASE].means
    ratios = {
        verb: method[name] / base[name]
        for name, verb in (("predict_cost", "predict"), ("train_seconds", "train"))
        if name in method and base.get(name)
    }
    return ", ".join(f"{float(f'{ratio:.2g}'):,g}× to {verb}" for verb, ratio in ratios.items())


def _why_none(results: Results, ranking: Ranking) -> str:
    """Names the open question that matters most: that of the best method."""
    gaps = [gap for key, gap in ranking.from_base.items() if key not in results.made_of_others]
    if all(gap.verdict != "unresolved" for gap in gaps):
        return f"no method gains {100 * results.settings.margin:g}%"
    gap = ranking.from_base.get(ranking.best)
    if gap and gap.needed:
        return f"unresolved: {ranking.best} needs {needs(gap, results.repeats)}"
    return "unresolved"


def needs(gap: Difference, repeats: int) -> str:
    """What would settle an unresolved difference, if it is as large as it seems."""
    assert gap.needed
    rows = [f"{multiple(gap.needed.rows)} the rows"] if gap.needed.rows > 1 else []
    reruns = [f"{gap.needed.repeats:,} repeats"] if gap.needed.repeats > repeats else []
    return " and ".join(rows + reruns) or "more rows"


def verdict_tables(results: Results) -> list[Block]:
    rule = (
        "Methods are compared on the same rows and repeats. With 95% confidence, all intervals of "
        "a purpose hold together. A method is equivalent if its interval lies within "
        f"{100 * results.settings.margin:g}% of the other's value (evaluation.margin). Otherwise "
        "it is better or worse if the interval leaves out 0, and else unresolved."
    )
    if results.data.rows["calibration"] and results.data.task != "regression":
        rule += " The familiar rows are the test and the calibration rows."
    tables = [
        _verdicts_table(results, purpose, ranking)
        for purpose, ranking in results.rankings.items()
        if ranking.from_base
    ]
    return [Folded([Paragraph(rule), *tables], "Every verdict")] if tables else []


def _verdicts_table(results: Results, purpose: str, ranking: Ranking) -> Table:
    rows = []
    for key, gap in ranking.from_base.items():
        difference = ranking.metric.with_margin(gap.mean, gap.margin, gap.reference)
        verdict = f"unresolved: needs {needs(gap, results.repeats)}" if gap.needed else gap.verdict
        against_best = "the best" if key == ranking.best else ranking.from_best[key].verdict
        rows.append([key, difference, verdict, against_best])
    header = [PURPOSES.get(purpose, purpose), f"{ranking.metric.label}, minus the base's"]
    return Table([*header, "Against the base", "Against the best"], rows)


def verdict_columns(results: Results) -> dict[str, list[Any]]:
    rows = []
    for purpose, ranking in results.rankings.items():
        for other, gaps in {ranking.best: ranking.from_best, BASE: ranking.from_base}.items():
            for key, gap in gaps.items():
                ends = gap.ends or (None, None)
                needed = (gap.needed.rows, gap.needed.repeats) if gap.needed else (None, None)
                judged = gap.mean, *ends, gap.verdict, ranking.metric.name
                rows.append((purpose, key, other, *judged, *needed))
    return {name: [row[place] for row in rows] for place, name in enumerate(COLUMNS)}
