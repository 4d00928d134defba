"""The report's tables."""

from collections.abc import Sequence

from uqstudy.config.reserved import BASE
from uqstudy.evaluation.results import Results
from uqstudy.report.document import Table
from uqstudy.report.formatting import LABELS, TIMES, estimate, gap, written

CLASS_METRICS = ["accuracy", "confidence", "nll", "brier", "ece", "aurc"]
REAL_METRICS = ["rmse", "nll", "crps", "coverage", "interval_width"]
COSTS = ["train_seconds", "train_flops", "latency_ms", "predict_flops", "parameters"]
CLASSES_SHOWN = 20


def metric_table(results: Results, names: Sequence[str], intervals: bool = True) -> Table:
    """In a ranked column, the best method and those tied with it are bold."""
    keys = list(results.methods)
    rows = [
        [key, *(estimate(method, name, intervals and name not in TIMES) for name in names)]
        for key, method in results.methods.items()
    ]
    bold = frozenset(
        (keys.index(key), 1 + names.index(name))
        for name, ranking in results.rankings.items()
        for key in (ranking.best, *ranking.tied)
        if name in names
    )
    return Table(["Method", *(LABELS[name] for name in names)], rows, bold)


def main_table(results: Results, intervals: bool = True) -> Table:
    quality = ["rmse", "nll", "crps", "coverage"] if results.real else ["accuracy", "nll", "ece"]
    names = [*quality, "ood_auroc", "train_seconds", "latency_ms"]
    return metric_table(results, names, intervals)


def quality_table(results: Results) -> Table:
    return metric_table(results, REAL_METRICS if results.real else CLASS_METRICS)


def uncertainty_table(results: Results) -> Table:
    entropies = ["aleatoric_entropy", "epistemic_entropy"] if results.real else []
    novel = ["novel_auroc"] if results.data.novel else []
    return metric_table(results, ["aleatoric", "epistemic", *entropies, "ood_auroc", *novel])


def differences_table(results: Results, name: str) -> Table:
    ranking, like = results.rankings[name], results.methods[BASE].means.get(name, 1)
    rows = []
    for key in results.methods:
        verdict = "best" if key == ranking.best else "tied" if key in ranking.tied else "worse"
        verdict = verdict if key in ranking.ranked else "not ranked"
        from_base = [""] * 3 if key == BASE else gap(name, ranking.from_base[key], like)
        from_best = [""] * 3 if key == ranking.best else gap(name, ranking.from_best[key], like)
        rows.append([key, *from_base, *from_best, verdict])
    margins, label = ["reruns", "test rows"], LABELS[name]
    header = [f"{label} minus base's", *margins, f"{label} minus best's", *margins]
    return Table(["Method", *header, "Against the best"], rows)


def calibration_table(results: Results) -> Table:
    names = (
        ["crps", "coverage", "interval_width"] if results.real else ["ece", "coverage", "set_size"]
    )
    rows = [
        [
            key,
            f"{method.bounds.factor:.2f}",
            *(
                " → ".join(estimate(method, name + end, False) for end in ("", "_calibrated"))
                for name in ["nll", *names]
            ),
        ]
        for key, method in results.methods.items()
    ]
    factor = "Spread scale" if results.real else "Temperature"
    return Table(["Method", factor, *(LABELS[name] for name in ["nll", *names])], rows)


def class_table(results: Results) -> Table:
    """The classes that lose most coverage come first."""
    coverages = [method.class_coverage for method in results.methods.values()]
    worst_first = sorted(coverages[0], key=lambda name: min(own[name][1] for own in coverages))
    counts = results.data.test_rows_by_class or {}
    rows = [
        [name, f"{counts[name]:,}", *("{:.2f} → {:.2f}".format(*own[name]) for own in coverages)]
        for name in worst_first[:CLASSES_SHOWN]
    ]
    return Table(["Class", "Test rows", *results.methods], rows)


def decision_table(results: Results) -> Table:
    loss, lowest = results.loss_name, min(own.loss for own in results.candidates.values())
    rows = [
        [
            key,
            written(loss, own.loss),
            f"{own.loss / max(lowest, 1e-300) - 1:+.1%}",
            str(own.models),
            written("latency_ms", own.latency_ms),
            written("predict_flops", own.predict_flops),
        ]
        for key, own in results.candidates.items()
    ]
    bold = frozenset((r, 0) for r, row in enumerate(rows) if row[0] == results.decision.method)
    losses = [
        f"{'Out-of-fold' if results.data.folds else 'Validation'} {LABELS[loss]}",
        "Over the lowest",
    ]
    costs = ["Models averaged", LABELS["latency_ms"], LABELS["predict_flops"]]
    return Table(["Candidate", *losses, *costs], rows, bold)


def blend_table(results: Results) -> Table:
    rows = [
        [part.method, f"{part.weight:.0%}", f"{part.temperature:.2f}"] for part in results.blend
    ]
    return Table(["Part", "Weight", "Spread scale" if results.real else "Temperature"], rows)
