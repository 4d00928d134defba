"""Recommends a method. It sees validation rows and costs, and never a test row."""

from collections.abc import Mapping
from dataclasses import dataclass

from uqstudy.calibration.params import CalibrationParams
from uqstudy.evaluation.intervals import difference
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.results import Decision


@dataclass(frozen=True)
class Candidate:
    key: str
    nll: Values  # calibrated, on validation rows: (repeats, rows)
    costs: Mapping[str, float]
    bounds: CalibrationParams

    @property
    def score(self) -> float:
        return float(self.nll.mean())

    @property
    def latency(self) -> float:
        return self.costs["latency_ms"]

    @property
    def price(self) -> tuple[float, float, float]:
        """Orders candidates by counted costs. Timings would vary from run to run."""
        return self.costs["predict_flops"], self.costs["train_flops"], self.score


def decide(candidates: list[Candidate], max_latency_ms: float | None) -> Decision:
    fitting = [c for c in candidates if max_latency_ms is None or c.latency <= max_latency_ms]
    if not fitting:
        quickest = min(candidates, key=lambda c: c.latency)
        reason = (
            f"Nothing fits evaluation.max_latency_ms of {max_latency_ms:g}: the quickest method, "
            f"{quickest.key}, takes {quickest.latency:.3g} ms for a row. Raise the limit."
        )
        return Decision(
            method=None, reason=reason, runner_up=None, given_up=None, threshold=None, notes=[]
        )
    best, *_ = by_score = sorted(fitting, key=lambda c: (c.score, c.price))
    tied = [c for c in by_score if not difference(c.nll, best.nll).clear]
    winner = min(tied, key=lambda c: c.price)
    runner_up = next((c for c in by_score if c is not winner), None)
    reason = _reason(winner, best, len(tied), len(fitting))
    too_slow = [c for c in candidates if c.latency > (max_latency_ms or c.latency)]
    if too_slow:
        listing = ", ".join(f"{c.key} ({c.latency:.3g} ms, NLL {c.score:.3f})" for c in too_slow)
        reason += f" Over the limit of {max_latency_ms:g} ms: {listing}."
    return Decision(
        method=winner.key,
        reason=reason,
        runner_up=runner_up.key if runner_up else None,
        given_up=_given_up(winner, runner_up) if runner_up else None,
        threshold=winner.bounds.threshold,
        notes=winner.bounds.notes,
    )


def _reason(winner: Candidate, best: Candidate, tied: int, fitting: int) -> str:
    if fitting == 1:
        return "It is the only candidate."
    lowest = f"the lowest calibrated NLL on the validation rows ({best.score:.3f})"
    if tied == 1:
        return f"It has {lowest}, clearly below every other candidate's."
    if winner is best:
        return f"It has {lowest}, and no method tied with it is cheaper."
    repeats, rows = winner.nll.shape
    evidence = f"{rows:,} rows" + (f" and {repeats} repeats" if repeats > 1 else "")
    return (
        f"{best.key} has {lowest}, but {evidence} cannot tell it from {winner.key} "
        f"({winner.score:.3f}), the cheapest of {tied} tied methods."
    )


def _given_up(winner: Candidate, other: Candidate) -> str:
    gap = other.score - winner.score
    predict, train = (other.costs[n] / winner.costs[n] for n in ("predict_flops", "train_flops"))
    return (
        f"The runner-up, {other.key}, has a validation NLL {abs(gap):.3f} "
        f"{'higher' if gap > 0 else 'lower'}, for {predict:.3g}× the FLOPs at prediction and "
        f"{train:.3g}× in training."
    )
