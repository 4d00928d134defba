"""The time of every way in, on few rows and on many, in units of `python -c "import torch"`."""

import itertools
import json
import socket
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from timeit import timeit
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import psutil
import torch
from torch import nn

import uqstudy
from benchmarks.bench import Bench, Figures, Tables
from benchmarks.made_up import made_up
from benchmarks.studies import Study

STUDY_ROWS = 1000
Work = Callable[[], object]
LOOPBACK = build_opener(ProxyHandler({}))
outputs = (f"out_{number}" for number in itertools.count())


def saved(rows: int, seed: int = 1) -> str:
    x, y = made_up(rows, seed)
    name = f"rows_{rows}_{seed}.csv"
    x.assign(y=y).to_csv(name, index=False)
    return name


def command(line: str, rows: int) -> Work:
    """`monitor` and `compare` exit with 3 for an alert."""
    file = saved(rows)

    def run() -> None:
        arguments = line.format(file=file, out=next(outputs)).split()
        code = subprocess.run(["uqstudy", *arguments], stdout=subprocess.DEVNULL).returncode
        assert code in (0, 3), line

    return run


@contextmanager
def server() -> Iterator[Callable[[int], Work]]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    serve = f"mlflow models serve -m study/export --env-manager local -h 127.0.0.1 -p {port}"
    process = psutil.Popen(serve.split(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def request(rows: int) -> Work:
        body = json.dumps({"dataframe_split": made_up(rows, 1)[0].to_dict("split", index=False)})
        headers = {"Content-Type": "application/json"}
        post = Request(f"http://127.0.0.1:{port}/invocations", body.encode(), headers)
        return lambda: LOOPBACK.open(post).read()

    try:
        while process.poll() is None:
            with suppress(OSError):
                request(1)()
                break
            time.sleep(0.5)
        yield request
    finally:
        for running in [*process.children(recursive=True), process]:
            running.kill()


def estimator(rows: int) -> Work:
    return partial(uqstudy.UQClassifier("base").fit, *made_up(rows, 1))


def wrap(rows: int) -> Work:
    x, y = made_up(rows, 1)
    data = torch.tensor(x.to_numpy(np.float32)), torch.tensor(y == "yes").long()
    module = nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(50):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(data[0][:STUDY_ROWS]), data[1][:STUDY_ROWS]).backward()
        optimizer.step()
    return partial(uqstudy.wrap, module, data, method="laplace")


def measure(folder: Path) -> Figures:
    """For each door, few rows with their units of time, and then many."""
    study = Study(folder)
    study.init("--data", saved(STUDY_ROWS, 0), "--target=y")
    study.repro()
    export = study.export()
    lines = {
        "init": ("init {out} --data {file} --target y", 1000, 100_000),
        "predict": ("predict study/export {file} -o {out}.csv", 5, 100_000),
        "predict --explain": ("predict study/export {file} -o {out}.csv --explain 3", 5, 1000),
        "monitor": ("monitor study/export {file} -o {out}", 1000, 100_000),
        "recalibrate": ("recalibrate study/export {file} -o {out}", 1000, 100_000),
        "compare": ("compare study/export study/export --data {file} -o {out}", 1000, 100_000),
    }
    figures = {}
    with server() as request:
        doors = {name: (partial(command, line), *sizes) for name, (line, *sizes) in lines.items()}
        doors |= {
            "Export.predict": (lambda n: partial(export.predict, made_up(n, 1)[0]), 1, 100_000),
            "mlflow models serve": (request, 1, 10_000),
            'UQClassifier("base").fit': (estimator, 1000, 20_000),
            "wrap": (wrap, 1000, 100_000),
        }
        for name, (work_on, few, many) in doors.items():
            # Timed beside each door and in the same way, as the machine's speed drifts.
            unit = min(study.run(sys.executable, "-c", "import torch") for _ in range(2))
            work = work_on(few)
            quick = min(timeit(work, number=1) for _ in range(2))
            slow = timeit(work_on(many), number=1)
            figures[f"`{name}`"] = [few, quick / unit, many, slow / unit]
    return figures


def run(bench: Bench) -> Tables:
    def inside(folder: Path) -> Figures:
        with chdir(folder), warnings.catch_warnings(action="ignore"):
            return measure(folder)

    rows = [[name, *figures] for name, figures in bench.once("doors", inside).items()]
    return {"doors": pd.DataFrame(rows, columns=["Way", "Few rows", "Units", "Many rows", "Units"])}
