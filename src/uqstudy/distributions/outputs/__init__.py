"""An output says what one member's numbers mean. Each has a file and a line in `OUTPUTS`."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.distributions.outputs.binned import Binned, RandomPartition
from uqstudy.distributions.outputs.categorical import Categorical
from uqstudy.distributions.outputs.count import Count
from uqstudy.distributions.outputs.flow import Flow
from uqstudy.distributions.outputs.gaussian import Gaussian, Mixture, Point
from uqstudy.distributions.outputs.output import Output
from uqstudy.errors import SettingError
from uqstudy.options import TaskName, by_kind

OUTPUTS: dict[str, type[Output]] = {
    "categorical": Categorical,
    "point": Point,
    "gaussian": Gaussian,
    "mixture": Mixture,
    "binned": Binned,
    "random_partition": RandomPartition,
    "flow": Flow,
    "count": Count,
}
AnyOutput = Annotated[SerializeAsAny[Output], by_kind(OUTPUTS)]


def output_for(task: TaskName, chosen: Output | None) -> Output:
    """The chosen output if it suits the task, and the task's default if none was chosen."""
    if chosen is None:
        return {"classification": Categorical(), "regression": Gaussian(), "count": Count()}[task]
    if chosen.task != task:
        suitable = ", ".join(name for name, output in OUTPUTS.items() if output.task == task)
        other = " Or set data.task to count." * (chosen.task == "count")
        problem = f"'{chosen.kind}' does not suit {task}. Use auto, {suitable}.{other}"
        raise SettingError("output", problem)
    return chosen
