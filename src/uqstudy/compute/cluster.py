"""Trains groups of members as Ray tasks. Only a study with an address imports this module."""

import logging
import math
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray
import ray.cloudpickle
import torch

from uqstudy.checkpoints import Checkpoints
from uqstudy.compute.settings import Compute
from uqstudy.core.training.lesson import Lesson, Snapshot
from uqstudy.core.training.site import Site, Starts
from uqstudy.errors import SettingError
from uqstudy.fingerprint import code_fingerprint
from uqstudy.progress import Progress

KEY = "compute.address"


@dataclass
class Cluster(Site):
    """A task trains until a checkpoint is due and hands its state back, so it shares no disk.

    If its worker dies, Ray runs it again from that state.
    """

    slots: int = 1
    on_gpus: bool = False

    def group_size(self, lesson: Lesson) -> int:
        return min(super().group_size(lesson), math.ceil(lesson.stack.size / self.slots))

    def work(
        self, lesson: Lesson, starts: Starts, progress: Progress
    ) -> Iterator[tuple[range, Snapshot]]:
        shared, code = ray.put(lesson), code_fingerprint("train")
        task = ray.remote(num_cpus=1, num_gpus=int(self.on_gpus))(_work)
        device, seconds = "cuda" if self.on_gpus else "cpu", self.checkpoints.seconds

        def submit(group: range, start: Snapshot | None) -> Any:
            return task.remote(shared, group, start, device, seconds, code)

        running = {submit(group, start): group for group, start in starts.items()}
        while running:
            (ready,), _ = ray.wait(list(running))
            group, snapshot = running.pop(ready), ray.get(ready)
            if not snapshot.finished:
                running[submit(group, snapshot)] = group
            progress.of(group)(snapshot.done)
            yield group, snapshot


def _work(
    lesson: Lesson, members: range, start: Snapshot | None, device: str, seconds: float, code: str
) -> Snapshot:
    if code_fingerprint("train") != code:
        raise RuntimeError("it has another version of uqstudy. Install the same on every node")
    return next(lesson.work(members, start, torch.device(device), seconds))


@contextmanager
def connected(compute: Compute, memory: float, checkpoints: Checkpoints) -> Iterator[Cluster]:
    _send_own_modules()
    try:
        _join(compute)
        resources = ray.cluster_resources()
        on_gpus = compute.device != "cpu" and "GPU" in resources
        if compute.device == "cuda" and not on_gpus:
            raise SettingError("compute.device", "the cluster has no GPU. Use cpu or auto.")
        slots = int(resources.get("GPU" if on_gpus else "CPU", 0))
        if not slots:
            raise SettingError(KEY, "the cluster has no worker. Add one with `ray start`.")
        yield Cluster(memory=memory, checkpoints=checkpoints, slots=slots, on_gpus=on_gpus)
    except (ray.exceptions.RayError, ConnectionError) as error:
        problem = f"the cluster failed: {_gist(error)}. `dvc repro` goes on from its checkpoints."
        raise SettingError(KEY, problem) from None
    finally:
        ray.shutdown()


def _join(compute: Compute) -> None:
    address, (host, port) = compute.address, compute.endpoint
    try:  # Ray itself would wait for minutes
        socket.create_connection((host, int(port)), timeout=10).close()
    except OSError:
        problem = f"nothing answers at {address}. Start the cluster, or set this to null."
        raise SettingError(KEY, problem) from None
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:  # a wrong token, version or machine: each raises its own
        remedy = "Run the study on one of its machines, with its version of Ray and its token."
        raise SettingError(KEY, f"cannot join the cluster: {_gist(error)}. {remedy}") from None


def _gist(error: Exception) -> str:
    cause = getattr(error, "cause", error)
    first_line = f"{type(cause).__name__}: {cause}".partition("\n")[0]
    return shorten(first_line.rstrip("."), 300, placeholder="")


def _send_own_modules() -> None:
    """Workers cannot import the study's own files, so their classes travel with the network."""
    study = Path.cwd()
    for name, module in list(sys.modules.items()):
        file = Path(vars(module).get("__file__") or "")
        installed = "site-packages" in file.parts or name.partition(".")[0] == "uqstudy"
        if file.is_relative_to(study) and not installed:
            ray.cloudpickle.register_pickle_by_value(module)
