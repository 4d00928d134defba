"""Sentences written from the numbers."""

from uqstudy.config.reserved import BASE
from uqstudy.evaluation.results import Results
from uqstudy.report.formatting import count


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


def decisions(results: Results) -> list[str]:
    """Says what the shipped model's `decision` column is, and how it did on the test rows."""
    own, shipped, settings = results.decisions, results.shipped, results.settings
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
    if shipped.bounds.recall:
        (recall,) = settings.min_recall.values()
        sentences.append(
            f"With 95% confidence, the decision finds at least {100 * recall:g}% of the rows of "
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
