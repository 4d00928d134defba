"""Turns the caller's tensors, arrays or loaders into training rows and validation rows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqstudy.distributions.target import Target
from uqstudy.errors import UserError
from uqstudy.networks.inputs import as_tensor, check_finite
from uqstudy.training.batches import Batch
from uqstudy.training.loaders import LoaderRows

Array = Tensor | ArrayLike
Examples = tuple[Array, Array] | Iterable[Sequence[Tensor]]
VALIDATION_SHARE, MAX_LOADED_VALIDATION_ROWS = 0.1, 2000
MANY_CLASSES = 100


class SplitExamples(NamedTuple):
    train: Batch | LoaderRows
    y: Tensor  # of the training rows
    validation: Batch


def read_rows(
    data: Examples, validation: Examples | None, seed: int, read_once: bool
) -> SplitExamples:
    """Without `validation`, a random tenth of the rows is held out."""
    held_out = None if validation is None else _collect(validation, "validation")
    loader = None if read_once else LoaderRows.of(data)
    if loader is None or len(loader) < 3 or not loader.must_be_read_anew():
        x, y = _collect(data, "data")
        if held_out is None:
            held, kept = _split(len(y), seed, len(y))
            held_out, x, y = (x[held], y[held]), x[kept], y[kept]
        return SplitExamples((x, y), y, held_out)
    if held_out is None:
        held, kept = _split(len(loader), seed, MAX_LOADED_VALIDATION_ROWS)
        held_out, loader = _joined(loader.take(held).in_order(), "data", 1), loader.take(kept)
    y = torch.cat([y for _, y in loader.in_order()])
    check_finite(y, "data")
    return SplitExamples(loader, y, held_out)


def classes_of(rows: SplitExamples, guessed: bool) -> Target:
    """`guessed` says that only the targets' type suggests classes."""
    y = torch.cat([rows.y, rows.validation[1]])
    advice = "For a real target, pass floats or choose an output such as 'gaussian'."
    if (y != y.long()).any() or y.min() < 0 or y.min() == y.max():
        raise UserError(
            f"Classes must be numbered 0, 1, 2, ..., and at least two must occur. {advice}"
        )
    classes, present = int(y.max()) + 1, len(y.unique())
    if guessed and classes > MANY_CLASSES and (classes > 2 * present or 2 * present > len(y)):
        raise UserError(
            f"y holds integers, which would be {classes:,} classes for {len(y):,} rows. {advice} "
            "If they are classes, choose 'categorical'."
        )
    return Target(classes=classes)


def _collect(examples: Examples, name: str) -> Batch:
    """A loader is read in its data set's order, so that its shuffle cannot change the result."""
    if loader := LoaderRows.of(examples):
        return _joined(loader.in_order(), name)
    return _joined([examples] if isinstance(examples, tuple) else examples, name)


def _joined(batches: Any, name: str, least_rows: int = 3) -> Batch:
    """Joins batches into one pair of CPU tensors, and checks their shapes and values."""
    try:
        x, y = (torch.cat(list(map(as_tensor, parts))) for parts in zip(*batches, strict=True))
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{name} should be (x, y) in numbers, or a DataLoader of such.") from None
    if x.ndim < 2 or y.numel() != len(x) or len(x) < least_rows:
        raise UserError(
            f"{name} needs x as (rows, features...) and y as (rows,), with at least 3 rows. "
            f"They are {tuple(x.shape)} and {tuple(y.shape)}."
        )
    for values in (x, y):
        check_finite(values, name)
    return x, y.flatten()


def _split(rows: int, seed: int, most: int) -> Sequence[Tensor]:
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    return order.tensor_split([min(most, max(1, round(VALIDATION_SHARE * rows)))])
