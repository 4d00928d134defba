"""95% intervals and paired differences."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from uqstudy.config.reserved import BASE
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.results import Difference, Ranking


def margin(values: Sequence[float] | Values) -> float | None:
    """The half-width of Student's 95% interval of the mean. One value has none."""
    count = len(values)
    if count < 2:
        return None
    return float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))


def difference(scores: Values, reference: Values) -> Difference:
    """Compares two methods' scores, each (repeats, rows), on the same rows."""
    gaps = scores - reference
    return Difference(
        mean=float(gaps.mean()),
        over_reruns=margin(gaps.mean(1)),
        over_rows=margin(gaps.mean(0)) or 0.0,
    )


def rank(scores: Mapping[str, Values], ranked: list[str], higher_is_better: bool) -> Ranking:
    """Finds the best of the `ranked` methods, and compares all methods with it and the base."""
    best = (max if higher_is_better else min)(ranked, key=lambda key: scores[key].mean())
    return Ranking(
        ranked=ranked,
        best=best,
        from_base={key: difference(own, scores[BASE]) for key, own in scores.items()},
        from_best={key: difference(own, scores[best]) for key, own in scores.items()},
    )
