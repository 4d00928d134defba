"""The report's tables, also in the forms that go into a paper or a spreadsheet."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any

from uqstudy.evaluation.results import DecisionResults, ForecastPart, MethodResults, Results, Slice
from uqstudy.report.document import BOLD_RULE, NARROW_COLUMNS, Block, Table
from uqstudy.tasks.intervals import Estimate
from uqstudy.tasks.metrics import CALIBRATED, METRICS, detection, metric_named

UNDEFINED = "n/a"
BEST = "_best"  # in `table.csv`: 1 for a method that is bold in a metric
COSTS = ["train_seconds", "train_flops", "predict_flops", "predict_cost", "parameters"]
SPEEDS = ["latency_ms", "model_ms", "rows_per_second"]
CLASSES_SHOWN = 20
MISTAKES_SHOWN = 10
Methods = Mapping[str, MethodResults]
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        # After a row's \\, LaTeX would read these as its arguments.
        "[": "{[}",
        "*": "{*}",
    }
)


def estimate(method: MethodResults, name: str, interval: bool = True) -> str:
    metric = metric_named(name)
    mean = method.mean(name)
    if mean is None:
        return UNDEFINED
    return metric.with_margin(mean, method.margins.get(name) if interval else None)


def with_interval(name: str, estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return METRICS[name].written(estimate.value)
    return METRICS[name].with_ends(estimate.value, estimate.low, estimate.high)


def metric_table(
    results: Results, names: Sequence[str], methods: Methods | None = None, intervals: bool = True
) -> Table:
    """A row for each method and, by default, the export, with these metrics."""
    methods = methods or results.with_export
    rows = [
        [key, *(estimate(method, n, intervals and metric_named(n).form != "time") for n in names)]
        for key, method in methods.items()
    ]
    bold = frozenset(
        (list(methods).index(key), 1 + names.index(ranking.metric.name))
        for ranking in results.rankings.values()
        for key in ranking.winners
        if ranking.metric.name in names
    )
    return Table(["Method", *map(results.label, names)], rows, names, bold)


def main_table(results: Results, methods: Methods | None = None, intervals: bool = True) -> Table:
    of_purposes = [ranking.metric.name for ranking in results.rankings.values()]
    scaled = ["mase_calibrated"] if "mase_calibrated" in results.metric_names else []
    quality = (
        *scaled,
        *results.terms.headline,
        results.terms.loss,
        *of_purposes,
        *results.own_metrics,
    )
    names = [*dict.fromkeys(quality), "train_seconds", "latency_ms"]
    return metric_table(results, names, methods, intervals)


def detection_table(results: Results, rows: str) -> Table:
    """`rows` is the kind of unfamiliar row: ood, shuffled or novel."""
    names = [detection(rows, score).name for score in ("total", "epistemic")]
    names.append(detection(rows, "shipped").calibrated.name)
    header = ["Method", *results.terms.total_and_epistemic, "Novelty"]
    return replace(metric_table(results, names), header=header)


def confusion_table(results: Results, decisions: DecisionResults) -> Table:
    """The true classes against the decisions.

    With more than a few classes, it lists the commonest mistakes.
    """
    classes = list(results.data.test_rows_by_class)
    counts = decisions.confusion
    if len(classes) < NARROW_COLUMNS:
        rows = [
            [name, *map("{:,.0f}".format, row)] for name, row in zip(classes, counts, strict=True)
        ]
        return Table(["True class", *(f"Decided {name}" for name in classes)], rows)
    pairs = sorted(permutations(range(len(classes)), 2), key=lambda pair: -counts[pair[0]][pair[1]])
    rows = [
        [classes[true], classes[decided], f"{counts[true][decided]:,.0f}"]
        for true, decided in pairs[:MISTAKES_SHOWN]
        if counts[true][decided]
    ]
    return Table(["True class", "Mistaken for", "Test rows"], rows)


def slices_table(results: Results, column: str, slices: list[Slice]) -> Table:
    label = results.terms.error
    like = results.terms.quality
    size = METRICS[results.terms.of_calibration[-1]]
    rows = [
        [
            part.coverage.label,
            f"{part.coverage.rows:,}",
            with_interval("coverage", part.coverage.share),
            with_interval(like, part.error),
            size.written(part.size),
        ]
        for part in slices
    ]
    short = frozenset((row, 2) for row, part in enumerate(slices) if part.coverage.too_low)
    header = [column, "Test rows", "Coverage", label, size.label]
    return Table(header, rows, ["coverage"], flagged=short)


def forecast_table(title: str, parts: list[ForecastPart], naive: str) -> Table:
    """`naive` says what is repeated: the last value, or the last season."""
    rows = [
        [
            part.label,
            f"{part.rows:,}",
            f"{part.coverage:.2f}",
            f"{part.error:.2f}",
            f"{part.naive_error:.2f}",
        ]
        for part in parts
    ]
    return Table(
        [title, "Test rows", "Coverage", "MASE", f"MASE of the last {naive}"], rows, ["mase"]
    )


def calibration_table(results: Results) -> Table:
    names = results.terms.of_calibration
    rows = [
        [
            key,
            f"{method.calibrator.factor:.2f}",
            *(
                " → ".join(estimate(method, name + end, False) for end in ("", CALIBRATED))
                for name in names
            ),
        ]
        for key, method in results.with_export.items()
    ]
    factor = results.terms.factor.capitalize()
    return Table(["Method", factor, *(METRICS[name].label for name in names)], rows, names)


def class_table(results: Results, method: MethodResults) -> Table:
    """The least covered classes come first."""
    worst_first = sorted(method.class_coverage.items(), key=lambda item: item[1][1])
    counts = results.data.test_rows_by_class
    rows = [
        [name, f"{counts[name]:,}", *(f"{share:.2f}" for share in shares)]
        for name, shares in worst_first[:CLASSES_SHOWN]
    ]
    return Table(["Class", "Test rows", "Before calibration", "After"], rows)


def blend_table(results: Results) -> Table:
    rows = [
        [part.method, f"{part.weight:.0%}", f"{part.temperature:.2f}"] for part in results.blend
    ]
    return Table(["Part", "Weight", results.terms.factor.capitalize()], rows)


def text_gallery(results: Results) -> Iterator[Block]:
    for title, gallery_rows in results.gallery.items():
        rows = [
            [row.content, row.prediction, f"{row.confidence:.2f}", row.truth]
            for row in gallery_rows
        ]
        if rows:
            yield Table([f"{title} test texts", "Answer", "Confidence", "True class"], rows)


def latex_table(table: Table) -> str:
    def line(cells: list[str], row: int) -> str:
        texts = (cell.translate(_LATEX) for cell in cells)
        marked = (rf"\textbf{{{t}}}" if (row, c) in table.bold else t for c, t in enumerate(texts))
        return " & ".join(marked) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}. Means on test rows, with 95% intervals.",
        "% Those cover reruns and other test rows.",
        f"% {BOLD_RULE}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header, -1),
        r"\midrule",
        *(line(cells, row) for row, cells in enumerate(table.rows)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def summary_columns(results: Results) -> dict[str, list[Any]]:
    """Every metric's mean, the half-width of its 95% interval, and any mark of the best."""
    methods = results.methods.values()
    means = [method.means for method in methods]
    columns: dict[str, list[Any]] = {"method": list(results.methods)}
    for name in results.metric_names:
        columns[name] = [mean.get(name) for mean in means]
        if any(name in method.margins for method in methods):
            columns[f"{name}_ci95"] = [method.margins.get(name) for method in methods]
    for ranking in results.rankings.values():
        winners = ranking.winners
        columns[ranking.metric.name + BEST] = [int(key in winners) for key in results.methods]
    return columns
