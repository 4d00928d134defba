"""Chooses the blend and what to ship. It sees validation losses and costs, and never a test row."""

from collections.abc import Mapping

import numpy as np

from uqstudy.calibration.settings import Evaluation
from uqstudy.evaluation.results import BlendPart, Candidate, Selection
from uqstudy.evaluation.standing import Standing
from uqstudy.options import BLEND
from uqstudy.tasks.metrics import multiple
from uqstudy.tasks.statistics import Values
from uqstudy.tasks.task import MixtureLoss, Task

ROUNDS = 20  # so no part of a blend has less than a twentieth of the weight
MAX_PARTS = 4
LEAST_GAIN = 0.0025  # the share of the loss that a part must take off, or less at a low tolerance


def blend_parts(standings: Mapping[str, Standing], task: Task, tolerance: float) -> list[BlendPart]:
    """The heaviest first. `tolerance` is the share of the loss that does not matter to the user."""
    loss_of = task.mixture_loss([standing.loss_terms for standing in standings.values()])
    best = min(standings.values(), key=lambda standing: standing.loss)
    # A useless weight gains half a nat on the rows that fit it. A class's loss is in nats.
    by_luck = 0.5 / (len(best.loss_terms["weight"]) * (best.loss if task.classes else 1))
    least_gain = max(by_luck, min(LEAST_GAIN, tolerance / MAX_PARTS))
    weights = blend_weights(loss_of, len(standings), least_gain)
    parts = [
        BlendPart(method=key, weight=float(weight), temperature=standing.factor)
        for (key, standing), weight in zip(standings.items(), weights, strict=True)
        if weight
    ]
    return sorted(parts, key=lambda part: -part.weight)


def blend_weights(loss_of: MixtureLoss, methods: int, least_gain: float = 0.0) -> Values:
    """Chooses the parts, and then drops each that lowers the loss by less than this share.

    Every part costs time in each prediction, and in a refit.
    """
    votes = np.eye(methods)
    weights = _greedy_weights(loss_of, votes)
    while len(parts := np.flatnonzero(weights)) > 1:
        without_one = (_greedy_weights(loss_of, votes[parts[parts != part]]) for part in parts)
        fewer = min(without_one, key=loss_of)
        if loss_of(fewer) > (1 + least_gain) * loss_of(weights):
            break
        weights = fewer
    return weights


def _greedy_weights(loss_of: MixtureLoss, allowed: Values) -> Values:
    """Selects methods greedily, with replacement (Caruana et al. 2004).

    Each round adds the one of the `allowed` votes (options, methods) that lowers the loss most. The
    best round's votes are the weights, so the blend is never worse here than its best part.
    """
    best = votes = np.zeros(allowed.shape[1])
    lowest = np.inf
    for _ in range(ROUNDS):
        options = votes + allowed
        options = options[np.count_nonzero(options, 1) <= MAX_PARTS]
        losses = [loss_of(option / option.sum()) for option in options]
        votes = options[np.argmin(losses)]
        if min(losses) < lowest - 1e-12:
            best, lowest = votes / votes.sum(), min(losses)
    return best


def select(candidates: Mapping[str, Candidate], settings: Evaluation, loss_name: str) -> Selection:
    """Takes the cheapest candidate whose loss is within `tolerance` of the lowest.

    The cost is counted, because timings would change the choice from run to run.
    `loss_name` is for the explanation, such as "out-of-fold loss".
    """
    limit = settings.max_latency_ms
    fitting = {k: c for k, c in candidates.items() if limit is None or c.latency_ms <= limit}
    if not fitting:
        quickest = min(candidates, key=lambda key: candidates[key].latency_ms)
        reason = (
            f"Nothing fits evaluation.max_latency_ms of {limit:g}: the quickest method, "
            f"{quickest}, takes {candidates[quickest].latency_ms:.3g} ms for a row. "
            "Raise the limit."
        )
        return Selection(method=None, reason=reason, runner_up=None, given_up=None)
    best, *_ = by_loss = sorted(fitting, key=lambda key: fitting[key].loss)
    lowest, tolerance = fitting[best].loss, f"{100 * settings.tolerance:g}%"
    close = [key for key in by_loss if fitting[key].loss <= lowest * (1 + settings.tolerance)]
    winner = min(close, key=lambda key: (fitting[key].predict_cost, key == BLEND))
    if len(fitting) == 1:
        reason = "It is the only candidate."
    elif winner == best:
        reason = (
            f"It has the lowest {loss_name} ({_shown(lowest)}), and nothing cheaper comes "
            f"within {tolerance} of it."
        )
    else:
        reason = (
            f"Its {loss_name} ({_shown(fitting[winner].loss)}) is within {tolerance} of the "
            f"lowest ({best}, {_shown(lowest)}), and it is the cheapest candidate that close."
        )
    too_slow = [
        f"{key} ({candidate.latency_ms:.3g} ms, loss {_shown(candidate.loss)})"
        for key, candidate in candidates.items()
        if key not in fitting
    ]
    if too_slow:
        reason += f" Over the limit of {limit:g} ms: {', '.join(too_slow)}."
    runner_up = next((key for key in by_loss if key != winner), None)
    given_up = runner_up and _given_up(fitting[winner], fitting[runner_up], runner_up)
    return Selection(method=winner, reason=reason, runner_up=runner_up, given_up=given_up)


def _given_up(winner: Candidate, other: Candidate, name: str) -> str:
    gap = other.loss / max(winner.loss, 1e-300) - 1
    return (
        f"The runner-up, {name}, has a loss {abs(gap):.1%} {'higher' if gap > 0 else 'lower'}, for "
        f"{multiple(other.predict_cost / max(winner.predict_cost, 1))} the cost of a prediction."
    )


def _shown(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 1000 else f"{loss:.3g}"
