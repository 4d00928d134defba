"""Opens the place where a study trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from uqstudy.checkpoints import Checkpoints
from uqstudy.compute.settings import Compute
from uqstudy.core.training.site import Site, choose_device
from uqstudy.errors import SettingError


def vet_site(compute: Compute) -> None:
    """Reaches for no cluster, which a study with nothing to train does not need."""
    if compute.address is None:
        try:
            choose_device(compute.device)
        except SettingError as error:
            raise error.within("compute") from None
    elif find_spec("ray") is None:
        problem = 'it needs Ray. Run `pip install ".[ray]"` in the clone, or set this to null.'
        raise SettingError("compute.address", problem)


@contextmanager
def opened_site(compute: Compute, memory: float, checkpoints: Checkpoints) -> Iterator[Site]:
    if compute.address is None:
        yield Site(choose_device(compute.device), memory, checkpoints)
        return
    from uqstudy.compute.cluster import connected

    with connected(compute, memory, checkpoints) as cluster:
        yield cluster
