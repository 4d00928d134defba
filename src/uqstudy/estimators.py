"""scikit-learn estimators, which do in memory what a study does for one method or the blend."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from uqstudy.config.options import parse
from uqstudy.data.settings import DataSettings
from uqstudy.data.tables.frames import from_frame
from uqstudy.data.tables.labelled import describe_columns
from uqstudy.data.tables.table import cell_text, text_cells
from uqstudy.errors import UserError
from uqstudy.scaffold.in_memory import fit_export
from uqstudy.scaffold.presets import split_for_table
from uqstudy.shipping.export import ROWS_PER_PASS

MIN_ROWS = 6
Block = Mapping[str, Any] | None


class _UQEstimator(BaseEstimator):  # type: ignore[misc]
    """The arguments are those of `params.yaml`. `docs/scikit-learn.md` lists them."""

    def __init__(
        self,
        method: str | Mapping[str, Any] = "blend",
        *,
        coverage: float = 0.9,
        folds: int | None = None,
        calibration: float | None = None,
        columns: Mapping[str, str] | None = None,
        network: Block = None,
        training: Block = None,
        evaluation: Block = None,
        random_state: Any = 0,
    ) -> None:
        self.method, self.coverage, self.folds, self.calibration = (
            method,
            coverage,
            folds,
            calibration,
        )
        self.columns, self.network, self.training = columns, network, training
        self.evaluation, self.random_state = evaluation, random_state

    def predict_details(self, X: Any) -> pd.DataFrame:
        """Returns all the export's columns, such as `unfamiliar` and `warnings`."""
        frame = self._frame(X)
        return self.export_.predict(frame)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes an export, which `uqstudy predict`, `monitor` and MLflow can use."""
        from uqstudy.shipping.flavor import save_mlflow_model

        check_is_fitted(self)
        save_mlflow_model(self.export_, Path(folder))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(
        self, X: Any, y: NDArray[Any], classes: list[str] | None, name: Any, **data: Any
    ) -> Self:
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, y)
        if len(y) < MIN_ROWS:
            raise UserError(f"Fitting takes at least {MIN_ROWS} rows, and n_samples = {len(y)}.")
        table, target = from_frame(frame, "X"), name if isinstance(name, str) and name else "y"
        while target in table:
            target += "_"
        table = replace(table, columns=table.columns | {target: y})
        # An array's columns have no names to show that one is an identifier.
        plain = not isinstance(X, pd.DataFrame)
        roles = {n: "number" for n, dtype in frame.dtypes.items() if plain and dtype.kind in "iuf"}
        split = {"folds": self.folds, "calibration": self.calibration}
        split = split_for_table(len(y)) | {
            key: own for key, own in split.items() if own is not None
        }
        data |= {"source": "table", "target": target, "columns": roles | dict(self.columns or {})}
        settings = parse(DataSettings, data | {"split": split | {"test": 1e-9}})
        blocks = {
            "network": dict(self.network or {}),
            "training": dict(self.training or {}),
            "evaluation": {"coverage": self.coverage, **(self.evaluation or {})},
        }
        method = {"kind": self.method} if isinstance(self.method, str) else dict(self.method)
        seed = int(check_random_state(self.random_state).randint(2**31))
        source = describe_columns(table, target, classes, settings)
        self.export_ = fit_export(source, method, blocks, settings.split, seed)
        return self

    def _frame(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """Checks the rows as scikit-learn does. Columns without names are x0, x1 and so on."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            frame = validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            rows = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
            array = validate_data(self, rows, reset=reset, dtype=None, ensure_all_finite=False)
            frame = pd.DataFrame(array).infer_objects()
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(frame.shape[1])])
        return frame.set_axis(names, axis=1)

    def _answer(self, X: Any, answer: Any) -> NDArray[Any]:
        """Calls `answer(calibrator, predictive)` on chunks of rows, and joins the results."""
        frame = self._frame(X)
        if not len(frame):
            raise UserError("X has no rows.")
        metadata = self.export_.metadata
        x, calibrator = metadata.inputs.read_frame(frame).x, metadata.calibrator
        chunks = (x[start : start + ROWS_PER_PASS] for start in range(0, len(x), ROWS_PER_PASS))
        predictives = (calibrator.calibrate(self.export_.model.predict(own)) for own in chunks)
        return np.concatenate([answer(calibrator, own).numpy() for own in predictives])


class UQClassifier(ClassifierMixin, _UQEstimator):  # type: ignore[misc]
    """A calibrated classifier with conformal prediction sets, for arrays or data frames."""

    def fit(self, X: Any, y: Any) -> Self:
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        names = text_cells([cell_text(label) for label in self.classes_.tolist()])
        if len(names) < 2:
            raise UserError("y has only one class, so there is nothing to learn.")
        if len(set(names.tolist())) < len(names):
            raise UserError("Two classes in y differ only by the spaces around them. Merge them.")
        return self._fit(X, names[codes], names.tolist(), getattr(y, "name", None))

    def predict(self, X: Any) -> NDArray[Any]:
        """Returns the likeliest class, or the decision if `evaluation` has costs or a recall."""
        codes = self._answer(X, lambda calibrator, predictive: calibrator.decision(predictive))
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        return self._answer(X, lambda _, predictive: predictive.probs)

    def predict_set(self, X: Any) -> NDArray[np.bool_]:
        """Returns whether each class of `classes_` is in each row's set: (rows, classes)."""
        return self._answer(X, lambda calibrator, predictive: calibrator.sets(predictive))


class UQRegressor(RegressorMixin, _UQEstimator):  # type: ignore[misc]
    """A regressor with conformal prediction intervals, for arrays or data frames."""

    def fit(self, X: Any, y: Any) -> Self:
        """As in `uqstudy init`, a target that is never negative gets no negative prediction."""
        values = validate_data(self, y=y, y_numeric=True).astype(np.float64)
        target_range = [0, None] if values.min(initial=0) >= 0 else None
        return self._fit(X, values, None, getattr(y, "name", None), target_range=target_range)

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._answer(X, lambda calibrator, predictive: calibrator.in_range(predictive.mean))

    def predict_interval(self, X: Any) -> NDArray[np.float64]:
        """Returns each row's lower and upper bound: (rows, 2)."""
        return self._answer(X, lambda calibrator, own: torch.stack(calibrator.interval(own), 1))
