"""Divides rows into parts, and plans which rows each model trains and validates on."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.rows import Rows, one_number
from uqstudy.errors import SettingError, UserError

Index = NDArray[np.intp]
MIN_TIMES = 5  # distinct ones: to test on, and for two origins of two or more
HORIZON = 0.25  # how far after an origin its rows reach, as a share of all times
RUNS = 100  # of neighbouring times, of which every seventh validates
VALIDATES_ONE_IN = 7  # runs. Seven leaves most rows, and the latest, for training
MAX_STRATIFIED_GROUPS = 3000  # more even out by themselves, and would be slow to place


Take = Callable[[Index, int], tuple[Index, Index]]  # (rows, count) -> (left over, taken)
ROWS_PER_STRATUM = 50  # at least, so that every part and fold gets some of each


def split_rows(rows: int, shares: dict[str, float], take: Take, by: str = "") -> dict[str, Index]:
    """Returns the positions of each part's rows. The rows that no share takes are for training."""
    rest = np.arange(rows)
    parts = {}
    for name, share in shares.items():
        parts[name] = rest[:0]
        if share:
            rest, parts[name] = take(rest, min(max(2, round(share * rows)), len(rest) - 1))
            if len(parts[name]) < 2 or len(rest) < 4:
                raise UserError(
                    f"data.split: too few rows are left for {name} or for training{by}. Add rows, "
                    "lower the shares, or split by a column with more values."
                )
    return {name: np.sort(part) for name, part in {"train": rest, **parts}.items()}


def stratified(labels: NDArray[Any], seed: int) -> Take:
    """Keeps the shares of classes, or of a real target's deciles, alike in every part."""
    from sklearn.model_selection import train_test_split

    labels = strata_of(labels)

    def take(rows: Index, count: int) -> tuple[Index, Index]:
        last_of_class = np.bincount(labels[rows])[labels[rows]] == 1
        pool = rows[~last_of_class]
        count = min(count, len(pool) - 1)
        possible = min(count, len(pool) - count) >= len(np.unique(labels[pool]))
        rest, taken = train_test_split(
            pool, test_size=count, stratify=labels[pool] if possible else None, random_state=seed
        )
        return np.concatenate([rest, rows[last_of_class]]), taken

    return take


def by_group(groups: Index, seed: int) -> Take:
    """Takes whole groups, in a random order."""
    return by_order(np.random.default_rng(seed).permutation(groups.max() + 1)[groups])


def by_order(keys: NDArray[Any]) -> Take:
    """Takes the rows with the highest keys. Rows with one key stay together."""

    def take(rows: Index, count: int) -> tuple[Index, Index]:
        values, sizes = np.unique(keys[rows], return_counts=True)
        from_top = sizes[::-1].cumsum()
        taken = keys[rows] >= values[::-1][np.abs(from_top - count).argmin()]
        return rows[~taken], rows[taken]

    return take


def strata_of(y: NDArray[Any]) -> NDArray[Any]:
    """The classes themselves, or up to ten quantile groups of a real target."""
    if y.dtype.kind != "f":
        return y
    y = one_number(y) if len(y) else y.reshape(0)
    count = int(np.clip(len(y) // ROWS_PER_STRATUM, 1, 10))
    return y.argsort(kind="stable").argsort() * count // len(y)


def only_for_training(rows: Rows) -> NDArray[np.bool_]:
    """The rows that lack some of several targets. They may train whatever their part or fold is.

    One stays out of training if its group has a whole row, with which it is held out.
    """
    incomplete = ~rows.labelled
    if rows.group is None or not incomplete.any():
        return incomplete
    return incomplete & ~np.isin(rows.group, rows.group[~incomplete])


def whole_where_held_out(parts: dict[str, Index], rows: Rows) -> dict[str, Index]:
    """Only rows with all their targets validate, calibrate and test."""
    whole = rows.labelled
    free = np.flatnonzero(only_for_training(rows))
    held_out = {name: part[whole[part]] for name, part in parts.items() if name != "train"}
    for name in held_out:
        if len(held_out[name]) < min(2, len(parts[name])):
            raise UserError(
                f"data.target: too few {name} rows have every target. Fill in more rows."
            )
    return {"train": np.union1d(parts["train"], free), **held_out}


def pooled(rows: dict[str, Index]) -> dict[str, Index]:
    """Joins the training rows and, after them, the validation rows as the part `pool`."""
    pool = np.append(rows["train"], rows["validation"])
    return {"pool": pool, "calibration": rows["calibration"], "test": rows["test"]}


class Fold(NamedTuple):
    """Positions among the rows that the plan divides."""

    train: Index
    validation: Index


@dataclass(frozen=True)
class SplitPlan:
    """Which rows each model trains and validates on.

    Repeat r follows fold `r % len(folds)`. A holdout is the case of one fold.
    """

    folds: Sequence[Fold]
    # With a time: folds that end at earlier times, and for each the rows that come after its end.
    origins: Sequence[Fold] = ()
    ahead: Sequence[Index] = ()

    @classmethod
    def of_numbers(cls, fold_of_row: Index, count: int) -> Self:
        """The plan of rows that are numbered by fold.

        Fold f validates on the rows numbered f, and trains on all others.
        """
        return cls(
            [Fold(*map(np.flatnonzero, (fold_of_row != f, fold_of_row == f))) for f in range(count)]
        )

    @classmethod
    def of(cls, rows: Rows, folds: int | None, seed: int, held_out: int = 0) -> Self:
        """Plans the folds of these rows. Without `folds`, the last `held_out` rows validate."""
        if folds and len(rows) >= folds:
            fold_of_row = assign_folds(rows, folds, seed)
            whole = rows.labelled
            plan = cls.of_numbers(np.where(only_for_training(rows), -1, fold_of_row), folds)
            return cls(
                [
                    Fold(train, held_out_rows[whole[held_out_rows]])
                    for train, held_out_rows in plan.folds
                ]
            )
        validates = np.arange(len(rows)) >= len(rows) - held_out
        return cls.of_numbers(np.where(validates, 0, -1), folds or 1)

    @classmethod
    def rolling(
        cls, time: NDArray[np.float64], y: NDArray[Any], count: int, column: str | None
    ) -> Self:
        """Plans rolling origins.

        The one fold runs through the last row, and up to `count` origins end in the later half.

        Each validates on a part of its own past. So the rows after an origin are as new to its
        model as future rows are to the model that ships.
        """
        times = np.unique(time)
        if len(times) < MIN_TIMES - 1:
            raise SettingError(
                "data.time",
                f"'{column}' has only {len(times)} values before the test rows, and forecasts need "
                f"{MIN_TIMES - 1}. Set this or data.split.folds to null.",
            )
        # While the target has not yet varied, as a count that is still 0, nothing can be learned.
        varied = time[y != y[time.argmin()]].min(initial=times[-1])
        start = min(max(0, int(np.searchsorted(times, varied)) - 1), len(times) - (MIN_TIMES - 1))
        usable_times = len(times) - start
        # Runs of neighbouring times, as these are too alike to validate each other.
        runs = np.searchsorted(times, time) // max(1, usable_times // RUNS)
        if usable_times < 2 * VALIDATES_ONE_IN:  # too few to spare any whole
            runs = -time.argsort(kind="stable").argsort()
        validates = (runs.max() - runs) % VALIDATES_ONE_IN == VALIDATES_ONE_IN // 2

        def until(last: float) -> Fold:
            past = (time <= last) & ((time >= times[start]) | (y.dtype.kind != "f"))
            return Fold(np.flatnonzero(past & ~validates), np.flatnonzero(past & validates))

        ends = sorted({start + usable_times * (count + n) // (2 * count) - 1 for n in range(count)})
        reach = [times[min(end + round(HORIZON * usable_times), len(times) - 1)] for end in ends]
        ahead = [
            np.flatnonzero((time > times[origin]) & (time <= horizon))
            for origin, horizon in zip(ends, reach, strict=True)
        ]
        return cls([until(times[-1])], [until(times[end]) for end in ends], ahead)

    @property
    def out_of_fold(self) -> bool:
        """Whether there are several folds or origins, which calibrate on each other's rows."""
        return len(self.folds) > 1 or bool(self.origins)

    @property
    def trained_on(self) -> Index | slice:
        """The rows that some model trains on: a slice where they lead, so that none is copied."""
        if self.out_of_fold:
            return slice(None)
        rows = self.folds[0].train
        return slice(len(rows)) if rows[-1] == len(rows) - 1 else rows

    def fold_of(self, repeat: int) -> Fold:
        return self.folds[repeat % len(self.folds)]

    @property
    def arrays(self) -> dict[str, Index]:
        folds = {
            f"{kind}.{number}.{part}": positions
            for kind in ("folds", "origins")
            for number, fold in enumerate(getattr(self, kind))
            for part, positions in fold._asdict().items()
        }
        return folds | {f"ahead.{number}": positions for number, positions in enumerate(self.ahead)}

    @classmethod
    def of_arrays(cls, arrays: dict[str, Index]) -> Self:
        def folds(name: str) -> list[Fold]:
            count = sum(key.startswith(name) for key in arrays) // 2
            return [Fold(*(arrays[f"{name}.{n}.{k}"] for k in Fold._fields)) for n in range(count)]

        origins = folds("origins")
        return cls(folds("folds"), origins, [arrays[f"ahead.{n}"] for n in range(len(origins))])

    def training_on_at_most(self, rows: int) -> Self:
        """Thins each fold's training rows evenly."""

        def thinned(train: Index) -> Index:
            return train[np.linspace(0, len(train) - 1, min(rows, len(train))).astype(np.intp)]

        return replace(
            self, folds=[Fold(thinned(train), validation) for train, validation in self.folds]
        )

    def followed_by(self, other: Self, rows: int) -> Self:
        """The plan of this plan's `rows` rows with the other's rows after them."""
        pairs = zip(self.folds, other.folds, strict=True)
        return type(self)(
            [
                Fold(
                    np.append(fold.train, rows + other_fold.train),
                    np.append(fold.validation, rows + other_fold.validation),
                )
                for fold, other_fold in pairs
            ]
        )


def assign_folds(rows: Rows, folds: int, seed: int) -> Index:
    """Returns each row's fold. Folds are stratified by the target, and keep groups whole."""
    strata = strata_of(rows.y)
    if rows.group is None:
        shuffled = np.random.default_rng(seed).permutation(len(rows))
        return shuffled[strata[shuffled].argsort(kind="stable")].argsort() % folds
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    groups, index = np.unique(rows.group, return_inverse=True)
    if len(groups) <= folds or np.bincount(strata).max() < folds:
        return index % folds
    kind = StratifiedGroupKFold if len(groups) <= MAX_STRATIFIED_GROUPS else GroupKFold
    splitter = kind(folds, shuffle=True, random_state=seed)
    fold_of_row = np.empty_like(index)
    with warnings.catch_warnings(action="ignore"):  # of a class with fewer rows than folds
        for fold, (_, validation) in enumerate(splitter.split(index, strata, index)):
            fold_of_row[validation] = fold
    return fold_of_row


def most_folds(y: NDArray[Any], classes: list[str] | None, groups: Index | None) -> tuple[int, str]:
    """Returns how many folds these rows allow, and a phrase that says what limits them."""
    limits = [(len(y) // 2, f"there are only {len(y)} rows to divide")]
    if groups is not None:
        count = len(np.unique(groups))
        limits.append((count, f"only {count} groups are left to divide"))
    if classes:
        codes, counts = np.unique(y, return_counts=True)
        rarest = classes[codes[counts.argmin()]]
        count = int(counts.min())
        limits.append((count, f"the class '{rarest}' has only {count} of the rows to divide"))
    return min(limits)


def check_folds(folds: int, rows: Rows, classes: list[str] | None) -> None:
    max_folds, reason = most_folds(rows.y, classes, rows.group)
    if folds > max_folds:
        remedy = f"Lower it to {max_folds}" if max_folds > 1 else "Set it to null"
        raise SettingError("data.split.folds", f"is {folds}, and {reason}. {remedy}, or add rows.")
