"""The `evaluation` block of `params.yaml`."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from uqstudy.config.options import Options, key_error, suggest
from uqstudy.errors import SettingError

BY_CLASS = "class"
Name = Annotated[str, BeforeValidator(str)]  # YAML reads the classes 1 and true as other types


class Evaluation(Options):
    coverage: float = Field(0.9, gt=0, lt=1, description="of intervals and prediction sets")
    coverage_by: Name | None = Field(None, description="class or a column: a guarantee within each")
    report_by: list[Name] = Field(
        [], max_length=20, description="columns to break the results down by"
    )
    costs: dict[Name, dict[Name, Annotated[float, Field(ge=0)]]] = Field(
        {}, description="{true class: {decision: cost}}"
    )
    min_recall: dict[Name, Annotated[float, Field(gt=0, lt=1)]] = Field(
        {}, description="{class: the share of its rows to find}"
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

    @model_validator(mode="after")
    def _recall_one_class(self) -> Self:
        if len(self.min_recall) > 1:
            problem = "can name only one class, because a row gets one decision. To keep several"
            raise key_error("min_recall", f"{problem} in the sets, use coverage_by: class.")
        return self

    @property
    def group_column(self) -> str | None:
        return None if self.coverage_by == BY_CLASS else self.coverage_by

    @property
    def names_classes(self) -> bool:
        return bool(self.costs or self.min_recall or self.coverage_by == BY_CLASS)

    def check_classes(self, classes: list[str] | None) -> None:
        """Raises if a setting does not suit the task, or names an unknown class."""
        if classes and (self.max_error or 0) >= 1:
            problem = f"should be a share under 1, such as 0.05 for 5%. It is {self.max_error:g}."
            raise SettingError("evaluation.max_error", problem)
        if classes:
            self.cost_matrix(classes)
            self.recall_class(classes)
        elif self.names_classes:
            key = "costs" if self.costs else "min_recall" if self.min_recall else "coverage_by"
            raise SettingError(
                f"evaluation.{key}", "needs classes, and the target is real. Remove it."
            )

    def cost_matrix(self, classes: list[str]) -> list[list[float]] | None:
        """Returns `[true class][decision]`. Unless it is given, a mistake costs 1 and a hit 0."""
        if not self.costs:
            return None
        matrix = [[float(true != decided) for decided in classes] for true in classes]
        for true, row in self.costs.items():
            own = matrix[_code(true, classes, "costs")]
            for decided, cost in row.items():
                own[_code(decided, classes, f"costs.{true}")] = cost
        return matrix

    def recall_class(self, classes: list[str]) -> int | None:
        return next((_code(name, classes, "min_recall") for name in self.min_recall), None)


def _code(name: str, classes: list[str], key: str) -> int:
    """Letter case counts only between classes that differ by it: YAML turns TRUE into True."""
    matches = [name] if name in classes else [own for own in classes if own.lower() == name.lower()]
    if len(matches) != 1:
        raise SettingError(
            f"evaluation.{key}", f"there is no class '{name}'. {suggest(name, classes)}"
        )
    return classes.index(matches[0])
