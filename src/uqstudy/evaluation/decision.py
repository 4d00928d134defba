"""Recommends what to ship. It sees validation losses and costs, and never a test row."""

from collections.abc import Mapping

from uqstudy.calibration.settings import Evaluation
from uqstudy.config.reserved import BLEND
from uqstudy.evaluation.results import Candidate, Decision


def decide(candidates: Mapping[str, Candidate], settings: Evaluation, loss_name: str) -> Decision:
    """Takes the cheapest candidate whose loss is within `tolerance` of the lowest.

    Cheapest means fewest FLOPs, because timings would change the choice from run to run.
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
        return Decision(method=None, reason=reason, runner_up=None, given_up=None)
    best, *_ = by_loss = sorted(fitting, key=lambda key: fitting[key].loss)
    lowest, tolerance = fitting[best].loss, f"{100 * settings.tolerance:g}%"
    close = [key for key in by_loss if fitting[key].loss <= lowest * (1 + settings.tolerance)]
    winner = min(close, key=lambda key: (fitting[key].predict_flops, key == BLEND))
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
        f"{key} ({own.latency_ms:.3g} ms, loss {_shown(own.loss)})"
        for key, own in candidates.items()
        if key not in fitting
    ]
    if too_slow:
        reason += f" Over the limit of {limit:g} ms: {', '.join(too_slow)}."
    runner_up = next((key for key in by_loss if key != winner), None)
    given_up = runner_up and _given_up(fitting[winner], fitting[runner_up], runner_up)
    return Decision(method=winner, reason=reason, runner_up=runner_up, given_up=given_up)


def _given_up(winner: Candidate, other: Candidate, name: str) -> str:
    gap = other.loss / max(winner.loss, 1e-300) - 1
    return (
        f"The runner-up, {name}, has a loss {abs(gap):.1%} {'higher' if gap > 0 else 'lower'}, for "
        f"{other.predict_flops / max(winner.predict_flops, 1):.3g}× the FLOPs at prediction."
    )


def _shown(loss: float) -> str:
    return f"{loss:,.0f}" if loss >= 1000 else f"{loss:.4g}"
