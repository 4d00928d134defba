"""Predicting classes: sets, decisions, and the metrics of probabilities."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqstudy.data.rows import Rows
from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.predictive import Predictive, entropy_split
from uqstudy.tasks import statistics
from uqstudy.tasks.statistics import Values, Weights, mean
from uqstudy.tasks.task import Answers, Columns, MixtureLoss, Outcome, Scores, Task, json_lists

if TYPE_CHECKING:
    from uqstudy.calibration.calibrator import Calibrator
    from uqstudy.calibration.settings import Evaluation

ROWS_FOR_A_POINT = 5  # in the figure of reliability


class ClassAnswers(Answers[ClassPredictive]):
    """The answers for classes: probabilities, a set and a decision."""

    negligible = 0.05

    @cached_property
    def sets(self) -> Tensor:
        """Whether each class is in each row's set: (rows, classes). No set is empty."""
        if not self.calibrator.holds_decision:
            return self._likely_classes
        classes = torch.arange(self.predictive.probs.shape[1])
        return self._likely_classes | (self.decision[:, None] == classes)

    @property
    def _likely_classes(self) -> Tensor:
        rules = self.calibrator
        probs = self.predictive.probs
        if rules.bound is None:
            # The fewest classes that hold enough probability, with no guarantee.
            ranked, order = probs.sort(descending=True, stable=True)
            needed = ranked.cumsum(-1) - ranked < rules.coverage
            return torch.zeros_like(needed).scatter(1, order, needed)
        sets = self._conformal_scores <= self.bounds
        likeliest = self.predictive.prediction[:, None]
        added = likeliest == torch.arange(probs.shape[1])
        return sets | (added if rules.holds_likeliest else added & ~sets.any(1, keepdim=True))

    @cached_property
    def decision(self) -> Tensor:
        """The class of least expected cost, unless the recall threshold overrules it."""
        probs = self.predictive.probs
        decided = self.predictive.prediction
        if (costs := self.calibrator.costs) is not None:
            decided = (probs @ probs.new_tensor(costs)).argmin(1)
        if (recall := self.calibrator.recall) is not None:
            decided = decided.where(probs[:, recall.code] < recall.probability, recall.code)
        return decided

    @property
    def doubt(self) -> Tensor:
        return 1 - self.predictive.probs.gather(1, self._certified[:, None])[:, 0]

    @property
    def nonconformity(self) -> Tensor:
        return self._of_target(self._conformal_scores)

    @property
    def _conformal_scores(self) -> Tensor:
        """The score of every class: (rows, classes)."""
        return 1 - self.predictive.probs

    @property
    def covered(self) -> Tensor:
        return self._of_target(self.sets)

    @property
    def wrong(self) -> Tensor:
        return self._certified != self.y

    @property
    def errors(self) -> Tensor:
        return (self.predictive.prediction != self.y).double()

    @property
    def expected_squared_errors(self) -> Tensor:
        return 1 - self.predictive.confidence

    @property
    def expected_outcome(self) -> Outcome | None:
        if (positive := self.calibrator.positive) is None:
            return None
        chance = self.predictive.probs[:, positive]
        return Outcome((self.y == positive).double(), chance, chance * (1 - chance))

    def explained(self, unaltered: Self) -> Tensor:
        """The log-odds of the class that is explained for the unaltered row."""
        classes = unaltered._explained_class.repeat(len(self.rows) // len(unaltered.rows))
        return self.predictive.probs.gather(1, classes[:, None])[:, 0].logit(1e-12)

    @property
    def explained_name(self) -> NDArray[Any]:
        return self.task.named(self._explained_class.numpy())

    @property
    def _explained_class(self) -> Tensor:
        """The positive class in every row or, among several classes without one, the decision."""
        positive = self.calibrator.positive
        return self.decision if positive is None else torch.full_like(self.decision, positive)

    def _task_columns(self, epistemic: Tensor) -> tuple[Columns, Columns]:
        predictive = self.predictive
        names = np.array(self.task.classes, dtype=object)
        return {
            "prediction": names[predictive.prediction.numpy()],
            "confidence": predictive.confidence,
            **{f"p_{name}": p for name, p in zip(names, predictive.probs.numpy().T, strict=True)},
            "aleatoric": predictive.aleatoric,
            "epistemic": epistemic,
            "prediction_set": json_lists(self.sets.numpy(), names),
        }, {"decision": names[self.decision.numpy()]}

    def _task_tensors(self) -> dict[str, Tensor]:
        tensors = {
            "in_set": self.sets,
            "decision": self.decision,
            "aleatoric": self.predictive.aleatoric,
        }
        return {"probabilities": self.predictive.probs} | tensors

    def _task_scores(self) -> dict[str, Tensor | None]:
        probs = self.predictive.probs
        return {
            "accuracy": 1 - self.errors,
            "confidence": self.predictive.confidence,
            "brier": probs.square().sum(1) - 2 * self._of_target(probs) + 1,
            "set_size": self.sets.sum(1),
            "cost": self.cost_of(self.decision),
            "_prediction": self.predictive.prediction,
            "_decision": self.decision,
            "_target": self.y,
            "_probs": probs,
        }

    @property
    def _certified(self) -> Tensor:
        by_decision = self.calibrator.certifies == "decision"
        return self.decision if by_decision else self.predictive.prediction

    def _of_target(self, by_class: Tensor) -> Tensor:
        return by_class.gather(1, self.y[:, None])[:, 0]


class Classification(Task):
    """The task of predicting one class."""

    name = "classification"
    answers_type = ClassAnswers
    classes: list[str]
    flops_per_output = 2000

    def allowed_error_rate(self, calibrator: "Calibrator") -> float:
        return calibrator.max_error or 0

    def quality(self, errors: Values, weights: Weights) -> float:
        return 1 - mean(errors, weights)

    def overall_error(self, mean_squared_error: float) -> float:
        return mean_squared_error

    def positive_class(self, train: Rows, settings: "Evaluation") -> int | None:
        """The class to detect: that of `min_recall` or, of two, the costlier or else the rarer."""
        if settings.min_recall or len(self.classes) != 2:
            return settings.recall_class(self.classes)
        costs = settings.cost_matrix(self.classes)
        counts = np.bincount(train.y, train.weight, 2)
        return max((1, 0), key=lambda code: (costs[code][1 - code] if costs else 0, -counts[code]))

    def summarise(self, scores: Scores, train: Rows, settings: "Evaluation") -> dict[str, float]:
        """The metrics of decisions and confidence.

        Recall and its like are of the positive class or, without one, means over the classes.
        """
        y = scores["_target"]
        probs = scores["_probs"]
        decided = scores["_decision"]
        positive = self.positive_class(train, settings)
        weights = None if train.weight is None else scores["_weight"]
        by_class = [
            statistics.one_against_rest(y == code, decided == code, probs[:, int(code)], weights)
            for code in (np.unique(y) if positive is None else [positive])
        ]
        return {
            name: float(np.mean([of_class[name] for of_class in by_class])) for name in by_class[0]
        } | {
            "ece": statistics.ece(scores["confidence"], scores["accuracy"], weights),
            "aurc": statistics.aurc(1 - scores["confidence"], scores["_error"], weights),
        }

    def kept_scores(self, scores: Scores, train: Rows, settings: "Evaluation") -> Scores:
        kept = {name: values for name, values in scores.items() if name != "_probs"}
        if (positive := self.positive_class(train, settings)) is not None:
            kept["_positive"] = scores["_probs"][:, positive].copy()
        return kept

    def calibration_curves(self, scores: Scores, repeats: int) -> dict[str, tuple[Any, Any]]:
        by_row = scores["confidence"], scores["accuracy"], scores["_weight"]
        return {"reliability": reliability_curve(*by_row, repeats)}

    def guessing_quality(self, train: Rows, rows: Rows) -> float:
        return mean(rows.y == np.bincount(train.y, train.weight).argmax(), rows.weight)

    def gain_over_guessing(self, scores: Scores, train: Rows, rows: Rows) -> Values:
        gain: Values = scores["accuracy"] - (rows.y == np.bincount(train.y, train.weight).argmax())
        return gain

    def guessing_nll(self, train: Rows, rows: Rows) -> Values:
        counts = np.bincount(train.y, train.weights / train.weights.mean(), len(self.classes)) + 0.5
        return -np.log(counts / counts.sum())[rows.y]

    def loss_terms(self, answers: ClassAnswers) -> Scores:
        wrong = answers.predictive.wrong_label_log_prob(answers.y)
        terms = {"true": (-answers.nll).exp().numpy(), "wrong": wrong.exp().numpy()}
        return terms | {"weight": answers.rows.weights}

    def mixture_loss(self, methods: Sequence[Scores]) -> MixtureLoss:
        """The mean NLL, counting one more row that has a wrong label.

        Without that row, the most overconfident model would win where no row is misclassified.
        """
        probs = np.stack([[method["true"], method["wrong"]] for method in methods], -1)
        shares = methods[0]["weight"] / methods[0]["weight"].sum()

        def loss(weights: Values) -> float:
            true, wrong = -np.log((probs @ weights).clip(1e-300)) @ shares
            return float((len(shares) * true + wrong) / (len(shares) + 1))

        return loss

    def row_losses(self, terms: Scores) -> Values:
        true, wrong = (-np.log(terms[name].clip(1e-300)) for name in ("true", "wrong"))
        return (len(true) * true + mean(wrong, terms["weight"])) / (len(true) + 1)

    def averaging_gain(self, models: Sequence[Predictive], loss: float) -> float:
        return float(entropy_split(torch.stack([model.mean for model in models])).epistemic.mean())


def reliability_curve(
    confidence: Values, right: Values, weights: Values, repeats: int
) -> tuple[Values, Values]:
    """The mean confidence and the accuracy, in each bin that has enough rows."""
    claimed, accuracy, counts = statistics.reliability(confidence, right, weights / weights.mean())
    enough = counts >= min(ROWS_FOR_A_POINT * repeats, counts.max())
    return claimed[enough], accuracy[enough]
