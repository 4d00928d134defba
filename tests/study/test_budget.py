"""The estimate of a study's time, `--minutes`, and what the terminal says during a run."""

import re
from itertools import pairwise

import pytest
from customers import customers, save_clean
from studies import Study

from uqstudy import UserError
from uqstudy.distributions.target import Target
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import parse
from uqstudy.study.presets import for_table, split_for_table
from uqstudy.study.settings import Settings
from uqstudy.study.timing import duration
from uqstudy.study.timing.budget import estimate, within
from uqstudy.study.timing.work import Size


@pytest.fixture(autouse=True)
def known_machine(monkeypatch):
    monkeypatch.setattr(duration, "slowness", lambda: 1.0)


def table_of(rows, timed=False):
    data = {"source": "table", "target": "y", "split": split_for_table(rows)}
    preset = for_table(round(0.6 * rows), 12, "classification")
    others = {"repeats": 3, "export": {"refit": True}, "compute": {"workers": 2}}
    settings = parse(Settings, preset | others | {"data": data})
    return settings, Size(rows, 0, Target(classes=2), InputSpec(shape=[12]), timed)


@pytest.mark.parametrize("timed", [False, True])
def test_a_budget_is_met_by_counts_and_every_method_keeps_its_row(timed):
    settings, size = table_of(200_000, timed)
    studies = [within(minutes, settings, size)[0] for minutes in (1.5, 3, 8)]
    for minutes, study in zip((1.5, 3, 8), studies, strict=True):
        assert 0.55 < estimate(study, size) / (60 * minutes) <= 0.8
        assert list(study.methods) == list(settings.methods)
        assert "epochs" not in study.training.searched
        assert not timed or (study.export.refit and study.data.split.folds)
    assert all(a.tune.candidates <= b.tune.candidates for a, b in pairwise(studies))


def test_a_small_study_is_not_drawn_out():
    settings, size = table_of(1000)
    assert within(30, settings, size) == (settings, [])


def test_too_small_a_budget_names_one_that_works():
    settings, size = table_of(200_000)
    with pytest.raises(UserError, match="--minutes: even the smallest") as refusal:
        within(0.1, settings, size)
    least = float(re.search(r"at least ([\d.]+)\.$", str(refusal.value))[1])
    within(least, settings, size)
    with pytest.raises(UserError):
        within(least - 0.11, settings, size)


@pytest.mark.parametrize("minutes", ["0", "-1", "nan", "inf"])
def test_a_budget_is_a_positive_number(minutes, tmp_path):
    with pytest.raises(SystemExit, match="--minutes: should be a number above 0"):
        Study(tmp_path / "study", f"--minutes={minutes}")
    assert not (tmp_path / "study").exists()


def test_init_says_what_it_gave_up_and_the_stages_count_themselves(tmp_path, capsys):
    table = save_clean(customers(2500), tmp_path / "t.csv")
    study = Study(tmp_path / "study", "--data", table, "--target", "churned", "--minutes", 0.55)
    said, params = capsys.readouterr().out, study.params()
    assert f"training.epochs: {params['training']['epochs']}, for auto" in said
    assert re.search(r"The study will take about \d+ s on this CPU\.\n", said)
    study.set(methods={"linear": {}})
    study.stages("check", "prepare", "tune", "train base", "train linear", "evaluate")
    lines = re.findall(r"Stage (\d) of 9(, about \d+ s left)?\.", capsys.readouterr().err)
    assert [(int(number), bool(left)) for number, left in lines] == [
        (number, number > 2) for number in range(1, 7)
    ]
