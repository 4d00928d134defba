"""Whatever was edited and interrupted on the way, a study ends as a fresh one of its settings."""

import os
import random
import shutil
import signal

import pytest
from studies import Study, untimed_results

EDITS = [
    {"methods__sub_ensemble__heads": 3},
    {"training__epochs": 4},
    {"evaluation__coverage": 0.8},
    {"data__split__folds": 3, "repeats": 3},
    {"seed": 1},
]
LATE_STAGES = ["evaluate", "plot", "track"]  # which run after any of the edits


def interrupt(study, stage, blow):
    def started():
        return f"Running stage '{stage}'" in study.text("running.log")

    with study.running("dvc", "repro", until=started) as dvc:
        os.killpg(dvc.pid, blow)
        assert dvc.wait(60) != 0


@pytest.mark.parametrize("workers", [1, 2])
def test_random_edits_and_interruptions_end_as_a_fresh_run(workers, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    chance, study = random.Random(workers), Study(tmp_path / "study", "--example", "diabetes")
    methods = {"sub_ensemble": {"heads": 2}, "linear": {}}
    study.set(repeats=5, network__hidden=[8, 8], methods=methods, compute__workers=workers)
    study.set(training__epochs=3, tune__candidates=2)
    fresh = Study.at(shutil.copytree(study.folder, tmp_path / "fresh"))
    for edit in chance.sample(EDITS, 3):
        study.set(**edit)
        interrupt(study, chance.choice(LATE_STAGES), chance.choice([signal.SIGKILL, signal.SIGINT]))
    study.repro()
    shutil.copy(study.folder / "params.yaml", fresh.folder)
    training = (f"train {key}" for key in ("base", *methods))
    fresh.stages("check", "prepare", "tune", *training, "evaluate")
    assert untimed_results(study) == untimed_results(fresh)
