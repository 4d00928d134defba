"""Sentences written from the numbers."""

import math
from collections.abc import Sequence

from uqstudy.config.reserved import BASE
from uqstudy.evaluation.results import Results
from uqstudy.report.formatting import estimate


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def finding(results: Results) -> str:
    ranking, rows = results.rankings["nll"], results.data.rows["test"]
    best, base = results.methods[ranking.best], results.methods[BASE]
    other = "rmse" if results.real else "accuracy"
    text = (
        f"On {rows:,} test rows, {ranking.best} has the lowest NLL, "
        f"{estimate(best, 'nll', False)}, at an {'RMSE' if results.real else other} of "
        f"{estimate(best, other, False)}."
    )
    if ranking.best != BASE:
        seconds, flops = (best.means[n] / base.means[n] for n in ("train_seconds", "predict_flops"))
        text += (
            f" The base network has {estimate(base, 'nll', False)} and "
            f"{estimate(base, other, False)}; {ranking.best} takes {seconds:.1f}× its training "
            f"time and {flops:.1f}× its FLOPs at prediction."
        )
    if ranking.tied:
        text += f" These rows and reruns cannot tell it from {listed(ranking.tied)}: they are tied."
    elif len(results.methods) > 1:
        text += " Its lead over every other method is clear."
    if results.data.true_nll is not None:
        text += f" The true density's NLL is {results.data.true_nll:.3f}."
    return text


def recommendation(results: Results) -> str:
    decision = results.decision
    if decision.method is None:
        return f"No method is recommended. {decision.reason}"
    text = " ".join(filter(None, [decision.reason, decision.given_up]))
    return f"Recommended: {decision.method}, calibrated. {text}"


def rejection(results: Results) -> str | None:
    """What the recommended model's reject threshold promises, and how it did."""
    decision, settings = results.decision, results.settings
    if decision.method is None or decision.threshold is None or settings.max_error is None:
        return None
    shipped, threshold = results.methods[decision.method].repeats[0], decision.threshold
    if results.real:
        rule = f"an sd of at most {threshold:.4g}"
        promise = f"{1 - settings.coverage:.1%} of them miss by more than {settings.max_error:g}"
    else:
        rule, promise = (
            f"a confidence of at least {1 - threshold:.4f}",
            f"{settings.max_error:.2%} of them are wrong",
        )
    text = (
        f"The model accepts {'every row' if threshold > 1e300 else f'rows with {rule}'}. With 95% "
        f"confidence, at most {promise}. Of the test rows it accepts "
        f"{shipped['accepted_share']:.1%}"
    )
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
    costs = {key: method.means for key, method in results.methods.items() if key != BASE}
    for key, own in sorted(costs.items(), key=lambda item: item[1]["train_flops"]):
        for other, its in costs.items():
            more_flops = its["train_flops"] > 1.2 * own["train_flops"]
            if more_flops and 1.1 * its["train_seconds"] < own["train_seconds"]:
                return f"{text} Here {other} trains sooner than {key}, at more FLOPs."
    return text


def warnings(results: Results) -> list[str]:
    collapsed = [key for key, method in results.methods.items() if method.collapsed]
    notes = [*results.data.notes, *results.decision.notes]
    if collapsed:
        notes.append(
            f"The members of {listed(collapsed)} have collapsed to one: they agree even on "
            "unfamiliar rows, so they add cost and no epistemic uncertainty. Give them more room "
            "to differ, such as deeper heads or a higher rate."
        )
    return notes + _guessing(results) + _uncovered_classes(results)


def _guessing(results: Results) -> list[str]:
    poor = [key for key, method in results.methods.items() if not method.beats_guessing]
    if not poor:
        return []
    return [
        f"On validation rows, {listed(poor)} did not clearly beat a guess that ignores the inputs. "
        "Check the columns, add rows, or change training.epochs or training.lr."
    ]


def _uncovered_classes(results: Results) -> list[str]:
    key, wanted = results.decision.method, results.settings.coverage
    counts = results.data.test_rows_by_class
    if key is None or counts is None:
        return []
    short = [
        f"'{name}' ({after:.0%})"
        for name, (_, after) in sorted(
            results.methods[key].class_coverage.items(), key=lambda item: item[1][1]
        )
        if after < wanted - max(0.02, 3 * math.sqrt(wanted * (1 - wanted) / counts[name]))
    ]
    if not short:
        return []
    return [
        f"The sets of {key} promise {100 * wanted:g}% coverage over all rows, not within each "
        f"class. They fall short for {listed(short[:5])}."
    ]
