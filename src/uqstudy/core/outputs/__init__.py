"""Outputs: what one member's numbers mean. A new one is a file and a line in this table."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.core.outputs import (
    binned,
    categorical,
    flow,
    gaussian,
    mixture,
    point,
    random_partition,
)
from uqstudy.core.outputs.output import Output
from uqstudy.core.target import Task
from uqstudy.errors import SettingError
from uqstudy.options import by_kind

OUTPUTS: dict[str, type[Output]] = {
    "categorical": categorical.Categorical,
    "point": point.Point,
    "gaussian": gaussian.Gaussian,
    "mixture": mixture.Mixture,
    "binned": binned.Binned,
    "random_partition": random_partition.RandomPartition,
    "flow": flow.Flow,
}
AnyOutput = Annotated[SerializeAsAny[Output], by_kind(OUTPUTS)]


def output_for(task: Task, chosen: Output | None) -> Output:
    """The chosen output if it suits the task, and the task's default if none was chosen."""
    if chosen is None:
        return categorical.Categorical() if task == "classification" else gaussian.Gaussian()
    if chosen.task != task:
        suitable = ", ".join(name for name, output in OUTPUTS.items() if output.task == task)
        raise SettingError("output", f"'{chosen.kind}' does not suit {task}. Use auto, {suitable}.")
    return chosen
