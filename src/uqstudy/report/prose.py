"""Sentences written from the numbers, for the report and for the terminal."""

from tabulate import tabulate

from uqstudy.evaluation.results import MethodResults, Results
from uqstudy.evaluation.warnings import all_warnings
from uqstudy.options import BASE, BLEND, listed
from uqstudy.report.tables import estimate, main_table
from uqstudy.tasks.metrics import CALIBRATED, METRICS, count

ARTICLES = {"nll": "an NLL", "accuracy": "an accuracy", "crps": "a CRPS", "rmse": "an RMSE"}
REFERENCE_NAMES = {  # what to call the best method of these kinds
    "the best trees": ("forest", "boosted_trees"),
    "the linear model": ("linear",),
    "your own estimator": ("estimator",),
}


def best_method(results: Results) -> str:
    ranking, loss = results.network_ranking, results.terms.loss
    best, base = results.methods[ranking.best], results.methods[BASE]
    if len(ranking.ranked) == 1:
        text = f"The base is the only network. On {_test_rows(results)} it has "
        text += f"{_scores(results, base)}."
    else:
        text = (
            f"Of the networks, {ranking.best} has the lowest calibrated {_label(loss)} on "
            f"{_test_rows(results)}. It has {_scores(results, best)}."
        )
    if ranking.best != BASE:
        seconds, flops = (best.means[n] / base.means[n] for n in ("train_seconds", "predict_flops"))
        text += (
            f" The base network has {_scores(results, base)}; {ranking.best} takes {seconds:.1f}× "
            f"its training time and {flops:.1f}× its FLOPs at prediction."
        )
    if ranking.tied:
        text += f" These rows and reruns cannot tell {ranking.best} from {listed(ranking.tied)}."
    elif len(ranking.ranked) > 1:
        text += " Its lead over every other network is clear."
    data = results.data
    if data.commonest_class is not None:
        share = data.test_rows_by_class[data.commonest_class] / data.rows["test"]
        text += f" Always guessing '{data.commonest_class}' has an accuracy of {share:.3f}."
    if data.true_nll is not None:
        text += f" The true density's NLL is {data.true_nll:.3f}."
    return text


def against_references(results: Results) -> str:
    ranking, loss = results.network_ranking, results.terms.loss
    clauses, verdicts = [], set()
    for name, kinds in REFERENCE_NAMES.items():
        keys = [key for key, method in results.methods.items() if method.kind in kinds]
        if keys:
            key = min(keys, key=lambda own: ranking.from_best[own].mean)
            gap = ranking.from_best[key]
            verdict = ("beats" if gap.mean > 0 else "loses to") if gap.clear else "is tied with"
            verdicts.add(verdict)
            clauses.append(
                f"{verdict} {name} ({key}, {estimate(results.methods[key], loss, False)})"
            )
    if not clauses:
        if results.data.image_shape:
            return "That was not tested, because they cannot learn from raw images."
        return "That was not tested. Add linear, forest and boosted_trees under methods."
    answers = {"beats": "Yes.", "loses to": "No.", "is tied with": "Not clearly."}
    answer = answers[verdicts.pop()] if len(verdicts) == 1 else "Not all of them."
    own = estimate(results.methods[ranking.best], loss, False)
    return f"{answer} By calibrated test {_label(loss)}, {ranking.best} ({own}) {listed(clauses)}."


def what_ships(results: Results, refit: bool) -> str:
    decision, key, shipped = results.selection, results.exported, results.shipped
    if key is None or shipped is None:
        return f"No method is recommended. {decision.reason}"
    sentences = [f"The export is {_described(results, key)}."]
    if key == decision.method:
        sentences.append(decision.reason)
    else:
        advice = f"The study itself recommends {decision.method or 'none'}. {decision.reason}"
        sentences.append(f"export.method names it. {advice}")
    sentences.append(
        f"Calibrated, the export has {_scores(results, shipped)} on the test rows, "
        f"and takes {shipped.means['latency_ms']:.1f} ms for a row."
    )
    loss = results.terms.loss
    leader = results.rankings[loss].best
    if leader != key and results.methods[leader].means[loss] < shipped.means[loss]:
        sentences.append(f"{leader} did better on those rows, but they take no part in the choice.")
    if refit:
        sentences.append(
            "It is then trained again with the test rows added, so every figure in this report is "
            "from before that refit."
        )
    return " ".join(sentences)


def _described(results: Results, key: str) -> str:
    name, models = key, results.candidates[key].models
    if results.methods[key].kind == BLEND:
        name = f"the blend of {listed([f'{p.method} ({p.weight:.0%})' for p in results.blend])}"
    return name + (f", averaged over {models} folds" if models > 1 else "")


def _label(name: str) -> str:
    return METRICS[name.removesuffix(CALIBRATED)].label


def _test_rows(results: Results) -> str:
    return f"{results.data.rows['test']:,} test rows"


def _scores(results: Results, method: MethodResults) -> str:
    names = results.terms.loss, results.terms.quality + CALIBRATED
    labels = (ARTICLES[name.removesuffix(CALIBRATED)] for name in names)
    values = (estimate(method, name, False) for name in names)
    return listed([f"{label} of {value}" for label, value in zip(labels, values, strict=True)])


def against_repeating(results: Results) -> str:
    if not (results.timeline and results.timeline.baselines):
        return ""
    written, own = METRICS["rmse"].written, results.timeline
    others = [f"{written(error)} for repeating the last {n}" for n, error in own.baselines.items()]
    error = f"{results.terms.error.lower()} on the test rows is {written(own.error)}"
    return f"Its {error}, against {listed(others)}."


def rejection(results: Results) -> str | None:
    """What the shipped model's reject threshold promises, and how it did."""
    model, settings = results.shipped, results.settings
    threshold = results.calibrator.threshold if results.calibrator else None
    if model is None or threshold is None or settings.max_error is None:
        return None
    shipped = model.repeats[0]
    if results.data.task != "classification":
        rule = f"an sd of at most {threshold:.4g}"
        promise = f"{1 - settings.coverage:.1%} of them miss by more than {settings.max_error:g}"
    else:
        rule = f"a confidence of at least {1 - threshold:.4f}"
        promise = f"{settings.max_error:.2%} of them are wrong"
    text = (
        f"The model accepts {'every row' if threshold > 1e300 else f'rows with {rule}'}. With 95% "
        f"confidence, at most {promise}. "
    )
    if results.after_refit:
        return f"{text}That is the export's own threshold. The table is from before its refit."
    text += f"Of the test rows it accepts {shipped['accepted_share']:.1%}"
    error = shipped.get("accepted_error")
    return text + ("." if error is None else f", and there that share is {error:.2%}.")


def time_against_flops(results: Results) -> str:
    batching = (
        "Members and repeats train as one batched program, and the time is divided by the repeats. "
        "A small network's time goes on the number of steps more than on arithmetic, so more "
        "members cost less than their FLOPs suggest, and a method with two phases pays for both."
    )
    in_turn = "On images, members train in turn, and the time is divided by the repeats."
    text = (
        f"{in_turn if results.data.image_shape else batching} "
        "A method that starts from the base network includes its cost."
    )
    costs = {key: method.means for key, method in results.networks.items() if key != BASE}
    for key, own in sorted(costs.items(), key=lambda item: item[1]["train_flops"]):
        for other, its in costs.items():
            more_flops = its["train_flops"] > 1.2 * own["train_flops"]
            if more_flops and 1.1 * its["train_seconds"] < own["train_seconds"]:
                return f"{text} Here {other} trains sooner than {key}, at more FLOPs."
    return text


def decisions(results: Results) -> list[str]:
    """Says what the shipped model's `decision` column is, and how it did on the test rows."""
    own, shipped, settings = results.decisions, results.shipped, results.settings
    if shipped and (costs := settings.unit_costs):
        ours, of_mean = (shipped.means[f"{name}_calibrated"] for name in ("cost", "cost_of_mean"))
        written = METRICS["cost"].written
        change = "saves" if ours <= of_mean else "adds"
        return [
            f"The decision is the {100 * costs.under / (costs.under + costs.over):.3g}% quantile. "
            f"On the test rows it costs {written(ours)} a row, and acting on the mean would cost "
            f"{written(of_mean)}: it {change} {abs(1 - ours / of_mean) if of_mean else 0:.0%}."
        ]
    if own is None or shipped is None:
        return []
    means, sentences = shipped.means, []
    if own.constant_costs:
        constant = min(own.constant_costs, key=own.constant_costs.__getitem__)
        sentences.append(
            f"On the test rows, the export's decision costs {means['cost_calibrated']:.3g} a row. "
            f"The best constant decision, always '{constant}', costs "
            f"{own.constant_costs[constant]:.3g}."
        )
    if results.calibrator and (rule := results.calibrator.recall):
        (recall,) = settings.min_recall.values()
        sure = "With 95% confidence" if rule.certified else "Approximately"
        sentences.append(
            f"{sure}, the decision finds at least {100 * recall:g}% of the rows of "
            f"'{own.positive}'."
        )
    if not sentences:
        return []
    if own.threshold is not None:
        sentences.append(f"It is '{own.positive}' from a probability of {own.threshold:.3g}.")
    if own.positive and "recall_calibrated" in means:
        sentences.append(
            f"Its test recall is {means['recall_calibrated']:.1%}, at a precision of "
            f"{means['precision_calibrated']:.1%}."
        )
    return sentences


def encoder_cost(results: Results) -> str | None:
    if (encoder := results.data.encoder) is None:
        return None
    one = "short text" if results.data.of_text else "image"
    return (
        f"All methods share the frozen encoder {encoder.name}, with {count(encoder.parameters)} "
        f"parameters. It took {results.data.encoder_seconds:,.0f} s for all rows, once, and one "
        f"{one} takes {encoder.latency_ms:,.0f} ms and {count(encoder.flops)} FLOPs. The methods' "
        "costs leave that out. The latency of what ships includes it."
    )


def console_summary(results: Results, refit: bool) -> str:
    table = main_table(results, intervals=False)
    alignment = ["left"] + ["right"] * (len(table.header) - 1)
    header = [name.replace(", ", ",\n") for name in table.header]
    text = tabulate(table.rows, header, disable_numparse=True, colalign=alignment)
    warnings = (f"Warning: {warning}" for warning in all_warnings(results))
    return "\n".join([text, "", *warnings, what_ships(results, refit)])
