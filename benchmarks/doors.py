"""Times every way in, on few rows and on many, for an unedited study of a made-up table.

    python benchmarks/doors.py

One unit is the time of `python -c "import torch"`. Needs `.venv` active.
"""

import compileall
import itertools
import json
import socket
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import psutil
import torch
from edit_loop import unit
from prediction_speed import table
from tabulate import tabulate
from torch import nn

import uqstudy
from uqstudy.files.hashes import PACKAGE

STUDY_ROWS = 1000
Work = Callable[[], object]
LOOPBACK = build_opener(ProxyHandler({}))
outputs = (f"out_{number}" for number in itertools.count())


def labelled(rows: int, seed: int = 1) -> pd.DataFrame:
    x, y = table(rows, seed)
    return x.assign(y=np.where(y > 0, "yes", "no"))


def saved(rows: int, seed: int = 1) -> str:
    labelled(rows, seed).to_csv(name := f"rows_{rows}_{seed}.csv", index=False)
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
        body = json.dumps({"dataframe_split": table(rows, 1)[0].to_dict("split", index=False)})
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
    frame = labelled(rows)
    return partial(uqstudy.UQClassifier("base").fit, frame.drop(columns="y"), frame["y"])


def wrap(rows: int) -> Work:
    x, y = table(rows, 1)
    data = torch.tensor(x.to_numpy(np.float32)), torch.tensor(y > 0).long()
    module = nn.Sequential(nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 2))
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(50):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(data[0][:STUDY_ROWS]), data[1][:STUDY_ROWS]).backward()
        optimizer.step()
    return partial(uqstudy.wrap, module, data, method="laplace")


def measure() -> None:
    init = ["uqstudy", "init", "study", "--data", saved(STUDY_ROWS, 0), "--target", "y"]
    subprocess.run(init, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["dvc", "repro"], cwd="study", check=True, capture_output=True)
    export, one = uqstudy.load_export("study/export"), median(unit() for _ in range(3))
    lines = {
        "init": ("init {out} --data {file} --target y", 1000, 100_000),
        "predict": ("predict study/export {file} -o {out}.csv", 5, 100_000),
        "predict --explain": ("predict study/export {file} -o {out}.csv --explain 3", 5, 1000),
        "monitor": ("monitor study/export {file} -o {out}", 1000, 100_000),
        "recalibrate": ("recalibrate study/export {file} -o {out}", 1000, 100_000),
        "compare": ("compare study/export study/export --data {file} -o {out}", 1000, 100_000),
    }
    rows = []
    with server() as request:
        doors = {name: (partial(command, line), *sizes) for name, (line, *sizes) in lines.items()}
        doors |= {
            "Export.predict": (lambda n: partial(export.predict, table(n, 1)[0]), 1, 100_000),
            "HTTP": (request, 1, 10_000),
            "UQClassifier.fit, base": (estimator, 1000, 20_000),
            "wrap, laplace": (wrap, 1000, 100_000),
        }
        for name, (work_on, few, many) in doors.items():
            work = work_on(few)
            quick = min(timeit(work, number=1) for _ in range(2))
            slow = timeit(work_on(many), number=1)
            rows.append([name, few, quick / one, many, slow / one])
    print(tabulate(rows, ["Door", "Rows", "Units", "Rows", "Units"], "github", floatfmt=".3g"))
    print(f"A unit is {one:.2f} s. The export is the {export.metadata.method}.")


def main() -> None:
    compileall.compile_dir(PACKAGE, quiet=1)  # as pip does, unless the install is editable
    with TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings(action="ignore"):
        measure()


if __name__ == "__main__":
    main()
