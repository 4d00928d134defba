"""The stages of `dvc.yaml`. Studies call `run`, so its arguments must keep their meaning."""

import os
from importlib import import_module

from uqstudy.errors import errors_as_messages

__all__ = ["run"]


def run(stage: str, *arguments: str) -> None:
    """Runs a stage on the study in the working folder. It imports only what that stage uses."""
    # torch's threads spin for milliseconds as they wait for each other. Beside another busy
    # process, that takes the core from the very thread that they wait for.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    with errors_as_messages():
        import_module(f"{__name__}.{stage}").main(*arguments)
