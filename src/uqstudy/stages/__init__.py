"""The stages of `dvc.yaml`. Studies call `run`, so its arguments must keep their meaning."""

import gc
import os
from importlib import import_module

from uqstudy.errors import errors_as_messages

__all__ = ["run"]


def run(stage: str, *arguments: str) -> None:
    """Runs a stage on the study in the working folder. It imports only what that stage uses."""
    # torch's threads spin for milliseconds as they wait for each other. Beside another busy
    # process, that takes the core from the very thread that they wait for.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # The libraries make a million objects and no garbage. Searching them, while they load and
    # again at exit, is up to a third of a stage's fixed cost.
    gc.disable()
    module = import_module(f"{__name__}.{stage}")
    gc.freeze()
    gc.enable()
    with errors_as_messages():
        module.main(*arguments)
