"""The stages of `dvc.yaml`. Studies call `run`, so its arguments must keep their meaning."""

import gc
import os
from importlib import import_module

from uqstudy.errors import errors_as_messages
from uqstudy.runtime.memory import out_of_memory_as_message, without_garbage_collection

__all__ = ["run"]


def run(stage: str, *arguments: str) -> None:
    """Runs a stage on the study in the working folder. It imports only what that stage uses."""
    # By default torch's threads busy-wait for each other for milliseconds. If another process is
    # busy too, a waiting thread then occupies the core that the awaited thread needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    with without_garbage_collection():
        module = import_module(f"uqstudy.study.stages.{stage}")
    with errors_as_messages(), out_of_memory_as_message():
        module.main(*arguments)
    gc.freeze()  # or Python would scan at exit what was imported since
