"""Chooses the executor that a study trains with: this process, or a Ray cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from uqstudy.compute.settings import Compute
from uqstudy.errors import SettingError
from uqstudy.files.checkpoints import Checkpoints
from uqstudy.training.executor import Executor, LocalExecutor, choose_device


def check_executor(compute: Compute) -> None:
    """Checks the `compute` settings without connecting to a cluster."""
    if compute.address is None:
        try:
            choose_device(compute.device)
        except SettingError as error:
            raise error.within("compute") from None
    elif find_spec("ray") is None:
        problem = 'it needs Ray. Run `pip install ".[ray]"` in the clone, or set this to null.'
        raise SettingError("compute.address", problem)


@contextmanager
def open_executor(compute: Compute, memory: float, checkpoints: Checkpoints) -> Iterator[Executor]:
    if compute.address is None:
        yield LocalExecutor(choose_device(compute.device), memory, checkpoints, tune_cpu=True)
        return
    from uqstudy.compute.ray_executor import connected

    with connected(compute, memory, checkpoints) as cluster:
        yield cluster
