"""Made the folders beside it. Run it with commit 21e13ab's `src` and `tests` on the import path."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from studies import Study
from trained_modules import KINDS, trained

import uqstudy
from uqstudy.cli import main

HERE = Path(__file__).parent
SMALL = {"network__hidden": [8, 8], "network__periodic": 0, "repeats": 2, "data__split__folds": 2}


def visits(rows, seed):
    random = np.random.default_rng(seed)
    customer = random.integers(60, size=rows)
    dose, years = random.normal(size=rows).round(2), random.uniform(0.5, 2, rows).round(2)
    level = dose + np.sin(customer)
    return pd.DataFrame(
        {
            "customer_id": [f"{number + 100 * seed:05}" for number in customer],
            "day": (np.datetime64("2024-01-01") + np.arange(rows) + 300 * seed).astype(str),
            "dose": dose,
            "member": random.choice(["yes", "no"], rows),
            "years": years,
            "weight": random.integers(1, 4, rows),
            "score": (level + random.exponential(size=rows)).round(2),
            "claims": random.poisson(years * np.exp(dose / 2)),
            "ill": np.where(level + random.normal(size=rows) > 0.8, "yes", "no"),
        }
    )


def study_of(folder, columns, options, **changes):
    folder.mkdir()
    visits(300, 0)[columns.split()].to_csv(folder / "visits.csv", index=False)
    study = Study(folder / "visits", "--data", folder / "visits.csv", *options.split())
    study.set(**SMALL, tune__epochs=10, **changes)
    study.repro()
    visits(12, 1)[columns.split()[:-1]].to_csv(study.folder / "rows.csv", index=False)
    study.run("uqstudy", "predict", "export", "rows.csv", "-o", "scored.csv")
    return study


def keep(source, name, *patterns):
    """Copies the files, without the place from which uqstudy was installed."""
    for file in (file for pattern in patterns for file in source.glob(pattern) if file.is_file()):
        place = file.relative_to(source).as_posix()
        copy = HERE / name / (place if name == "study" else place.removeprefix("export/"))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
        if file.name in ("requirements.txt", "conda.yaml"):
            copy.write_text(re.sub(r"(?m)^.*uqstudy @.*\n?", "", copy.read_text()))


EXPORT = ("export/**/*", "rows.csv", "scored.csv")
LINEAR = {"methods": {"linear": {}}, "export__method": "linear", "training__epochs": 2}
with TemporaryDirectory() as scratch:
    root = Path(scratch)
    methods = {"sub_ensemble": {"heads": 2}, "swag": {"samples": 3, "epochs": 3}, "linear": {}}
    tuned = study_of(root / "a", "dose member ill", "--target ill", methods=methods)
    reports = "reports/decision.json", "reports/metrics.json", "reports/results.csv"
    files = "dvc.*", "params.yaml", "pipeline/*.py", "data/raw/*", "models/**/*", *reports
    keep(tuned.folder, "study", *EXPORT, *files)

    options = "--target ill --group customer_id --weight weight"
    costs = {"evaluation__costs": {"yes": {"no": 5}}, "evaluation__coverage_by": "member"}
    grouped = study_of(root / "b", "customer_id dose member weight ill", options, **LINEAR, **costs)
    keep(grouped.folder, "group", *EXPORT)

    options = "--target score --time day --group none"
    asked = {"evaluation__quantiles": [0.25], "evaluation__exceeds": [1]}
    keep(study_of(root / "c", "day dose score", options, **LINEAR, **asked).folder, "time", *EXPORT)

    options = "--target claims --exposure years"
    keep(study_of(root / "d", "dose years claims", options, **LINEAR).folder, "counts", *EXPORT)

    student = {"export__student": True, "export__onnx": True, "export__refit": False}
    taught = study_of(root / "e", "dose member ill", "--target ill", **LINEAR, **student)
    keep(taught.folder, "student", *EXPORT)

    torch.manual_seed(0)
    build, data = KINDS["two layers"]
    model = uqstudy.wrap(trained(build(), data(200)), data(200), validation=data(60, 1))
    uqstudy.calibrate(model, data(200, 2)).save(root / "f/export")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 4)).round(2)).add_prefix("x")
    rows.to_csv(root / "f/rows.csv", index=False)
    (root / "mine.py").write_text(
        "from trained_modules import KINDS\nbuild = KINDS['two layers'][0]\n"
    )
    arguments = [
        "predict",
        "f/export",
        "f/rows.csv",
        "-o",
        "f/scored.csv",
        "--network",
        "mine.py:build",
    ]
    main([str(root / word) if "/" in word or ":" in word else word for word in arguments])
    keep(root / "f", "module", *EXPORT)
