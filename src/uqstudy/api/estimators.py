"""scikit-learn estimators, which do in memory what a study does for one method or the blend."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from uqstudy.data.preparing import prepare, with_columns
from uqstudy.data.settings import DataSettings
from uqstudy.data.shifts import with_shifts
from uqstudy.data.tables.frames import from_frame
from uqstudy.data.tables.grades import in_order
from uqstudy.data.tables.labelled import KNOWN_OR_NEW, SPLITS_ROWS, LabelledTable, describe_columns
from uqstudy.data.tables.labelling import Labelling
from uqstudy.data.tables.several import label_several
from uqstudy.data.tables.table import Table, cell_text, text_cells
from uqstudy.errors import SettingError, UserError
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.lineup import Lineup
from uqstudy.evaluation.shipment import Shipment, ship
from uqstudy.evaluation.warnings import method_warnings, too_slow
from uqstudy.methods import METHODS
from uqstudy.models.references import REFERENCES
from uqstudy.models.shapes import shape_of
from uqstudy.options import AUTO, BASE, BLEND, Seed, TaskName, checked, parse, plain, suggest
from uqstudy.shipping.export import Export
from uqstudy.study.drafting.tables import table_recipe
from uqstudy.study.memory import memory_to_spare
from uqstudy.study.planning import check_study
from uqstudy.study.settings import Settings
from uqstudy.study.structure import with_counts, with_structure
from uqstudy.study.training import train_all

MIN_ROWS = 6  # fewer cannot be split into training and held-out rows
STRUCTURE = ("group", "new_groups", "time", "series", "season")
SAMPLE_WEIGHT = "sample_weight"  # the column that those of `fit` become
KINDS = [BLEND, *METHODS, *(kind for kind in REFERENCES if kind != "estimator")]
BLOCKS = ("method", "columns", "network", "training", "tune", "evaluation")
ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(BLOCKS, dict[Any, Any] | None),
    **dict.fromkeys(["group", "time", "weight", "exposure"], str | None),
    "method": str | dict[str, Any],
    "series": str | list[str] | None,
}
Changes = Mapping[str, Any] | None


class _UQEstimator(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share: their arguments, and a study that runs in memory.

    The arguments are those of `params.yaml`. `docs/scikit-learn.md` lists them.
    """

    def __init__(
        self,
        method: str | Mapping[str, Any] = "blend",
        *,
        coverage: float = 0.9,
        folds: int | None = None,
        calibration: float | None = None,
        columns: Mapping[str, str] | None = None,
        group: str | None = AUTO,
        new_groups: str = AUTO,
        time: str | None = AUTO,
        series: str | list[str] | None = AUTO,
        season: int | str = AUTO,
        weight: str | None = None,
        exposure: str | None = None,
        task: str = AUTO,
        order: list[Any] | None = None,
        target_range: list[float | None] | str | None = AUTO,
        network: Changes = None,
        training: Changes = None,
        tune: Changes = None,
        evaluation: Changes = None,
        random_state: Any = 0,
    ) -> None:
        self.method = method
        self.coverage = coverage
        self.folds = folds
        self.calibration = calibration
        self.columns = columns
        self.network = network
        self.training = training
        self.group = group
        self.time = time
        self.target_range = target_range
        self.new_groups = new_groups
        self.series = series
        self.season = season
        self.weight = weight
        self.exposure = exposure
        self.task = task
        self.order = order
        self.tune = tune
        self.evaluation = evaluation
        self.random_state = random_state

    def predict_details(self, X: Any) -> pd.DataFrame:
        """Returns all the export's columns, such as `unfamiliar` and `warnings`."""
        frame = self._frame(X)
        return self.export_.predict(frame)

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes an export, which `uqstudy predict`, `monitor` and MLflow can use."""
        check_is_fitted(self)
        self.export_.save(folder)

    def set_params(self, **params: Any) -> Self:
        """Sets arguments. A block's key, as in `training__lr`, replaces the block by a copy."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for name, value in params.items():
            block, *keys = name.split("__")
            if keys and block not in BLOCKS:
                raise SettingError(name, f"'{block}' has no keys. {suggest(block, BLOCKS)}")
            if keys:
                setattr(self, block, _with_key(getattr(self, block), keys, value))
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep=False)
        blocks = (name for name in BLOCKS if deep and isinstance(params[name], Mapping))
        return params | {f"{n}__{key}": value for n in blocks for key, value in params[n].items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(
        self, X: Any, y: NDArray[Any], classes: list[str] | None, name: Any, sample_weight: Any
    ) -> Self:
        self._check_arguments()
        frame = self._frame(X, reset=True)
        check_consistent_length(frame, y)
        if len(y) < MIN_ROWS:
            raise UserError(f"Fitting takes at least {MIN_ROWS} rows, and n_samples = {len(y)}.")
        table = from_frame(frame, "X")
        targets = _target_names(y, name, table)
        columns = table.columns | dict(zip(targets, np.atleast_2d(y.T), strict=True))
        if sample_weight is not None:
            if self.weight or SAMPLE_WEIGHT in table:
                problem = "X has the weights already. Pass only one of the two."
                raise SettingError(SAMPLE_WEIGHT, problem)
            columns[SAMPLE_WEIGHT] = _checked_weights(sample_weight, len(y))
        table = replace(table, columns=columns)
        # An array's columns have no names to show that one is an identifier.
        is_array = not isinstance(X, pd.DataFrame)
        roles = {
            n: "number" for n, dtype in frame.dtypes.items() if is_array and dtype.kind in "iuf"
        }
        structure = {key: plain(getattr(self, key)) for key in STRUCTURE}
        requested = parse(
            DataSettings,
            {
                "source": "table",
                "path": "X",
                "target": targets,
                "order": list(map(cell_text, plain([] if self.order is None else self.order))),
                "task": self._task(classes, several=y.ndim == 2),
                "columns": roles | plain(self.columns or {}),
                "weight": self.weight if sample_weight is None else SAMPLE_WEIGHT,
                "exposure": self.exposure,
                **{key: value for key, value in structure.items() if value != AUTO},
            },
        )
        if y.ndim == 2:
            task = requested.known_task() or "regression"
            source = label_several(table, requested.model_copy(update={"task": task}))
        else:
            source = _labelled(table, targets[0], classes, requested)

        turned_off = [key for key, value in structure.items() if value is None]
        source, requested, reasons, _ = with_structure(
            source, requested, turned_off, leave_out_far=True
        )
        source, _ = with_counts(source, requested)
        settings, notes = self._settings(source, requested)
        if source.task == "count" and not requested.known_task():
            notes.append("y is taken for a count. To undo that, pass task='regression'.")
        notes += [f"{reason} To undo that, pass {key}=None." for key, reason in reasons.items()]
        self.export_, study_notes = _study_in_memory(settings, source)
        for note in dict.fromkeys([*_unused_columns(source), *notes, *study_notes]):
            warnings.warn(note, stacklevel=3)
        return self

    def _check_arguments(self) -> None:
        """Checks the arguments that `Settings` does not check under their own names."""
        for name, shape in ARGUMENTS.items():
            checked(shape, getattr(self, name), name)
        if not isinstance(self.random_state, np.random.RandomState):
            checked(Seed | None, self.random_state, "random_state")

    def _task(self, classes: list[str] | None, several: bool) -> str:
        """The value for `data.task`. A `network.output` settles whether y is a count."""
        if self.task not in (AUTO, *(["classification"] if classes else ["regression", "count"])):
            raise SettingError("task", f"{self.task!r} does not suit a {type(self).__name__}.")
        if classes and several:
            return "labels"
        method = {} if isinstance(self.method, str) else self.method
        output = method.get("output", (self.network or {}).get("output", AUTO))
        if classes or self.task != AUTO or output == AUTO:
            return "classification" if classes else self.task
        return "count" if output == "count" else "regression"

    def _settings(
        self, source: LabelledTable, requested: DataSettings
    ) -> tuple[Settings, list[str]]:
        """Returns what `init` would write, with the arguments in place, and its warnings."""
        method = {"kind": self.method} if isinstance(self.method, str) else dict(self.method)
        if (kind := method.get("kind")) not in KINDS:
            raise SettingError("method", f"unknown method {kind!r}. {suggest(kind, KINDS)}")
        for key in method:
            if kind == BLEND and key != "kind":
                problem = f"the blend takes no settings, and has {key}: {method[key]!r}."
                raise SettingError("method", f"{problem} Put an output under `network`.")
        seed = self.random_state
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))
        split = {"folds": self.folds, "calibration": self.calibration, "test": 0.0}
        split = {key: plain(value) for key, value in split.items() if value is not None}
        data_keys, raw, notes, *_ = table_recipe(source, requested, split, seed)
        network = self.network or {}
        if network.get("weights"):
            problem = "fit cannot tell which rows they were trained on. Use uqstudy.wrap."
            raise SettingError("network.weights", problem)
        if network.get("kind") == "custom":
            raw["network"] = {
                key: raw["network"][key] for key in raw["network"].keys() & {"output"}
            }
        for name in ("network", "training", "tune"):
            raw[name] |= getattr(self, name) or {}
        if kind != BLEND:
            raw["methods"] = {} if kind == BASE else {kind: raw["methods"].get(kind, {}) | method}
        raw |= {
            "seed": seed,
            "repeats": 1 if requested.time else data_keys["split"].folds or 1,
            "data": requested.model_dump()
            | data_keys
            | ({} if self.target_range == AUTO else {"target_range": self.target_range}),
            "blend": {"enabled": kind == BLEND},
            "evaluation": {
                "coverage": self.coverage,
                **raw.get("evaluation", {}),
                **(self.evaluation or {}),
            },
            "export": {"method": kind},
        }
        return parse(Settings, plain(raw)), notes

    def _frame(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """`X` as a data frame.

        A data frame's columns go by name. Those of an array are x0, x1 and so on.
        """
        if not reset:
            check_is_fitted(self)
        if isinstance(X, pd.DataFrame):
            if reset:
                validate_data(self, X, skip_check_array=True)
                self._names = list(map(str, X.columns))
                self._by_name = True
            if self._by_name:
                return X
            X = X.sort_index(axis=1) if X.columns.dtype.kind == "i" else X
            frame = validate_data(self, X, reset=False, skip_check_array=True)
        else:
            rows = np.array(X, dtype=object) if isinstance(X, list | tuple) else X
            array = validate_data(self, rows, reset=reset, dtype=None, ensure_all_finite=False)
            frame = pd.DataFrame(array).infer_objects()
            if reset:
                self._names = [f"x{place}" for place in frame.columns]
                self._by_name = False
        return frame.set_axis(self._names, axis=1)

    def _answer(self, X: Any, read_off: Callable[[Any], torch.Tensor]) -> NDArray[Any]:
        """Joins what `read_off` takes from the `Answers` for each chunk of rows."""
        if not len(frame := self._frame(X)):
            raise UserError("X has no rows.")
        _, rows = self.export_.reader().read_in_memory(frame)
        return np.concatenate(list(map(read_off, self.export_.answers(rows))))


class UQClassifier(ClassifierMixin, _UQEstimator):  # type: ignore[misc]
    """A calibrated classifier with conformal prediction sets, for arrays or data frames."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the method. A `y` of several columns holds labels, each of which is 0 or 1."""
        self._of_labels = (indicators := _target_columns(y)) is not None
        if indicators is not None:
            self.classes_ = np.arange(indicators.shape[1])
            return self._fit(X, indicators, ["0", "1"], getattr(y, "columns", None), sample_weight)
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        names = text_cells([cell_text(label) for label in self.classes_.tolist()])
        if len(names) < 2:
            raise UserError("y has only one class, so there is nothing to learn.")
        if len(set(names.tolist())) < len(names):
            raise UserError("Two classes in y differ only by the spaces around them. Merge them.")
        classes = names.tolist()
        if self.order is not None:
            ordered = in_order(classes, list(map(cell_text, plain(self.order))), "y")
            self.classes_ = self.classes_[list(map(classes.index, ordered))]
            classes = ordered
        return self._fit(X, names[codes], classes, getattr(y, "name", None), sample_weight)

    def predict(self, X: Any) -> NDArray[Any]:
        """Returns the likeliest class, or the decision if `evaluation` has costs or a recall."""
        codes = self._answer(X, lambda answers: answers.decision)
        return codes.astype(np.int64) if self._of_labels else self.classes_[codes]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        return self._answer(X, lambda answers: answers.predictive.probs)

    def predict_set(self, X: Any) -> NDArray[np.bool_]:
        """Returns whether each class of `classes_` is in each row's set: (rows, classes)."""
        return self._answer(X, lambda answers: answers.sets)


class UQRegressor(RegressorMixin, _UQEstimator):  # type: ignore[misc]
    """A regressor with conformal prediction intervals, for arrays or data frames."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if (columns := _target_columns(y)) is not None:
            return self._fit(X, columns, None, getattr(y, "columns", None), sample_weight)
        values = validate_data(self, y=y, y_numeric=True).astype(np.float64)
        return self._fit(X, values, None, getattr(y, "name", None), sample_weight)

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._answer(X, lambda answers: answers.mean)

    def predict_interval(self, X: Any, joint: bool = False) -> NDArray[np.float64]:
        """Returns the lower and upper bounds: (rows, 2), or (rows, targets, 2).

        With `joint`, those of several targets hold together for the promised share of rows.
        """
        check_is_fitted(self)
        ends = "box" if joint and self.export_.task.targets else "interval"
        return self._answer(X, lambda answers: torch.stack(getattr(answers, ends), -1))


def _target_names(y: NDArray[Any], y_names: Any, table: Table) -> list[str]:
    """The targets' names, of which none is an input's.

    `y_names` is a series' name or a data frame's columns.
    """
    if y.ndim == 1:
        names = [y_names if isinstance(y_names, str) and y_names else "y"]
    else:
        columns = range(y.shape[1]) if y_names is None else y_names
        names = [name if isinstance(name, str) else f"y{name}" for name in columns]
    while any(name in table for name in names):
        names = [f"{name}_" for name in names]
    return names


def _checked_weights(sample_weight: Any, rows: int) -> NDArray[np.float64]:
    weights: NDArray[np.float64] = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name=SAMPLE_WEIGHT
    )
    if weights.shape != (rows,):
        problem = f"should have one value for each row. It is {weights.shape}."
        raise SettingError(SAMPLE_WEIGHT, problem)
    return weights


def _labelled(
    table: Table, target: str, classes: list[str] | None, requested: DataSettings
) -> LabelledTable:
    task: TaskName = "classification" if classes else "regression"
    labelling = Labelling(
        target, task, classes, weight=requested.weight, exposure=requested.exposure
    )
    table = labelling.cleaned(table, None)
    if classes and len(set(table[target].tolist())) == 1:
        raise UserError("Only one class has rows with a weight, so there is nothing to learn.")
    if len(table) < MIN_ROWS:
        raise UserError(f"Fitting takes at least {MIN_ROWS} rows whose weight is not zero.")
    return describe_columns(table, target, classes, requested)


def _target_columns(y: Any) -> NDArray[np.float64] | None:
    """`y` as numbers if it has several columns, among which NaN is a gap."""
    if y is None or len(shape := np.asarray(y).shape) != 2 or shape[1] < 2:
        return None
    return check_array(y, dtype=np.float64, ensure_all_finite="allow-nan", input_name="y")


def _with_key(block: Any, keys: list[str], value: Any) -> Any:
    """Returns a copy of the block with that value. A bare name stands for `{"kind": name}`."""
    if not keys:
        return value
    copy = {"kind": block} if isinstance(block, str) else dict(block or {})
    return copy | {keys[0]: _with_key(copy.get(keys[0]), keys[1:], value)}


def _study_in_memory(settings: Settings, source: LabelledTable) -> tuple[Export, list[str]]:
    """Does what the stages do, for the method that `export.method` names. Returns warnings too."""
    evaluation = settings.evaluation
    configs = settings.run_configs()
    exported_method = settings.export.method
    if evaluation.purpose not in ("familiar", "shift"):  # for which the blend has other weights
        problem = "chooses among methods, and an estimator fits the one that you name. Run a study."
        raise SettingError("evaluation.purpose", f"'{evaluation.purpose}' {problem}")
    evaluation.check_classes(source.classes, source.task)
    evaluation.check_columns(source.table, source.target)
    data = prepare(settings.data, settings.seed, source)
    data = with_columns(data, evaluation.named_columns, settings.data, source)
    data = with_shifts(data, evaluation.shifts, settings.data, source)
    notes = check_study(settings, *shape_of(data))
    memory = memory_to_spare(configs, data, settings.compute)
    needed_configs = (
        configs if exported_method == BLEND else {exported_method: configs[exported_method]}
    )
    trained = train_all(needed_configs, settings.recipe_config(), data, memory)
    lineup = Lineup.of(trained, data, evaluation, seed=settings.seed)
    results = compare(
        lineup, blend=exported_method == BLEND, export=exported_method, only_the_export=True
    )
    export = ship(Shipment.of(results), lineup)
    return export, [*notes, *export.warnings, *too_slow(results), *method_warnings(results)]


def _unused_columns(source: LabelledTable) -> list[str]:
    """What `init`'s table of roles would show of the columns that it leaves out."""
    return [
        f"The column '{name}' is no input ({inferred_role.role}: {inferred_role.reason}). To use "
        f"it, give it a role, as in columns={ {name: 'number'} }."
        for name, inferred_role in source.inferred_roles.items()
        if inferred_role.role in ("identifier", "ignored")
        and inferred_role.reason
        not in ("", "constant", SPLITS_ROWS, KNOWN_OR_NEW, "is the weight", "is the exposure")
    ]
