"""Chooses what to ship. It sees held-out results and costs, and never a test row."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from uqstudy.calibration.settings import Evaluation
from uqstudy.evaluation.fitness import Fitness
from uqstudy.evaluation.results import Form, RatedForm, Selection
from uqstudy.options import BLEND
from uqstudy.tasks.intervals import standard_error
from uqstudy.tasks.metrics import Metric, multiple

# The lead, in standard errors, that is worth each tenfold cost. With 2, the exports for the
# benchmarks' tables lose over 1%.
ERRORS_FOR_TENFOLD = 1.0
F = TypeVar("F", bound=Form)


class Entry(NamedTuple):
    """A method in one of its forms."""

    key: str
    form: RatedForm

    def __str__(self) -> str:
        return self.key + (f" over {self.form.models} folds" if self.form.models > 1 else "")


def rated_forms_of(forms: Sequence[Form], fitness: Fitness, purpose: str) -> list[RatedForm]:
    """A method's forms, each with its value for the purpose.

    No held-out row is new to an average of fold models. So its familiar loss is one model's, less
    what averaging gains. Other purposes have no such estimate. They take all folds, except that
    novelty takes one: the disagreement between folds would be another score than the one judged.
    """
    by_block = fitness.by_block[purpose]
    folds = len(forms)
    gain = fitness.averaging_gain if purpose == "familiar" else 0.0
    counts = {"familiar": [*range(1, folds + 1)], "novelty": [1]}.get(purpose, [1, folds])
    rated_forms = []
    for form in forms:
        if form.models in counts:
            share_gained = (1 - 1 / form.models) / (1 - 1 / folds) if folds > 1 else 0
            value = float(by_block.mean()) - share_gained * gain
            rated_forms.append(RatedForm(**dict(form), value=value, by_block=by_block.tolist()))
    return rated_forms


def usable(forms: Sequence[F], limit: float | None) -> list[F]:
    """The averages of fold models within the latency limit or, failing those, a single model.

    An average has an epistemic value whatever the method, and has seen every row.
    """
    return [form for form in forms[1:] if form.latency_ms <= (limit or math.inf)] or [forms[0]]


@dataclass(frozen=True)
class Choice:
    """Takes the cheapest entry that is within the tolerance or the noise of every better one.

    The cost is counted, because timings would change the choice from run to run.
    """

    rated_forms: Mapping[str, Sequence[RatedForm]]  # each method's, the fewest folds first
    metric: Metric
    settings: Evaluation

    @cached_property
    def entries(self) -> list[Entry]:
        """The entries within the latency limit, the best first."""
        limit = self.settings.max_latency_ms
        sign = -1 if self.metric.better == "higher" else 1
        entries = [
            Entry(key, form)
            for key, forms in self.rated_forms.items()
            for form in forms
            if form in usable(forms, limit) and form.latency_ms <= (limit or math.inf)
        ]
        return sorted(entries, key=lambda entry: sign * entry.form.value)

    @cached_property
    def winner(self) -> Entry | None:
        for entry in sorted(
            self.entries, key=lambda entry: (entry.form.predict_cost, entry.key == BLEND)
        ):
            ahead = self.entries[: self.entries.index(entry)]
            if all(self._tolerated(entry, other) or _in_noise(entry, other) for other in ahead):
                return entry
        return None

    @property
    def shown(self) -> dict[str, RatedForm]:
        """The winner as it would ship, and each other method with as many folds as fit."""
        limit = self.settings.max_latency_ms
        fullest = {key: usable(forms, limit)[-1] for key, forms in self.rated_forms.items()}
        return fullest | dict([self.winner] if self.winner else [])

    def selection(self, rows: str) -> Selection:
        """The winner with its reason. `rows` names the rows for that, such as "out-of-fold"."""
        winner = self.winner
        purpose = self.settings.purpose
        if winner is None:
            reason = self._nothing_fits()
            return Selection(
                method=None, purpose=purpose, reason=reason, runner_up=None, given_up=None
            )
        runner_up = next((entry for entry in self.entries if entry.key != winner.key), None)
        return Selection(
            method=winner.key,
            models=winner.form.models,
            purpose=purpose,
            reason=" ".join([self._reason(winner, rows), *self._too_slow()]),
            runner_up=runner_up.key if runner_up else None,
            given_up=f"The runner-up, {runner_up}, {self._beside(runner_up, winner)}."
            if runner_up
            else None,
        )

    def _tolerated(self, entry: Entry, better: Entry) -> bool:
        gap = abs(entry.form.value - better.form.value)
        return gap <= self.settings.tolerance * abs(better.form.value)

    def _reason(self, winner: Entry, rows: str) -> str:
        best = self.entries[0]
        tolerance = f"{100 * self.settings.tolerance:g}%"
        if len(self.entries) == 1:
            return "It is the only candidate."
        if winner == best:
            near = f"within {tolerance} or the noise"
            return f"It does best on {rows} rows, and nothing cheaper comes {near}."
        within = tolerance if self._tolerated(winner, best) else "the noise"
        return f"It is the cheapest within {within} of the best on {rows} rows, which is {best}."

    def _beside(self, entry: Entry, winner: Entry) -> str:
        size = abs(winner.form.value or entry.form.value or 1)
        gap = (entry.form.value - winner.form.value) / size
        direction = "better" if (gap > 0) == (self.metric.better == "higher") else "worse"
        does = f"{abs(gap):.1%} {direction}" if abs(gap) >= 0.0005 else "as well"
        cost = multiple(entry.form.predict_cost / max(winner.form.predict_cost, 1))
        return f"does {does} for {cost} the cost of a prediction"

    def _too_slow(self) -> list[str]:
        fitting = {entry.key for entry in self.entries}
        slow = [
            f"{key} ({forms[0].latency_ms:.3g} ms)"
            for key, forms in self.rated_forms.items()
            if key not in fitting
        ]
        limit = self.settings.max_latency_ms
        return [f"Over the limit of {limit:g} ms: {', '.join(slow)}."] if slow else []

    def _nothing_fits(self) -> str:
        latencies = {key: forms[0].latency_ms for key, forms in self.rated_forms.items()}
        quickest = min(latencies, key=latencies.__getitem__)
        return (
            f"Nothing fits evaluation.max_latency_ms of {self.settings.max_latency_ms:g}: the "
            f"quickest method, {quickest}, takes {latencies[quickest]:.3g} ms for a row. Raise the "
            "limit."
        )


def _in_noise(entry: Entry, better: Entry) -> bool:
    """Whether a lead may be luck. The more the better one costs, the surer it must be."""
    error = standard_error(np.subtract(entry.form.by_block, better.form.by_block))
    tenfolds = math.log10(max(better.form.predict_cost, 1) / max(entry.form.predict_cost, 1))
    lead = abs(entry.form.value - better.form.value)
    return error is not None and lead <= ERRORS_FOR_TENFOLD * tenfolds * error.size
