"""The linear model, the forest and the boosted trees."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression

import uqstudy
from uqstudy.calibration.validation import Validation
from uqstudy.data.rows import Rows
from uqstudy.distributions.target import Target
from uqstudy.models.references import REFERENCES, ReferenceModel
from uqstudy.models.references.linear import PENALTIES
from uqstudy.models.references.reference import Problem
from uqstudy.models.references.tree_arrays import GrownForest, mean_histograms
from uqstudy.networks.inputs import InputSpec

KINDS = ["linear", "forest", "boosted_trees"]
INPUTS = InputSpec(shape=[4], categories=[6])


def rows(count, classes, seed):
    """A real target's noise is 1 where the second input is negative, and 3 elsewhere."""
    random = np.random.default_rng(seed)
    x = np.column_stack([random.normal(size=(count, 3)), random.integers(6, size=count)])
    y = 5 * x[:, 0] + 6 * (x[:, 3] % 2) + (1 + 2 * (x[:, 1] > 0)) * random.normal(size=count)
    return x.astype("f4"), np.digitize(y, [0, 6][: classes - 1]) if classes else 100 + y


def problem(classes, known_classes=None):
    train, validation = rows(1500, classes, 0), rows(400, classes, 1)
    target = (
        Target(classes=known_classes or classes)
        if classes
        else Target.of_values(torch.tensor(train[1]))
    )
    examples = (
        Rows.of(x, target.standardise(torch.tensor(y)).numpy()) for x, y in (train, validation)
    )
    return Problem(*examples, target, INPUTS, 0, None)


@cache
def fitted(kind, classes):
    return ReferenceModel.fit(REFERENCES[kind](), problem(classes))


@pytest.mark.parametrize("kind", KINDS)
class TestEveryReference:
    @pytest.mark.parametrize("classes", [2, 3])
    def test_its_probabilities_are_accurate_and_calibrated(self, kind, classes):
        (x, y), model, held = (
            rows(3000, classes, 2),
            fitted(kind, classes),
            problem(classes).validation,
        )
        predictive = model.predict(x).tempered(
            Validation([(model.predict(held.x), held)]).temperature
        )
        assert model.spec.temperature == 1  # so that "before calibration" is what it says
        accuracy = (predictive.prediction.numpy() == y).mean()
        assert accuracy > 0.78
        assert predictive.confidence.mean().item() == pytest.approx(accuracy, abs=0.035)

    def test_its_intervals_cover_and_trees_follow_the_noise(self, kind):
        x, y = rows(3000, 0, 2)
        predictive = fitted(kind, 0).predict(x)
        lower, upper = (bound.numpy() for bound in predictive.interval(0.9))
        assert 0.86 < ((lower < y) & (y < upper)).mean() < 0.97
        assert np.sqrt(np.mean((predictive.mean.numpy() - y) ** 2)) < 2.5  # the noise is 2.24
        noisy, quiet = (upper - lower)[x[:, 1] > 0].mean(), (upper - lower)[x[:, 1] < 0].mean()
        assert kind == "linear" or noisy > 1.2 * quiet

    @pytest.mark.parametrize("classes", [0, 2, 3])
    def test_a_loaded_model_answers_a_row_alone_as_in_a_batch(self, kind, classes, tmp_path):
        model, (x, y) = fitted(kind, classes), rows(600, classes, 2)
        model.save(tmp_path)
        loaded = uqstudy.load(tmp_path)
        alone = loaded.predict(x[-1:]).log_prob(torch.tensor(y[-1:]))
        torch.testing.assert_close(alone, model.predict(x).log_prob(torch.tensor(y))[-1:])
        assert loaded.costs() == model.costs()
        assert {path.name for path in tmp_path.iterdir()} == {"model.json", "weights.safetensors"}

    def test_a_class_without_training_rows_keeps_its_column(self, kind):
        model = ReferenceModel.fit(REFERENCES[kind](), problem(2, known_classes=3))
        probs = model.predict(rows(50, 2, 2)[0]).probs
        assert probs.shape == (50, 3)
        assert 0 < probs[:, 2].min() <= probs[:, 2].max() < 0.05


@pytest.mark.parametrize("sampled", [False, True])
def test_the_stored_forest_predicts_as_scikit_learns(sampled):
    (x, y), (new, _) = rows(500, 3, 0), rows(700, 3, 1)
    forest = ExtraTreesClassifier(20, min_samples_leaf=3, bootstrap=sampled, random_state=0).fit(
        x, y
    )
    trees, _ = GrownForest.of(forest, x).pruned(2, csr_array(np.eye(3)[y]), np.ones(len(y)))
    np.testing.assert_allclose(mean_histograms(trees, new), forest.predict_proba(new), atol=1e-6)


def test_a_pruned_tree_answers_from_the_first_small_node_on_a_rows_way():
    (x, y), (new, _) = rows(500, 3, 0), rows(100, 3, 1)
    forest = ExtraTreesClassifier(5, random_state=0).fit(x, y)
    expected = np.zeros((len(new), 3))
    for estimator in forest.estimators_:
        tree = estimator.tree_
        for row, path in enumerate(estimator.decision_path(new).tolil().rows):
            node = next((node for node in path if tree.n_node_samples[node] < 40), path[-1])
            expected[row] += tree.value[node, 0] / 5
    trees, _ = GrownForest.of(forest, x).pruned(40, csr_array(np.eye(3)[y]), np.ones(len(y)))
    np.testing.assert_allclose(mean_histograms(trees, new), expected, atol=1e-6)


def test_the_linear_model_is_logistic_regression_on_one_hot_categories():
    (x, y), (new, _) = rows(1500, 3, 0), rows(300, 3, 2)
    x_hot, new_hot = (np.column_stack([v[:, :3], np.eye(6)[v[:, 3].astype(int)]]) for v in (x, new))
    fits = (LogisticRegression(C=1 / penalty, max_iter=1000).fit(x_hot, y) for penalty in PENALTIES)
    ours = fitted("linear", 3).predict(new).probs.numpy()
    assert min(np.abs(ours - fit.predict_proba(new_hot)).mean() for fit in fits) < 0.003


@pytest.mark.parametrize("kind", ["linear", "boosted_trees"])
def test_a_logarithmic_model_follows_effects_that_multiply(kind, tmp_path):
    random = np.random.default_rng(0)
    x = random.uniform(-1.5, 1.5, size=(3000, 2)).astype("f4")
    y = torch.tensor(100 * np.exp(x.sum(1) + 0.2 * random.normal(size=3000)))
    target = Target.of_values(y)
    parts = (
        Rows.of(x[positions], target.standardise(y[positions]).numpy())
        for positions in np.split(np.arange(2000), [1500])
    )
    problem = Problem(*parts, target, InputSpec(shape=[2]), 0, None)
    smooth = {"extra_trees": True} if kind == "boosted_trees" else {}  # as tuning would choose
    ReferenceModel.fit(REFERENCES[kind](logarithmic=True, **smooth), problem).save(tmp_path)
    predictive = uqstudy.load(tmp_path).predict(x[2000:])
    true_mean = 100 * np.exp(x[2000:].sum(1) + 0.02)
    assert np.median(np.abs(predictive.mean.numpy() / true_mean - 1)) < 0.05
    assert np.median(predictive.sd.numpy() / true_mean) == pytest.approx(0.2, abs=0.03)
