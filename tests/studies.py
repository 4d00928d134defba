"""A study folder, driven as a user drives it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from ruamel.yaml import YAML

from uqstudy import stages
from uqstudy.cli import main
from uqstudy.runtime.quiet_mlflow import mlflow

ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
TIMINGS = ("train_seconds", "latency_ms", "model_ms", "rows_per_second", "model_share")
LOOPBACK = build_opener(ProxyHandler({}))


class Study:
    def __init__(self, folder, *init_options):
        main(["init", str(folder), *map(str, init_options)])
        self.folder = folder
        self.set(tune__candidates=2, tune__folds=2)  # a search like any other, but short

    @classmethod
    def at(cls, folder):
        """A study that exists already."""
        study = cls.__new__(cls)
        study.folder = folder
        return study

    def copy(self, folder):
        return Study.at(shutil.copytree(self.folder, folder))

    def params(self):
        return YAML().load(self.folder / "params.yaml")

    def set(self, **changes):
        """A double underscore in a name stands for a dot."""
        params = self.params()
        for name, value in changes.items():
            *path, last = name.split("__")
            block = params
            for key in path:
                block = block[key]
            block[last] = value
        YAML().dump(params, self.folder / "params.yaml")

    def run(self, *command, succeeds=True, **environment):
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | ENVIRONMENT | environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout

    @contextmanager
    def running(self, *command, until, **environment):
        """Yields the command, in a process group of its own, as soon as `until()` holds."""
        with (self.folder / "running.log").open("w") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | ENVIRONMENT | {"PYTHONUNBUFFERED": "1"} | environment,
                stdout=log,
                stderr=log,
                process_group=0,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        try:
            deadline = time.monotonic() + 300
            while not until():
                assert process.poll() is None, self.text("running.log")
                assert time.monotonic() < deadline, self.text("running.log")
                time.sleep(0.005)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            # DVC rewrites its lock in place, and cannot read one that a kill has left empty.
            lock = self.folder / ".dvc/tmp/rwlock"
            if lock.exists() and not lock.read_bytes():
                lock.unlink()

    def repro(self):
        """Returns the stages that ran, apart from the two that always do."""
        self.output = self.run("dvc", "repro")
        return set(re.findall(r"Running stage '(.*)'", self.output)) - {"check", "track"}

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Results")

    def stages(self, *names):
        """Runs stages in this process, which is quicker than DVC."""
        with chdir(self.folder):
            for name in names:
                stages.run(*name.split())

    def text(self, name):
        return (self.folder / name).read_text("utf-8")

    def json(self, name):
        return json.loads(self.text(name))

    def client(self):
        return mlflow.MlflowClient(f"sqlite:///{self.folder}/mlflow.db")

    def runs(self):
        """The newest first."""
        client = self.client()
        return client.search_runs([client.get_experiment_by_name("uqstudy").experiment_id])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_server(folder, *arguments, **variables):
    """Yields the address of an `mlflow` command that serves on loopback."""
    port, log = free_port(), folder / "server.log"
    command = [
        sys.executable,
        "-m",
        "mlflow",
        *arguments,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    environment = os.environ | ENVIRONMENT | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment |= variables
    with log.open("w") as file:
        server = psutil.Popen(command, cwd=folder, env=environment, stdout=file, stderr=file)
    try:
        address = f"http://127.0.0.1:{port}"
        assert any(_answers(address) for _ in range(240) if server.poll() is None), log.read_text()
        yield address
    finally:
        if server.poll() is None:
            for process in [*server.children(recursive=True), server]:
                process.kill()
        server.wait()


def _answers(address):
    try:
        return LOOPBACK.open(f"{address}/health", timeout=5).status == 200
    except OSError:
        time.sleep(0.5)
        return False


def serving(export, folder, **variables):
    command = "models", "serve", "-m", str(export), "--env-manager", "local"
    return mlflow_server(folder, *command, **variables)


def ask(address, body):
    text, kind = (
        (body, "text/csv") if isinstance(body, str) else (json.dumps(body), "application/json")
    )
    response = LOOPBACK.open(
        Request(f"{address}/invocations", text.encode(), {"Content-Type": kind})
    )
    return json.load(response, parse_constant=pytest.fail)["predictions"]
