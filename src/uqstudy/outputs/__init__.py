"""An output says what one member's numbers mean. Each has a file and a line in `OUTPUTS`."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.config.options import by_kind
from uqstudy.errors import SettingError
from uqstudy.outputs import (
    binned,
    categorical,
    flow,
    gaussian,
    mixture,
    point,
    random_partition,
)
from uqstudy.outputs.output import Output
from uqstudy.outputs.target import Task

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
