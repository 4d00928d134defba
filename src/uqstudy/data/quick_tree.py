"""How well one decision tree predicts held-out rows: a quick look, before anything trains."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqstudy.data.splitting import Fold


def a_tree_reaches(score: float, x: NDArray[Any], y: NDArray[Any], folds: Sequence[Fold]) -> bool:
    """Whether it reaches this R², or for classes this balanced accuracy."""
    # Most fail on the first fold, which saves the others' time.
    return _score(x, y, folds[:1]) >= score and _score(x, y, folds) >= score


def _score(x: NDArray[Any], y: NDArray[Any], folds: Sequence[Fold]) -> float:
    from sklearn.metrics import r2_score, recall_score
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    is_real = y.dtype.kind == "f"
    tree = (DecisionTreeRegressor if is_real else DecisionTreeClassifier)(
        max_depth=12, random_state=0
    )
    guess = np.concatenate(
        [tree.fit(x[training], y[training]).predict(x[held_out]) for training, held_out in folds]
    )
    true = np.concatenate([y[fold.validation] for fold in folds])
    if true.min() == true.max():
        return 0.0
    if is_real:
        return float(r2_score(true, guess))
    return float(recall_score(true, guess, labels=np.unique(true), average="macro"))
