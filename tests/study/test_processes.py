"""The warm process and the workers of a real `dvc repro` change no result, and end with it."""

import os
import signal
from contextlib import suppress

import psutil
import pytest
from studies import TIMINGS, Study

NETWORK = """import os
from torch import nn

with open("imports.log", "a") as log:
    print(os.getppid(), os.environ.get("MINE"), file=log)


def build(inputs, outputs):
    trunk = nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    return nn.Sequential(*trunk, nn.Linear(128, outputs))
"""


def new_study(folder, workers):
    """Its steps are large enough to be shared among workers."""
    study = Study(folder, "--example", "synthetic")
    (folder / "mine.py").write_text(NETWORK)
    methods = {"full_ensemble": {"members": 2}, "forest": {"trees": 10}}
    study.set(network={"kind": "custom", "factory": "mine.py:build"}, methods=methods, repeats=3)
    study.set(training__epochs=60, blend__enabled=True, data__split={"folds": 3})
    study.set(compute__workers=workers, compute__checkpoint_seconds=0.05)
    return study


def results(study):
    metrics = study.json("reports/metrics.json")
    return {key: row | dict.fromkeys(TIMINGS) for key, row in metrics.items()}


def processes_in(study):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(study.folder) and process.pid != os.getpid():
                found.append(process)
    return found


def assert_none_is_left(study):
    _, alive = psutil.wait_procs(processes_in(study), timeout=20)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def parents_and_variables(study):
    lines = study.text("imports.log").splitlines()
    (study.folder / "imports.log").unlink()
    return [line.split() for line in lines]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    study = new_study(tmp_path_factory.mktemp("alone") / "study", workers=1)
    study.repro()
    return study


def test_all_stages_are_forks_of_one_process_which_ends_with_dvc(alone):
    parents = [parent for parent, _ in parents_and_variables(alone)]
    assert len(parents) > 3  # the user's code is imported afresh in each stage
    assert len(set(parents)) == 1
    assert_none_is_left(alone)


def test_a_stage_that_the_user_starts_in_another_way_is_run_in_that_way(alone, tmp_path):
    study = alone.copy(tmp_path / "study")
    (study.folder / "imports.log").write_text("")
    stages = study.text("dvc.yaml").replace(
        "cmd: python pipeline/ev", "cmd: MINE=1 python pipeline/ev"
    )
    (study.folder / "dvc.yaml").write_text(stages)
    script = study.text("pipeline/export.py") + 'open("after.log", "w").close()\n'
    (study.folder / "pipeline/export.py").write_text(script)
    study.set(evaluation__coverage=0.8)
    assert {"evaluate", "export"} <= study.repro()
    assert {variable for _, variable in parents_and_variables(study)} == {"None", "1"}
    assert (study.folder / "after.log").exists()


def test_two_workers_give_the_same_results_after_a_kill_and_ctrl_c(alone, tmp_path):
    study = new_study(tmp_path / "study", workers=2)

    workers = []

    def at_work():
        """Whether a stage has its two workers, and some training has been saved."""
        workers.clear()
        with suppress(psutil.Error):
            children = (process.children() for process in processes_in(study))
            workers[:] = next((pair for pair in children if len(pair) == 2), [])
        return workers and any(study.folder.glob("build/checkpoints/*/*/[!.]*"))

    with study.running("dvc", "repro", until=at_work) as dvc:
        workers[0].kill()
        assert dvc.wait(60) != 0
        assert_none_is_left(study)
    assert "A worker was killed" in study.text("running.log")
    with study.running("dvc", "repro", until=at_work) as dvc:
        os.killpg(dvc.pid, signal.SIGINT)
        assert dvc.wait(60) != 0
        assert_none_is_left(study)
    assert "Resuming" in study.text("running.log")
    assert "Traceback" not in study.text("running.log")
    with study.running("dvc", "repro", until=at_work) as dvc:
        dvc.kill()  # and none of the others
        dvc.wait()
        assert_none_is_left(study)
    study.repro()
    assert results(study) == results(alone)
    for file in alone.folder.glob("models/*/*/weights.safetensors"):
        assert (study.folder / file.relative_to(alone.folder)).read_bytes() == file.read_bytes()
