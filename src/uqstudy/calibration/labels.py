"""Calibrates several labels: each one's probability, and the threshold of their set."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uqstudy.data.rows import Rows
from uqstudy.tasks.intervals import independent_units
from uqstudy.tasks.labels import LabelAnswers
from uqstudy.tasks.statistics import Values
from uqstudy.tasks.task import Answers, collected

PRIOR_SD = 0.15  # of a label's slope around 1, and of its shift around 0
NEWTON_STEPS = 8  # enough for two numbers that start close to their best


def fit_label_scaling(answers: Sequence[Answers[Any]]) -> list[list[float]] | None:
    """A logistic regression for each label on its own log-odds (Platt scaling), under a prior."""
    from scipy.special import expit, logit

    if not isinstance(answers[0], LabelAnswers):
        return None
    log_odds = logit(collected(answers, "probs")).T
    y = collected(answers, "y").T
    weights = np.concatenate([part.rows.weights for part in answers])
    inputs = np.stack([log_odds, np.ones_like(log_odds)], -1)
    weights = weights / weights.mean()
    scaling = start = np.tile([1.0, 0.0], (len(y), 1))
    for _ in range(NEWTON_STEPS):
        probs = expit(np.einsum("lrk,lk->lr", inputs, scaling))
        gradient = np.einsum("lrk,lr->lk", inputs, weights * (probs - y))
        curvature = inputs.transpose(0, 2, 1) @ (
            inputs * (weights * probs * (1 - probs))[..., None]
        )
        step = np.linalg.solve(
            curvature + np.eye(2) / PRIOR_SD**2,
            (gradient + (scaling - start) / PRIOR_SD**2)[..., None],
        )
        scaling = scaling - step[..., 0].clip(-0.25, 0.25)
    return list(scaling.T.tolist())


def label_threshold(probs: Values, rows: Rows, coverage: float) -> tuple[float | None, float]:
    """The highest probability from which labels miss at most `1 - coverage` of a row's true ones.

    That is conformal risk control (Angelopoulos et al.). Rows without a true label would dilute the
    risk, and are left out. Also returns how many independent rows there were. None: too few.
    """
    counts = rows.y.sum(1)
    if not counts.any():
        return None, 0.0
    has_label = counts > 0
    probs = probs[has_label]
    counts = counts[has_label]
    rows = rows.take(has_label)
    units = independent_units(rows.group, rows.weights)
    true = rows.y == 1
    share_per_label = rows.weights / rows.weights.sum() / counts
    shares = np.broadcast_to(share_per_label[:, None], true.shape)[true]
    order = probs[true].argsort()
    missed = shares[order].cumsum() - shares[order]  # by a threshold at each true label
    allowed = int(((units * missed + 1) / (units + 1) <= 1 - coverage + 1e-12).sum())
    return (float(probs[true][order[allowed - 1]]) if allowed else None), units
