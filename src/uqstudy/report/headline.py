"""The three answers that open the report: the best method, networks against trees, what ships."""

from uqstudy.config.phrases import listed
from uqstudy.config.reserved import BASE, BLEND
from uqstudy.evaluation.results import MethodResults, Results
from uqstudy.report.formatting import LABELS, estimate

REFERENCES = {  # what to call the best method of these kinds
    "the best trees": ("forest", "boosted_trees"),
    "the linear model": ("linear",),
    "your own estimator": ("estimator",),
}


def best_method(results: Results) -> str:
    ranking, loss = results.network_ranking, results.loss_name
    best, base = results.methods[ranking.best], results.methods[BASE]
    if len(ranking.ranked) == 1:
        text = f"The base is the only network. On {_test_rows(results)} it has "
        text += f"{_scores(results, base)}."
    else:
        text = (
            f"Of the networks, {ranking.best} has the lowest {LABELS[loss]} on "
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
    if data.test_rows_by_class and data.commonest_class is not None:
        share = data.test_rows_by_class[data.commonest_class] / data.rows["test"]
        text += f" Always guessing '{data.commonest_class}' has an accuracy of {share:.3f}."
    if data.true_nll is not None:
        text += f" The true density's NLL is {data.true_nll:.3f}."
    return text


def against_references(results: Results) -> str:
    ranking, loss = results.network_ranking, results.loss_name
    clauses, verdicts = [], set()
    for name, kinds in REFERENCES.items():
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
    return f"{answer} By test {LABELS[loss]}, {ranking.best} ({own}) {listed(clauses)}."


def what_ships(results: Results, refit: bool) -> str:
    decision, key, shipped = results.decision, results.exported, results.shipped
    if key is None or shipped is None:
        return f"No method is recommended. {decision.reason}"
    sentences = [f"The export is {_described(results, key)}."]
    if key == decision.method:
        sentences.append(decision.reason)
    else:
        advice = f"The study itself recommends {decision.method or 'none'}. {decision.reason}"
        sentences.append(f"export.method names it. {advice}")
    sentences.append(
        f"Calibrated, the export has {_scores(results, shipped, '_calibrated')} on the test rows, "
        f"and takes {shipped.means['latency_ms']:.1f} ms for a row."
    )
    loss = results.loss_name
    leader = results.rankings[loss].best
    if leader != key and results.methods[leader].means[loss] < shipped.means[f"{loss}_calibrated"]:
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


def _test_rows(results: Results) -> str:
    return f"{results.data.rows['test']:,} test rows"


def _scores(results: Results, method: MethodResults, suffix: str = "") -> str:
    names = (
        {"a CRPS": "crps", "an RMSE": "rmse"}
        if results.real
        else {"an NLL": "nll", "an accuracy": "accuracy"}
    )
    return listed([f"{a} of {estimate(method, name + suffix, False)}" for a, name in names.items()])
