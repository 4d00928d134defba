"""Takes a made-up table of 30 columns from `uqstudy init` to scored rows, as a user would.

    python benchmarks/large_table.py [--rows 200000] [--target churned|spend] [--copies 1]

`predict` scores so many copies of the table. Needs `.venv` active, on Linux.
"""

import argparse
import json
import subprocess
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
from tabulate import tabulate

SECONDS_BETWEEN_LOOKS = 0.5


def write_table(rows: int, target: str, file: Path) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 21))
    sizes = (2, 3, 5, 12, 50, 3000)
    codes = np.stack([random.integers(size, size=rows) for size in sizes], 1)
    signal = x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3] + codes[:, 2] / 2 - codes[:, 5] % 2
    noisy = signal + random.normal(size=rows) * (0.3 + np.abs(x[:, 4]) / 2)
    x[random.random(x.shape) < 0.01] = np.nan
    pd.DataFrame(
        {
            "customer_id": [f"C{row:07}" for row in range(rows)],
            **{f"number_{n}": column.round(4) for n, column in enumerate(x.T)},
            **{
                f"kind_{n}": np.char.add("k", column.astype(str))
                for n, column in enumerate(codes.T)
            },
            "joined": np.datetime64("2020-01-01") + random.integers(2000, size=rows),
            target: noisy > 1 if target == "churned" else noisy.round(4),
        }
    ).to_csv(file, index=False)


def memory_in(folder: Path) -> int:
    """The bytes of all processes that work there. Pages that forks share count once."""
    total = 0
    for process in psutil.process_iter(["cwd"]):
        if process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(folder):
            with suppress(psutil.Error):  # it has just ended
                total += process.memory_full_info().pss
    return total


def measure(command: str, folder: Path) -> list[str]:
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(command.split(), cwd=folder)
    while process.poll() is None:
        peak = max(peak, memory_in(folder))
        time.sleep(SECONDS_BETWEEN_LOOKS)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return [command, f"{time.perf_counter() - start:.0f} s", f"{peak / 1e9:.1f} GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--target", choices=["churned", "spend"], default="churned")
    parser.add_argument("--copies", type=int, default=1)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        root, study = Path(scratch), Path(scratch, "study")
        write_table(options.rows, options.target, root / "table.csv")
        with (root / "new.csv").open("w") as new:
            for copy in range(options.copies):
                with (root / "table.csv").open() as table:
                    new.writelines(islice(table, bool(copy), None))
        rows = [
            measure(f"uqstudy init study --data table.csv --target {options.target}", root),
            measure("dvc repro", study),
            measure("uqstudy predict export ../new.csv -o scored.csv", study),
        ]
        print("Exported:", json.loads((study / "reports/decision.json").read_text())["method"])
    print(tabulate(rows, ["Command", "Time", "Peak memory"], "github"))


if __name__ == "__main__":
    main()
