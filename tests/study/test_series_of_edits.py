"""After any series of edits and interruptions, a study holds what a fresh run would give."""

import os
import random
import shutil
import signal
import time

import pandas as pd
import pytest
from customers import customers, save_clean
from studies import TIMINGS, Study

from uqstudy.files.hashes import file_hashes

NETWORK = """
from torch import nn
from parts import ACTIVATION
def build(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), ACTIVATION(), nn.Linear(8, outputs))
"""
ALL_STAGES = """
from uqstudy.stages import run
training = "train base", "train laplace", "train boosted_trees"
for stage in ("check", "prepare", *training, "evaluate", "export"):
    run(*stage.split())
"""
SIGNS = ["Running stage 'check'", "Running stage 'evaluate'", "Running stage 'plot'"]


def table(seed, regions):
    return customers(200, seed).assign(region=[regions[row % len(regions)] for row in range(200)])


def write_parts(study, activation):
    (study.folder / "parts.py").write_text(f"from torch.nn import {activation} as ACTIVATION\n")


def edit_table(study, change):
    file = study.folder / "data/raw/t.csv"
    save_clean(change(pd.read_csv(file, dtype=str, keep_default_na=False)), file)


EDITS = {
    "rate": lambda study: study.set(training__lr=0.02),
    "imported module": lambda study: write_parts(study, "Softplus"),
    "column of the groups": lambda study: edit_table(
        study, lambda rows: rows.assign(region=table(0, "nsw")["region"])
    ),
    "rows": lambda study: edit_table(study, lambda rows: rows[:-9]),
    "method": lambda study: study.set(methods__laplace__samples=4),
    "coverage": lambda study: study.set(evaluation__coverage=0.8),
    "latency": lambda study: study.set(evaluation__max_latency_ms=1e-6),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("series")
    options = "--data", save_clean(table(0, "ns"), root / "t.csv"), "--target", "churned"
    study = Study(root / "study", *options, "--column", "region=ignored")
    (study.folder / "mine.py").write_text(NETWORK)
    write_parts(study, "ReLU")
    study.set(network={"kind": "custom", "factory": "mine.py:build"}, training__epochs=10)
    study.set(methods={"laplace": {"samples": 2}, "boosted_trees": {"rounds": 5}})
    study.set(
        repeats=2, data__split__folds=2, evaluation__coverage_by="region", export__method="blend"
    )
    study.repro()
    return study


def outcome(study):
    metrics = pd.DataFrame(study.json("reports/metrics.json")).drop(index=list(TIMINGS))
    answers = pd.read_parquet(study.folder / "reports/predictions.parquet")
    return (
        metrics.to_json(double_precision=15),
        answers.to_json(),
        file_hashes(study.folder / "export/data"),
    )


def fresh_run(study, folder):
    made = shutil.ignore_patterns(
        ".*", "build", "models", "reports", "export", "ml*", "__pycache__"
    )
    fresh = Study.at(shutil.copytree(study.folder, folder, ignore=made))
    fresh.set(compute__workers=2 if study.params()["compute"]["workers"] == 1 else 1)
    fresh.run("python", "-c", ALL_STAGES)
    return fresh


def test_a_seeded_series(study, tmp_path):
    chance = random.Random(0)
    for step, name in enumerate(chance.sample(list(EDITS), len(EDITS))):
        before = outcome(study)
        EDITS[name](study)
        study.set(compute__workers=1 + step // 2 % 2)  # each is interrupted, and each is not
        said = ""
        if step % 2:
            sign = chance.choice(SIGNS)
            with study.running(
                "dvc", "repro", until=lambda s=sign: s in study.text("running.log")
            ) as dvc:
                time.sleep(2 * chance.random())
                os.killpg(dvc.pid, chance.choice([signal.SIGKILL, signal.SIGINT]))
                dvc.wait(60)
            said = study.text("running.log")
        study.repro()
        assert outcome(study) != before, name
        assert outcome(study) == outcome(fresh_run(study, tmp_path / str(step))), name

        trees_trained = "Running stage 'train@boosted_trees'" in said + study.output
        assert trees_trained == (name == "rows"), name
        logged = [run.data.metrics for run in study.runs() if run.data.tags["method"] == "laplace"]
        now = study.json("reports/metrics.json")["laplace"]["set_size_calibrated"]
        assert logged[0]["set_size_calibrated"] == now, name


def test_a_forced_run_ships_its_own_weights_though_nothing_watched_has_changed(study, tmp_path):
    hidden = "import torch\nACTIVATION = getattr(torch.nn, open('activation.txt').read())\n"
    (study.folder / "parts.py").write_text(hidden)
    study.set(export__method="laplace")
    for activation in ("Tanh", "ELU"):
        (study.folder / "activation.txt").write_text(activation)
        study.run("dvc", "repro", "--force", "export")
    assert outcome(study) == outcome(fresh_run(study, tmp_path / "fresh"))
