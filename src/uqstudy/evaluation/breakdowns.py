"""The shipped model's test results within the values of a column, and over time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from uqstudy.calibration.context import group_keys
from uqstudy.data.prepared import Prepared
from uqstudy.data.source_columns import Ordered, SourceColumns
from uqstudy.evaluation.intervals import margin
from uqstudy.evaluation.metrics import Values
from uqstudy.evaluation.repeat import CALIBRATED, RepeatResult
from uqstudy.evaluation.results import Estimate, Slice, Timeline

MAX_VALUES = 20  # a column with more is cut into ranges, or its rarest values are pooled
RANGES, PERIODS, ROWS_PER_PERIOD = 5, 10, 30
Groups = dict[str, NDArray[np.bool_]]


def by_column(
    name: str, columns: SourceColumns, result: RepeatResult, data: Prepared
) -> list[Slice]:
    test = data.parts["test"]
    texts, ordered = columns.texts(name, "test", test), columns.ordered(name, "test", test)
    many = len(set(texts)) > MAX_VALUES
    groups = _ranges(ordered, RANGES) if ordered and many else _commonest(texts)
    return _slices(groups, result, data)


def over_time(name: str, columns: SourceColumns, result: RepeatResult, data: Prepared) -> Timeline:
    times = {
        key: columns.ordered(name, key, part) for key, part in data.parts.items() if len(part.y)
    }
    test, count = times["test"], int(np.clip(data.rows["test"] // ROWS_PER_PERIOD, 1, PERIODS))
    return Timeline(
        column=name,
        spans={key: own.span() for key, own in times.items() if own},
        periods=_slices(_ranges(test, count), result, data) if test else [],
    )


def share_estimate(count: int, rows: int) -> Estimate:
    """A share with its exact 95% interval (Clopper and Pearson 1934)."""
    return Estimate(
        value=count / rows,
        low=float(betaincinv(count, rows - count + 1, 0.025)) if count else 0.0,
        high=float(betaincinv(count + 1, rows - count, 0.975)) if count < rows else 1.0,
    )


def _share_of(hits: Values) -> Estimate:
    return share_estimate(int(hits.sum()), len(hits))


def _mean_estimate(errors: Values) -> Estimate:
    mean, half = float(errors.mean()), margin(errors)
    if half is None:
        return Estimate(value=mean, low=None, high=None)
    return Estimate(value=mean, low=max(0.0, mean - half), high=mean + half)


def _slices(groups: Groups, result: RepeatResult, data: Prepared) -> list[Slice]:
    covered, errors = (result.scores[name + CALIBRATED] for name in ("coverage", "_error"))
    return [
        Slice(
            label=label,
            rows=int(rows.sum()),
            coverage=_share_of(covered[rows]),
            error=(_share_of if data.schema.classes else _mean_estimate)(errors[rows]),
        )
        for label, rows in groups.items()
        if rows.any()
    ]


def _commonest(texts: NDArray[Any]) -> Groups:
    _, index = group_keys(texts)
    shown = np.argsort(-np.bincount(index), kind="stable")[:MAX_VALUES]
    groups = {texts[(index == key).argmax()] or "(empty)": index == key for key in shown}
    return groups | {"(all others)": ~np.isin(index, shown)}


def _ranges(column: Ordered, count: int) -> Groups:
    """Returns up to `count` ranges with about equally many rows."""
    empty = np.isnan(column.values)
    edges = np.nanquantile(column.values, np.linspace(0, 1, count + 1)[1:-1], method="lower")
    index = np.searchsorted(edges, column.values)
    ranges = ((index == place) & ~empty for place in range(count))
    return {column.span(rows): rows for rows in ranges if rows.any()} | {"(empty)": empty}
