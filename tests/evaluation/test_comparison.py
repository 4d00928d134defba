from dataclasses import replace

import numpy as np
import pytest
from problems import results_of, trained_study

from uqstudy.calibration.params import CalibrationParams
from uqstudy.data.prepared import Part
from uqstudy.evaluation.comparison import compare
from uqstudy.evaluation.decision import Candidate, decide
from uqstudy.report import prose

NOISE = np.random.default_rng(0).normal(size=(3, 200))
SYNTHETIC = {"data": {"source": "synthetic", "rows": 1500}, "network": {"hidden": [16, 16]}}


def candidate(key, nll, cost):
    costs = {"latency_ms": cost, "predict_flops": cost, "train_flops": cost}
    return Candidate(key, nll, costs, CalibrationParams.model_construct(threshold=None, notes=[]))


def test_the_cheaper_method_wins_a_tie_and_the_better_one_a_clear_lead():
    base = candidate("base", NOISE, 1)
    tie = decide([base, candidate("big", NOISE[:, ::-1] - 0.01, 5)], None)
    lead = decide([base, candidate("big", NOISE - 0.01, 5)], None)
    assert [(d.method, d.runner_up) for d in (tie, lead)] == [("base", "big"), ("big", "base")]
    assert "0.010 lower, for 5× the FLOPs" in tie.given_up


def test_the_latency_limit():
    candidates = [candidate("base", NOISE, 1), candidate("big", NOISE - 1, 5)]
    tight, impossible = decide(candidates, 2), decide(candidates, 0.5)
    assert (tight.method, impossible.method) == ("base", None)
    assert "Over the limit of 2 ms: big" in tight.reason
    assert "Nothing fits" in impossible.reason


def test_shuffled_test_labels_change_no_choice():
    settings, data, trained = trained_study(
        **SYNTHETIC,
        repeats=2,
        training={"epochs": 10},
        methods={"full_ensemble": {"combine": "softmax"}, "swag": {"epochs": 3}},
        evaluation={"max_error": 0.35},
    )
    test = data.parts["test"]
    shuffled = replace(data, parts=data.parts | {"test": Part(test.x, np.roll(test.y, 1))})
    true, false = (compare(trained, rows, settings.evaluation, 0) for rows in (data, shuffled))
    assert true.decision == false.decision
    assert true.decision.threshold is not None
    for key, method in true.methods.items():
        assert method.bounds == false.methods[key].bounds
        assert method.means["accuracy"] > false.methods[key].means["accuracy"] + 0.1


def test_collapsed_members_are_warned_of():
    methods = {
        "full_ensemble": {},
        "still": {"kind": "swag", "lr": 1e-6, "epochs": 2},
        "linear": {"kind": "sub_ensemble", "head_layers": 1},
    }
    training = {"epochs": 60, "keep": "last", "lr": 0.01}
    results = results_of(**SYNTHETIC, repeats=1, training=training, methods=methods)
    assert "The members of still and linear have collapsed" in prose.warnings(results)[0]


def test_on_digits_every_method_is_accurate_and_the_ensemble_beats_the_base():
    from uqstudy.scaffold.presets import EXAMPLES

    results = results_of(**EXAMPLES["digits"], repeats=1)
    means = {key: method.means for key, method in results.methods.items()}
    assert min(own["accuracy"] for own in means.values()) > 0.93
    assert means["full_ensemble"]["nll"] < means["base"]["nll"]
    assert means["full_ensemble"]["ood_auroc"] > 0.75
    assert "epistemic" not in means["base"]
    assert means["base"]["parameters"] == 65 * 128 + 129 * 128 + 129 * 10
    assert means["full_ensemble"]["predict_flops"] == 5 * 2 * 128 * (64 + 128 + 10)
    assert means["sub_ensemble"]["predict_flops"] == 2 * 128 * (64 + 5 * (128 + 10))
    assert means["base"]["train_flops"] == 3 * 30 * 1078 * means["base"]["predict_flops"]
    accuracy = results.methods["base"].lines["shift_noise_accuracy"].y
    assert accuracy[0] == pytest.approx(means["base"]["accuracy"])
    assert accuracy[-1] < accuracy[0] - 0.2
    assert not prose.warnings(results)
