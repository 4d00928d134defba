"""The inputs of an export whose model takes tensors that are no table, such as tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np
import torch

from uqstudy.data.prepared import AnySchema
from uqstudy.data.rows import NO_CLASS, Rows
from uqstudy.errors import UserError, existing
from uqstudy.networks.containers import LABEL_KEYS, as_tensor, tensors_of
from uqstudy.networks.inputs import InputSpec, check_finite
from uqstudy.options import Options, TaskName, listed


class TensorSchema(Options):
    """The shapes and the task of a model that takes tensors.

    It answers the same questions as a table's `Schema`. It has no columns, so novelty is measured
    between the features that the model computes.
    """

    kind: Literal["tensors"] = "tensors"
    inputs: InputSpec
    task: TaskName
    classes: list[str] | None
    ordered: bool = False  # whether the classes are grades
    targets: list[str] = []  # if there are several

    def of_target(self, place: int) -> "TensorSchema":
        return self.model_copy(update={"targets": []})

    @property
    def target(self) -> str:
        return "y"

    @property
    def identifiers(self) -> list[str]:
        return []

    @property
    def roles(self) -> dict[str, str]:
        return {}

    @property
    def encoder(self) -> None:
        return None

    @property
    def target_range(self) -> None:
        return None

    @property
    def names(self) -> list[str]:
        """The names of the inputs, in a file, a data frame or a request."""
        parts = self.inputs.packing.parts if self.inputs.packing else []
        if len(parts) > 1:
            return [part.name or f"x{place}" for place, part in enumerate(parts)]
        return [parts[0].name or "x"] if parts else ["x"]

    def example(self) -> dict[str, Any]:
        row = self.inputs.blank_rows(1)
        packing = self.inputs.packing
        values = tensors_of(packing.unpack(row) if packing else row)
        return {name: tensor[0].tolist() for name, tensor in zip(self.names, values, strict=True)}

    def read(self, x: Any) -> Rows:
        """Takes what the model takes, or a data frame with one row's values in each cell."""
        import pandas as pd

        if isinstance(x, pd.DataFrame) and self._has_inputs(x):
            x = [self._named(row, one_row=True) for row in x.to_dict("records")]
        elif isinstance(x, Mapping) and self._has_inputs(x) and len(x) == len(self.names):
            x = self._named(x)
        check_finite(rows := self.inputs.as_rows(x), "x")
        return Rows.of(self.inputs.cast(rows).numpy())

    def read_file(self, path: Path, labelled: bool) -> Rows:
        expected_file = f"a file from numpy.savez, with the arrays {listed(self.names)}"
        existing(path)
        try:
            with np.load(path, allow_pickle=False) as file:
                arrays = dict(file)
        except (ValueError, TypeError, EOFError, BadZipFile, IsADirectoryError):
            raise UserError(
                f"This export takes tensors, so {path} should be {expected_file}."
            ) from None
        if not self._has_inputs(arrays):
            raise UserError(f"{path} should be {expected_file}. It has {listed([*arrays]):.200}.")
        rows = self.read(self._named(arrays))
        keys = [key for key in LABEL_KEYS if key in arrays and key not in self.names]
        if not (labelled and keys):
            return rows
        y = as_tensor(arrays[keys[0]])
        classes = len(self.classes or ())
        return Rows.of(
            rows.x, checked_targets(y, len(rows), self.task, classes, str(path), len(self.targets))
        )

    def _has_inputs(self, arrays: Any) -> bool:
        return all(name in arrays for name in self.names)

    def _named(self, arrays: Mapping[Any, Any], one_row: bool = False) -> dict[str, Any]:
        values = {name: as_tensor(arrays[name]) for name in self.names}
        return {name: tensor[None] for name, tensor in values.items()} if one_row else values


ExportSchema = AnySchema | TensorSchema


def checked_targets(
    labels: torch.Tensor, rows: int, task: TaskName, classes: int, source: str, targets: int = 0
) -> Any:
    """Returns `Rows.y`. NaN, and a class of -1, stand for a row without a label."""
    if targets:
        if labels.shape != (rows, targets):
            problem = f"should have the shape ({rows}, {targets}). It is {tuple(labels.shape)}."
            raise UserError(f"The labels of {source} {problem}")
        flat = checked_targets(labels, rows * targets, task, 2 * (task == "labels"), source)
        return np.where(labels.isnan().numpy(), np.nan, flat.reshape(rows, targets))
    y = labels.double().flatten().numpy()
    if len(y) != rows:
        raise UserError(f"{source} has {len(y):,} labels for {rows:,} rows.")
    present = y[~np.isnan(y) & ((y != NO_CLASS) | (not classes))]
    wrong = np.isinf(present)
    if task != "regression":
        wrong |= (present != present.round()) | (present < 0) | (present >= (classes or np.inf))
    if wrong.any():
        allowed = {"regression": "finite", "count": "whole numbers from 0"}.get(task)
        raise UserError(
            f"The labels of {source} should be {allowed or f'classes from 0 to {classes - 1}'}. "
            f"One is {present[wrong][0]:g}."
        )
    return np.nan_to_num(y, nan=NO_CLASS).astype(np.int64) if classes else y
