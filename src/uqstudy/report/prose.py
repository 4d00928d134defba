"""Sentences written from the numbers."""

import math
from collections.abc import Sequence

from uqstudy.config.reserved import BASE
from uqstudy.evaluation.results import Results


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def rejection(results: Results) -> str | None:
    """What the shipped model's reject threshold promises, and how it did."""
    model, settings = results.shipped, results.settings
    if model is None or model.bounds.threshold is None or settings.max_error is None:
        return None
    shipped, threshold = model.repeats[0], model.bounds.threshold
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
    costs = {key: method.means for key, method in results.networks.items() if key != BASE}
    for key, own in sorted(costs.items(), key=lambda item: item[1]["train_flops"]):
        for other, its in costs.items():
            more_flops = its["train_flops"] > 1.2 * own["train_flops"]
            if more_flops and 1.1 * its["train_seconds"] < own["train_seconds"]:
                return f"{text} Here {other} trains sooner than {key}, at more FLOPs."
    return text


def warnings(results: Results) -> list[str]:
    collapsed = [key for key, method in results.methods.items() if method.collapsed]
    notes = [*results.data.notes, *(results.shipped.bounds.notes if results.shipped else [])]
    if collapsed:
        notes.append(
            f"The members of {listed(collapsed)} have collapsed to one: they agree even on "
            "unfamiliar rows, so they add cost and no epistemic uncertainty. Give them more room "
            "to differ, such as deeper heads or a higher rate."
        )
    return notes + _early_overfitting(results) + _guessing(results) + _uncovered_classes(results)


def _early_overfitting(results: Results) -> list[str]:
    early = {
        key: own.curves[0] for key, own in results.networks.items() if own.curves[0].overfits_early
    }
    if not early:
        return []
    first = next(iter(early.values()))
    return [
        f"The validation loss of {listed(list(early))} climbs early: it is lowest by epoch "
        f"{1 + first.validation.index(min(first.validation))} of {len(first.validation)}, so most "
        "of the training overfits. Lower training.epochs, or raise network.dropout."
    ]


def _guessing(results: Results) -> list[str]:
    shown = (key for key, own in results.methods.items() if own.network or key == results.exported)
    poor = [key for key in shown if not results.methods[key].beats_guessing]
    if not poor:
        return []
    return [
        f"On validation rows, {listed(poor)} did not clearly beat a guess that ignores the inputs. "
        "Check the columns, add rows, or change training.epochs or training.lr."
    ]


def _uncovered_classes(results: Results) -> list[str]:
    key, wanted = results.exported, results.settings.coverage
    counts = results.data.test_rows_by_class
    if results.shipped is None or counts is None:
        return []
    short = [
        f"'{name}' ({after:.0%})"
        for name, (_, after) in sorted(
            results.shipped.class_coverage.items(), key=lambda item: item[1][1]
        )
        if after < wanted - max(0.02, 3 * math.sqrt(wanted * (1 - wanted) / counts[name]))
    ]
    if not short:
        return []
    return [
        f"The sets of {key} promise {100 * wanted:g}% coverage over all rows, not within each "
        f"class. They fall short for {listed(short[:5])}."
    ]
