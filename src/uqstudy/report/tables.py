"""The report's tables, also in the forms that go into a paper or a spreadsheet."""

from collections.abc import Iterator, Sequence
from typing import Any

from uqstudy.evaluation.results import DecisionResults, Difference, MethodResults, Results, Slice
from uqstudy.options import BASE
from uqstudy.report.document import Block, Heading, Table
from uqstudy.tasks.metrics import CALIBRATED, METRICS, detection, metric_named
from uqstudy.tasks.statistics import Estimate

UNDEFINED = "n/a"
COSTS = ["train_seconds", "train_flops", "predict_flops", "predict_cost", "parameters"]
SPEEDS = ["latency_ms", "model_ms", "rows_per_second", "model_share"]
CLASSES_SHOWN = 20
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
    metric, mean, margin = metric_named(name), method.mean(name), method.margins.get(name)
    if mean is None:
        return UNDEFINED
    if margin is None or not interval:
        return metric.written(mean)
    if metric.form == "share" and not margin <= mean <= 1 - margin:  # ± would reach outside 0 to 1
        return f"{mean:.3f} ({max(0, mean - margin):.3f} to {min(1, mean + margin):.3f})"
    return f"{metric.written(mean)} ± {metric.written(margin, mean)}"


def gap(name: str, difference: Difference, like: float) -> str:
    written, margin = METRICS[name].written, difference.margin
    mean = ("+" if difference.mean >= 0 else "") + written(difference.mean, like)
    return mean if margin is None else f"{mean} ± {written(margin, like)}"


def with_interval(name: str, own: Estimate) -> str:
    if own.low is None or own.high is None:
        return METRICS[name].written(own.value)
    low, high = (METRICS[name].written(end, own.value) for end in (own.low, own.high))
    return f"{METRICS[name].written(own.value)} ({low} to {high})"


def metric_table(results: Results, names: Sequence[str], intervals: bool = True) -> Table:
    """In a ranked column, the best method and those tied with it are bold."""
    keys = list(results.methods)
    rows = [
        [
            key,
            *(
                estimate(method, name, intervals and metric_named(name).form != "time")
                for name in names
            ),
        ]
        for key, method in results.methods.items()
    ]
    bold = frozenset(
        (keys.index(key), 1 + names.index(name))
        for name, ranking in results.rankings.items()
        for key in (ranking.best, *ranking.tied)
        if name in names
    )
    return Table(["Method", *map(results.label, names)], rows, bold)


def main_table(results: Results, intervals: bool = True) -> Table:
    aurocs = [detection("ood", score).name for score in ("total", "epistemic")]
    names = [*results.terms.headline, *results.own_metrics, *aurocs, "train_seconds", "latency_ms"]
    return metric_table(results, names, intervals)


def detection_table(results: Results, rows: str) -> Table:
    """`rows` is the kind of unfamiliar row: ood, shuffled or novel."""
    own = results.terms.total_and_epistemic
    names = [detection(rows, score).name for score in ("total", "epistemic", "distance")]
    names.append(detection(rows, "shipped").calibrated.name)
    cells = [
        [key, *(estimate(method, name) for name in names)]
        for key, method in results.methods.items()
    ]
    return Table(["Method", *own, "Distance", "Novelty, as shipped"], cells)


def confusion_table(results: Results, decisions: DecisionResults) -> Table:
    """With many classes, it shows those with the most mistakes."""
    classes, counts = list(results.data.test_rows_by_class), decisions.confusion
    by_mistakes = sorted(range(len(classes)), key=lambda c: counts[c][c] - sum(counts[c]))
    shown = sorted(by_mistakes[:CLASSES_SHOWN])
    rows = [[classes[true], *(f"{counts[true][c]:,}" for c in shown)] for true in shown]
    diagonal = frozenset((place, place + 1) for place in range(len(shown)))
    return Table(["True class", *(f"Decided {classes[c]}" for c in shown)], rows, diagonal)


def slices_table(results: Results, column: str, slices: list[Slice]) -> Table:
    label, like = results.terms.error, results.terms.quality
    rows = [
        [
            own.label,
            f"{own.rows:,}",
            with_interval("coverage", own.coverage),
            with_interval(like, own.error),
        ]
        for own in slices
    ]
    wanted = results.settings.coverage
    short = frozenset((r, 2) for r, own in enumerate(slices) if own.covers_less_than(wanted))
    return Table([column, "Test rows", "Coverage", label], rows, short)


def differences_table(results: Results, name: str) -> Table:
    ranking, like = results.rankings[name], results.methods[BASE].means.get(name, 1)
    rows = []
    for key in results.methods:
        verdict = "best" if key == ranking.best else "tied" if key in ranking.tied else "worse"
        verdict = verdict if key in ranking.ranked else "not ranked"
        from_base = "" if key == BASE else gap(name, ranking.from_base[key], like)
        from_best = "" if key == ranking.best else gap(name, ranking.from_best[key], like)
        rows.append([key, from_base, from_best, verdict])
    return Table(
        [METRICS[name].label, "Minus the base's", "Minus the best's", "Against the best"], rows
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
        for key, method in results.methods.items()
    ]
    factor = results.terms.factor.capitalize()
    return Table(["Method", factor, *(METRICS[name].label for name in names)], rows)


def class_table(results: Results) -> Table:
    """The classes that lose most coverage come first."""
    coverages = [method.class_coverage for method in results.methods.values()]
    worst_first = sorted(coverages[0], key=lambda name: min(own[name][1] for own in coverages))
    counts = results.data.test_rows_by_class
    rows = [
        [name, f"{counts[name]:,}", *("{:.2f} → {:.2f}".format(*own[name]) for own in coverages)]
        for name in worst_first[:CLASSES_SHOWN]
    ]
    return Table(["Class", "Test rows", *results.methods], rows)


def selection_table(results: Results) -> Table:
    loss, lowest = results.terms.loss, min(own.loss for own in results.candidates.values())
    rows = [
        [
            key,
            METRICS[loss].written(own.loss),
            f"{own.loss / max(lowest, 1e-300) - 1:+.1%}",
            str(own.models),
            METRICS["latency_ms"].written(own.latency_ms),
            METRICS["predict_cost"].written(own.predict_cost),
        ]
        for key, own in results.candidates.items()
    ]
    bold = frozenset((r, 0) for r, row in enumerate(rows) if row[0] == results.selection.method)
    losses = [f"{'Out-of-fold' if results.data.folds else 'Validation'} loss", "Over the lowest"]
    costs = ["Models averaged", METRICS["latency_ms"].label, METRICS["predict_cost"].label]
    return Table(["Candidate", *losses, *costs], rows, bold)


def blend_table(results: Results) -> Table:
    rows = [
        [part.method, f"{part.weight:.0%}", f"{part.temperature:.2f}"] for part in results.blend
    ]
    return Table(["Part", "Weight", results.terms.factor.capitalize()], rows)


def text_gallery(results: Results) -> Iterator[Block]:
    for title, own in results.gallery.items():
        rows = [[row.content, row.prediction, f"{row.confidence:.2f}", row.truth] for row in own]
        if rows:
            yield Heading(f"Test texts: {title.lower()}", 3)
            yield Table(["Text", "Answer", "Confidence", "True class"], rows)


def latex_table(table: Table) -> str:
    def line(cells: list[str], row: int) -> str:
        texts = (cell.translate(_LATEX) for cell in cells)
        marked = (rf"\textbf{{{t}}}" if (row, c) in table.bold else t for c, t in enumerate(texts))
        return " & ".join(marked) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}. Means on test rows, with 95% intervals.",
        "% Those cover reruns and other test rows.",
        "% Bold: the best, and methods tied with it.",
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
    """Every metric's mean, and beside it the half-width of its 95% interval."""
    methods = results.methods.values()
    means = [method.means for method in methods]
    columns: dict[str, list[Any]] = {"method": list(results.methods)}
    for name in results.metric_names:
        columns[name] = [own.get(name) for own in means]
        if any(name in method.margins for method in methods):
            columns[f"{name}_ci95"] = [method.margins.get(name) for method in methods]
    return columns
