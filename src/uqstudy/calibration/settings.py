"""What the user asks of calibration: the section `evaluation` of `params.yaml`."""

import re
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from uqstudy.data.tables.labels import Labels
from uqstudy.data.tables.table import Table
from uqstudy.errors import SettingError
from uqstudy.options import KEY_PATTERN, Options, TaskName, key_error, listed, parse, suggest
from uqstudy.runtime.user_code import FUNCTION_NAME
from uqstudy.tasks.metrics import PURPOSES, SHIFTS, Metric, metric_named

BY_CLASS = "class"
MAX_QUESTIONS = 1000

Name = Annotated[str, BeforeValidator(str)]  # YAML reads the classes 1 and true as other types


class UnitCosts(Options):
    """What each unit costs by which the decision for a real target is too low, or too high."""

    under: float = Field(gt=0)
    over: float = Field(gt=0)


def _as_list(values: Any) -> Any:
    """Takes one number or several, from Python or NumPy."""
    return np.ravel(np.asarray(values, dtype=object)).tolist() if values is not None else []


Cost = Annotated[float, Field(ge=0)]
Costs = Annotated[  # of one true class's decisions, or of a unit
    Annotated[dict[Name, Cost], Tag("of a class")] | Annotated[Cost, Tag("of a unit")],
    Discriminator(lambda entry: "of a class" if isinstance(entry, dict) else "of a unit"),
]
Level = Annotated[float, Field(gt=0, lt=1)]


class Questions(Options):
    """What an export answers for a real target beside its usual columns."""

    quantiles: Annotated[list[Level], BeforeValidator(_as_list)] = Field(
        [], max_length=MAX_QUESTIONS, description="levels, for columns such as q_0.99"
    )
    exceeds: Annotated[list[float], BeforeValidator(_as_list)] = Field(
        [], max_length=MAX_QUESTIONS, description="values, for columns such as p_above_10"
    )

    def check_real(self, classes: object, section: str = "") -> None:
        if not classes:
            return
        for key in Questions.model_fields:
            if values := getattr(self, key):
                problem = f"{values[0]:g} needs a real target, and this one has classes."
                remedy = "Their probabilities are the columns p_."
                raise SettingError(section + key, f"{problem} {remedy}")


class OwnMetric(Options):
    """A metric that the user's function computes."""

    function: str = Field(pattern=FUNCTION_NAME, description="file.py:function")
    better: Literal["higher", "lower"]


# These keys of `Evaluation` change no method's results.
FOR_THE_EXPORT = {
    *("purpose", "tolerance", "margin", "max_latency_ms"),
    *("report_by", "quantiles", "exceeds"),
}


class Evaluation(Questions):
    """The section `evaluation`: what to guarantee, and by what to compare the methods."""

    purpose: str = Field(
        "familiar", description="decides what ships: familiar, shift, novelty or rejection"
    )
    shifts: dict[str, str] = Field(
        {}, max_length=10, description="{name: labelled.csv or mine.py:function}"
    )
    coverage: float = Field(0.9, gt=0, lt=1, description="of intervals and prediction sets")
    coverage_by: Name | None = Field(None, description="class or a column: a guarantee within each")
    report_by: list[Name] = Field(
        [], max_length=20, description="columns to break the results down by"
    )
    costs: dict[Name, Costs] = Field(
        {}, description="{true class: {decision: cost}}, or {under: cost, over: cost}"
    )
    min_recall: dict[Name, Annotated[float, Field(gt=0, lt=1)]] = Field(
        {}, description="{class: the share of its rows to find}"
    )
    metrics: dict[str, OwnMetric] = Field(
        {}, max_length=10, description="{name: {function: mine.py:score, better: higher}}"
    )
    max_error: float | None = Field(
        None, gt=0, description="allowed among accepted rows; sets the reject threshold"
    )
    max_latency_ms: float | None = Field(
        None, gt=0, description="for one row; limits the recommendation"
    )
    tolerance: float = Field(
        0.01, ge=0, le=10, description="the cheapest within this share of the best loss ships"
    )
    margin: float = Field(
        0.05, ge=0, lt=1, description="methods that differ by a smaller share are equivalent"
    )

    @model_validator(mode="after")
    def _recall_one_class(self) -> Self:
        if len(self.min_recall) > 1:
            problem = "can name only one class, because a row gets one decision. To keep several"
            raise key_error("min_recall", f"{problem} in the sets, use coverage_by: class.")
        return self

    @model_validator(mode="after")
    def _metrics_have_free_names(self) -> Self:
        for name in self.metrics:
            taken = name in (*PURPOSES, "method", "repeat", "value")
            taken |= metric_named(name) != Metric(name, name, None)
            if taken or not re.fullmatch(KEY_PATTERN, name):
                problem = "needs a name that no other metric has: a letter, then letters or digits."
                raise key_error(f"metrics.{name}", problem)
        return self

    @model_validator(mode="after")
    def _know_the_purpose(self) -> Self:
        if self.purpose not in (known := [*PURPOSES, *self.metrics]):
            problem = f"unknown purpose '{self.purpose}'. {suggest(self.purpose, known)}"
            raise key_error("purpose", problem)
        return self

    @model_validator(mode="after")
    def _shifts_have_free_names(self) -> Self:
        for name in self.shifts:
            if name in SHIFTS or not re.fullmatch(KEY_PATTERN, name):
                problem = f"needs a name of letters and digits, other than {listed(list(SHIFTS))}."
                raise key_error(f"shifts.{name}", problem)
        return self

    @property
    def segment_column(self) -> str | None:
        return None if self.coverage_by == BY_CLASS else self.coverage_by

    @property
    def named_columns(self) -> dict[str, str]:
        """The columns that these settings name, each with the key that names it."""
        segments = {self.segment_column: "coverage_by"} if self.segment_column else {}
        return segments | {name: "report_by" for name in self.report_by if name not in segments}

    @property
    def unit_costs(self) -> UnitCosts | None:
        if all(isinstance(cost, dict) for cost in self.costs.values()):
            return None
        return parse(UnitCosts, self.costs, "evaluation.costs")

    @property
    def names_classes(self) -> bool:
        of_classes = any(isinstance(cost, dict) for cost in self.costs.values())
        return bool(of_classes or self.min_recall or self.coverage_by == BY_CLASS)

    def depends_on_classes(self, task: TaskName | None) -> bool:
        """Whether `check_classes` could refuse these settings. The task may be unknown."""
        asks = self.costs or self.min_recall or self.quantiles or self.exceeds
        may_lack_classes = self.coverage_by == BY_CLASS and task != "classification"
        return bool(asks) or may_lack_classes or (self.max_error or 0) >= 1

    def check_classes(self, classes: list[str] | None, task: TaskName | None = None) -> None:
        """Raises if a setting does not suit the task, or names an unknown class."""
        not_for_labels = ("coverage_by", "costs", "min_recall", "quantiles", "exceeds")
        for key in not_for_labels:
            if task == "labels" and getattr(self, key):
                raise SettingError(f"evaluation.{key}", "does not work with labels. Remove it.")
        if (classes or task == "labels") and (self.max_error or 0) >= 1:
            problem = f"should be a share under 1, such as 0.05 for 5%. It is {self.max_error:g}."
            raise SettingError("evaluation.max_error", problem)
        self.check_real(classes, "evaluation.")
        if classes:
            self.cost_matrix(classes)
            self.recall_class(classes)
        elif self.costs and not self.unit_costs:
            problem = "needs classes, and the target is real. Write it as {under: 3, over: 1}."
            raise SettingError("evaluation.costs", problem)
        elif self.names_classes:
            key = "min_recall" if self.min_recall else "coverage_by"
            raise SettingError(
                f"evaluation.{key}", "needs classes, and the target is real. Remove it."
            )

    def check_columns(self, table: Table | None, target: str) -> None:
        """Raises if a column is not in the table, or is the target. Images have no `table`."""
        for name, key in self.named_columns.items():
            if table is None:
                problem = "images have no columns. Remove the name."
            elif name not in table:
                problem = f"{table.source} has no column '{name}'. {suggest(name, table.columns)}"
            elif (
                key == "coverage_by" and target in table and table.find(name) == table.find(target)
            ):
                problem = "the target is not known when a row is scored. For classes, write class."
            else:
                continue
            raise SettingError(f"evaluation.{key}", problem)

    def cost_matrix(self, classes: list[str]) -> list[list[float]] | None:
        """Returns `[true class][decision]`. Unless it is given, a mistake costs 1 and a hit 0."""
        if not (self.costs and classes):
            return None
        matrix = [[float(true != decided) for decided in classes] for true in classes]
        for true, row in self.costs.items():
            if not isinstance(row, dict):
                problem = f"for classes, write {{true class: {{decision: cost}}}}. It is {row:g}."
                raise SettingError(f"evaluation.costs.{true}", problem)
            of_class = matrix[_code(true, classes, "costs")]
            for decided, cost in row.items():
                of_class[_code(decided, classes, f"costs.{true}")] = cost
        return matrix

    def recall_class(self, classes: list[str]) -> int | None:
        return next((_code(name, classes, "min_recall") for name in self.min_recall), None)


def _code(name: str, classes: list[str], key: str) -> int:
    if (code := Labels.of(classes).only(name)) is None:
        raise SettingError(
            f"evaluation.{key}", f"there is no class '{name}'. {suggest(name, classes)}"
        )
    return code
