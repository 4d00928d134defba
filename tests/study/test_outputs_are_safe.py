"""No command removes or overwrites a file that it did not write, or one of its own inputs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from problems import fit
from studies import Study

import uqstudy
from uqstudy.cli import main
from uqstudy.files.writing import atomic_write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
ROWS = X.assign(y=X["a"] + X["b"] ** 2)
RESULTS = "method,repeat,nll,accuracy\nbase,0,0.5,0.8\nswag,0,0.4,0.9\n"


@pytest.fixture(scope="module")
def model():
    return uqstudy.UQRegressor("linear").fit(X, ROWS["y"])


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("saved") / "export")
    return folder


@pytest.fixture(autouse=True)
def workplace(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(saved, "export")
    (ROWS + 0.01).to_csv("rows.csv", index=False)  # which did not train the model
    put("study/reports/results.csv", RESULTS)


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def everything():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def refused(command, message):
    before = everything()
    with pytest.raises(SystemExit, match=message):
        main(command.split())
    assert everything() == before


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("name", ["april.csv", "data/model/notes.txt", "data/raw/a.csv", ".env"])
def test_an_export_replaces_no_folder_that_holds_other_files(model, earlier, name):
    if earlier:
        shutil.copytree("export", "april")
    put(f"april/{name}", ROWS.to_csv(index=False))
    refused(f"recalibrate export april/{name} -o april", f"april holds {name}")
    with pytest.raises(uqstudy.UserError, match=f"april holds {name}"):
        model.save("april")
    assert Path("april", name).exists()


def test_files_that_only_have_an_exports_names_are_not_ours():
    put("mine/requirements.txt")
    put("mine/data/model/card.json", "{}")
    refused("recalibrate export rows.csv -o mine", "no part of an export")


def test_an_export_replaces_an_earlier_one_or_an_empty_folder():
    Path("april").mkdir()
    for coverage in (0.8, 0.95):
        main(f"recalibrate export rows.csv -o april --coverage {coverage}".split())
        assert uqstudy.load_export("april").metadata.calibrator.coverage == coverage


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict export rows.csv -o rows.csv", "is an input"),
        ("predict export rows.csv -o link.csv", "is an input"),
        ("predict export rows.csv -o mine.py --network mine.py:build", "is an input"),
        ("predict export rows.csv -o study", "is a folder"),
        ("predict export rows.csv -o export/MLmodel", "inside the export"),
        ("predict export rows.csv -o other/data/scored.csv", "inside the export"),
        ("predict export rows.csv -o shortcut/scored.csv", "inside the export"),
        ("monitor export rows.csv -o export", "inside the export"),
        ("monitor export rows.csv -o rows.csv", "is a file"),
        ("compare study -o export/paper", "inside the export"),
        ("recalibrate export rows.csv -o other/newer", "inside the export"),
        ("recalibrate export rows.csv -o rows.csv", "is a file"),
        ("recalibrate export rows.csv -o .", "overlaps the export"),
        ("init export/study", "inside the export"),
        ("predict export rows.csv -o notes.yaml", "notes.yaml would be overwritten"),
        ("predict export rows.csv -o locked.csv", "read-only"),
        ("predict export parts -o parts/scored.parquet", "a part of the input"),
        ("predict export parts -o parts/new/scored.csv", "a part of the input"),
        ("predict export rows.csv -o study/params.yaml", "belongs to the study"),
        ("predict export rows.csv -o study/data/raw/rows.csv", "belongs to the study"),
        ("predict export rows.csv -o study/reports/results.csv", "belongs to the study"),
        ("predict export rows.csv -o study/models/base/scored.csv", "belongs to the study"),
    ],
)
def test_an_output_is_no_input_and_lies_in_no_export(command, message):
    for name in ("mine.py", "notes.yaml", "locked.csv", "study/params.yaml", "study/dvc.yaml"):
        put(name)
    Path("locked.csv").chmod(0o444)
    Path("parts").mkdir()
    ROWS.to_parquet("parts/0.parquet")
    shutil.copytree("export", "other")
    Path("link.csv").symlink_to("rows.csv")
    Path("shortcut").symlink_to("export")
    refused(command, message)


def test_the_one_file_that_is_named_is_replaced_and_keeps_its_mode_and_its_links():
    put("scored.csv")
    Path("scored.csv").chmod(0o600)
    Path("latest.csv").symlink_to("scored.csv")
    for name in ("latest.csv", "scored.csv", "scored.txt", "scored.txt"):
        main(["predict", "export", "rows.csv", "-o", name])
        assert len(pd.read_csv(name)) == len(pd.read_csv("scored.csv")) == len(ROWS)
    assert Path("latest.csv").is_symlink()
    assert Path("scored.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["requirements.txt", "MLmodel", "data/model/card.json"])
def test_an_export_that_was_edited_is_not_replaced(name):
    shutil.copytree("export", "april")
    put(f"april/{name}", Path("april", name).read_text() + "\n\n")
    refused("recalibrate export rows.csv -o april", f"april/{name} was edited")


def test_the_working_folder_is_not_replaced(monkeypatch):
    Path("april").mkdir()
    monkeypatch.chdir("april")
    refused("recalibrate ../export ../rows.csv -o .", "holds the working folder")


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("monitor export rows.csv -o out", "monitor.html monitor.json"),
        ("compare study -o out", "compare.html compare.md compare.csv compare.tex ranks.png"),
    ],
)
def test_pages_are_written_beside_other_files_and_replace_only_their_like(command, names):
    put("out/notes.txt")
    for _ in range(2):
        main(command.split())
    assert {file.name for file in Path("out").iterdir()} == {"notes.txt", *names.split()}
    for file in (Path("out", name) for name in names.split()):
        ours = file.read_bytes()
        put(file)
        refused(command, f"{file} would be overwritten")
        file.write_bytes(ours)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_model_is_saved_over_a_model_only(name):
    (model,) = fit("base", training={"epochs": 1}).models
    put("model/notes.txt")
    for _ in range(2):
        model.save("model")
    put(f"theirs/{name}")
    with pytest.raises(uqstudy.UserError, match=f"{name} would be overwritten"):
        model.save("theirs")
    assert Path("theirs", name).read_text() == Path("model/notes.txt").read_text() == "mine"


def test_a_study_stops_before_dvc_would_delete_a_file_of_the_users():
    study = Study(Path("mine").resolve(), "--example", "gap")
    shutil.copytree("export", study.folder / "export")
    put("mine/reports/figures/mine.png")
    assert "figures/mine.png is no part of the study" in study.run("dvc", "repro", succeeds=False)
    Path("mine/reports/figures/mine.png").unlink()
    folders = "export", "models/base", "models/swag/repeat_0", "reports/figures/old", "build/data"
    for file in (Path("mine", folder, "notes.txt") for folder in folders):
        put(file)
        with pytest.raises(SystemExit, match=f"{file.relative_to('mine')} is no part of the"):
            study.stages("check")
        file.unlink()
    study.stages("check")
    put("mine/export/requirements.txt")
    with pytest.raises(SystemExit, match=r"requirements\.txt was edited"):
        study.stages("check")


KILLED_INIT = """
import os, subprocess, sys
from dvc.repo import Repo
from uqstudy.cli import main
def killed_after(step):
    return lambda *arguments, **options: (step(*arguments, **options), os.kill(os.getpid(), 9))
steps = {"git": (subprocess, "run"), "dvc init": (Repo, "init"), "dvc add": (Repo, "add")}
owner, name = steps[sys.argv[1]]
step, killing = getattr(owner, name), killed_after(getattr(owner, name))
if owner is subprocess:
    subprocess.run = lambda command, **options: (killing if "rev-parse" in command else step)(
        command, **options
    )
else:
    setattr(owner, name, killing)
main(sys.argv[2:])
"""


@pytest.mark.parametrize("after", ["git", "dvc init", "dvc add"])
def test_init_runs_again_after_a_kill(after):
    put("new/notes.txt")
    init = ["init", "new", "--data", "rows.csv", "--target", "y"]
    assert subprocess.run([sys.executable, "-c", KILLED_INIT, after, *init]).returncode == -9
    written = Path("new/params.yaml").read_text()
    put("new/params.yaml", f"# mine\n{written}")
    refused(" ".join(init), r"already has params\.yaml, and")
    put("new/params.yaml", written[:100])
    main(init)
    study = Study.at(Path("new").resolve())
    assert study.run("git", "status", "--short") == "?? notes.txt\n"
    assert (study.text("params.yaml"), study.text("notes.txt")) == (written, "mine")
    refused(" ".join(init), "already has")


@pytest.mark.parametrize("step", ["rename", "replace"])
def test_an_interruption_while_folders_change_places_leaves_the_old_one(step, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    before = everything()
    monkeypatch.setattr(Path, step, interrupted)
    with pytest.raises(KeyboardInterrupt), atomic_write(Path("export")) as draft:
        put(draft / "new")
    assert everything() == before


KILLED = """
import os, sys
from pathlib import Path
from uqstudy.files.writing import atomic_write
Path.replace = lambda *_: os.kill(os.getpid(), 9)
with atomic_write(Path("scored.csv")) as file, atomic_write(Path("export")) as folder:
    file.write_text("half")
    folder.mkdir()
"""


def test_the_next_run_clears_up_after_a_kill():
    before = everything()
    assert subprocess.run([sys.executable, "-c", KILLED], check=False).returncode == -9
    assert len([name for name in os.listdir() if name.startswith(".")]) == 3  # noqa: PTH208
    for name in ("export", "scored.csv"):
        with pytest.raises(ZeroDivisionError), atomic_write(Path(name)):
            print(1 / 0)
    assert everything() == before
    assert not list(Path().glob(".*"))
