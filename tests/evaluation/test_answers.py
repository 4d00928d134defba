"""Each model predicts once, and its stored answers are what it would say again."""

import pytest
import torch
from problems import fit, problem_for
from studies import Study

from uqstudy import ClassPredictive
from uqstudy.distributions.outputs import OUTPUTS
from uqstudy.distributions.stored import StoredPredictive
from uqstudy.evaluation.method import MethodEvaluator
from uqstudy.files.tensors import mapped, write_mappable
from uqstudy.models.loading import SavedModel
from uqstudy.options import parse


@pytest.mark.parametrize("output", OUTPUTS)
def test_any_rows_of_the_stored_answers_are_the_models_own(output, tmp_path):
    model = fit({"kind": "full_ensemble", "members": 2}, output, training={"epochs": 1}).models[0]
    x, y = problem_for(output)(50, seed=3)
    write_mappable(tmp_path / "answers", StoredPredictive.of(map(model.predict, x.split(20))))
    stored = parse(StoredPredictive, mapped(tmp_path / "answers")).at(slice(5, 45, 3))
    fresh, targets = model.predict(x[5:45:3]), y[5:45:3]
    for name in ("mean", "aleatoric", "epistemic"):
        torch.testing.assert_close(
            getattr(stored, name), getattr(fresh, name), rtol=1e-3, atol=1e-5
        )
    torch.testing.assert_close(stored.log_prob(targets), fresh.log_prob(targets), rtol=0, atol=1e-4)


def test_many_members_times_many_classes_are_not_held_whole():
    logits = 4 * torch.randn(1, 100, 300).double() + torch.randn(30, 100, 300).double()
    whole = ClassPredictive(logits, torch.full((30,), 1 / 30).double())
    stored = StoredPredictive.of([whole])
    assert sum(values.nbytes for values in stored.by_row.values()) < logits.float().nbytes / 10
    for factor in (1, 0.7):
        exact, kept = whole.tempered(factor), stored.at(slice(None)).tempered(factor)
        torch.testing.assert_close(kept.probs, exact.probs, rtol=1e-5, atol=0)
        assert 0.85 < kept.epistemic.mean() / exact.epistemic.mean() <= 1


def test_evaluation_needs_no_weights_but_to_time_them(tmp_path, monkeypatch):
    study = Study(tmp_path, "--example", "diabetes")
    study.set(repeats=2, training__epochs=2, methods={"full_ensemble": {}, "linear": {}})
    study.stages("check", "prepare", "train base", "train full_ensemble", "train linear")
    costs = MethodEvaluator._costs
    timing = []

    def timed(*arguments):
        timing.append(True)
        try:
            return costs(*arguments)
        finally:
            timing.pop()

    def loaded(model):
        assert timing, "a model was asked again"
        return load(model)

    load = SavedModel.loaded.func
    monkeypatch.setattr(SavedModel, "loaded", property(loaded))
    monkeypatch.setattr(MethodEvaluator, "_costs", timed)
    monkeypatch.setattr("uqstudy.study.stages.evaluate._importance", lambda *_: [])  # it ships
    study.stages("evaluate")
    assert set(study.json("reports/metrics.json")) >= {"base", "full_ensemble", "linear", "blend"}
