"""The budget."""

import pytest
from problems import results_of
from studies import TIMINGS, Study

from uqstudy.distributions.target import Target
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import parse
from uqstudy.study.memory import estimate_memory
from uqstudy.study.settings import Settings


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"network__hidden": [16384] * 40}, "make the network smaller"),
        (
            {"network__hidden": [2048] * 2, "methods": {"big": {"kind": "swag", "samples": 900}}},
            "Lower methods.big.samples or repeats",
        ),
        ({"compute__memory_gb": 0.1}, "Raise the budget"),
    ],
)
def test_a_study_that_cannot_fit_is_refused_in_its_first_stage(changes, remedy, tmp_path):
    study = Study(tmp_path)
    study.set(**{"compute__memory_gb": 8, **changes})
    with pytest.raises(SystemExit, match=rf"compute\.memory_gb: .* needs about .* GB.*{remedy}"):
        study.stages("check")


def test_one_with_too_many_rows_is_refused_before_any_training(tmp_path):
    study = Study(tmp_path, "--example", "gap")
    study.set(data__rows=300_000, compute__memory_gb=1, methods={"mc_dropout": {"samples": 1000}})
    study.set(network__hidden=[4])
    study.stages("check", "prepare")
    with pytest.raises(SystemExit, match=r"Lower the shares in data\.split"):
        study.stages("train base")


def test_scoring_test_rows_in_chunks_changes_no_metric(monkeypatch):
    settings = {
        "repeats": 1,
        "data": {"source": "diabetes"},
        "training": {"epochs": 3},
        "evaluation": {"max_error": 200.0},
        "methods": {"full_ensemble": {"members": 2}},
    }
    whole = results_of(**settings).methods["full_ensemble"]
    monkeypatch.setattr("uqstudy.distributions.predictive.MAX_PARAMS_AT_ONCE", 100)
    chunked = results_of(**settings).methods["full_ensemble"]
    timings = dict.fromkeys(TIMINGS, 0)
    assert chunked.means | timings == pytest.approx(whole.means | timings, rel=1e-4)
    assert chunked.lines["members"].y == pytest.approx(whole.lines["members"].y)


def test_laplace_needs_the_memory_of_its_base():
    settings = parse(Settings, {"network": {"kind": "cnn"}, "methods": {"laplace": {}}})
    base, laplace = estimate_memory(
        settings.run_configs(), Target(classes=2), InputSpec(shape=[3, 64, 64])
    )
    assert sum(laplace.training(1000).values()) == sum(base.training(1000).values())
