"""Warnings about data that would make a study look better than the model is."""

import numpy as np

from uqstudy.data.prepared import Part
from uqstudy.data.ties import step_between

LEAK_SCORE = 0.995
COMMON = 0.05  # a share of the rows
ROWS_EXAMINED = 10_000


def leaking_columns(train: Part, validation: Part, inputs: dict[str, slice]) -> list[str]:
    """Warns of columns that alone predict the validation targets almost perfectly."""
    from sklearn.metrics import r2_score, recall_score
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    real = train.y.dtype.kind == "f"
    train, validation = train.sample(ROWS_EXAMINED), validation.sample(ROWS_EXAMINED)
    x, y, held_x, held_y = train.x, train.y, validation.x, validation.y
    notes = []
    for name, columns in inputs.items() if len(inputs) > 1 else ():
        tree = (DecisionTreeRegressor if real else DecisionTreeClassifier)(random_state=0)
        guess = tree.set_params(max_depth=12).fit(x[:, columns], y).predict(held_x[:, columns])
        if real:
            score = r2_score(held_y, guess)
        else:
            score = recall_score(held_y, guess, labels=np.unique(held_y), average="macro")
        if score >= LEAK_SCORE and held_y.min() < held_y.max():
            notes.append(
                f"Column '{name}' alone gives the target away. If it will not be known when you "
                "predict, set it to ignored in data.columns."
            )
    return notes


def repeated_rows(parts: dict[str, Part], remedy: str) -> list[str]:
    """Warns of held-out rows that equal a training row."""
    known = set(_hashes(parts["train"]))
    held_out = [h for name, part in parts.items() if name != "train" for h in _hashes(part)]
    repeats = sum(h in known for h in held_out)
    if not repeats:
        return []
    return [
        f"{repeats:,} of {len(held_out):,} held-out rows repeat a training row. If they are "
        f"copies, they flatter every method: {remedy}."
    ]


def untrained_classes(train: Part, classes: list[str]) -> list[str]:
    counts = np.bincount(train.y, minlength=len(classes))
    absent = ", ".join(f"'{classes[code]}'" for code in np.flatnonzero(counts == 0)[:10])
    return [f"No training row has the class {absent}, so no method can learn it."] if absent else []


def ties(train: Part, target: str) -> list[str]:
    """Warns of a real target whose values repeat, on which a density could spike."""
    values, counts = np.unique(train.y, return_counts=True)
    if step := step_between(train.y):
        return [
            f"The target '{target}' has only {len(values)} distinct values. So that no density "
            f"wins by spiking on them, each counts as a range {step:.3g} wide, in training and in "
            "the NLL. If they are labels, set data.task to classification."
        ]
    if counts.max() < max(10, COMMON * len(train.y)):
        return []
    return [
        f"The target '{target}' is {values[counts.argmax()]:g} in "
        f"{counts.max() / len(train.y):.0%} of the training rows. A flexible density lowers its "
        "NLL by spiking there, so compare the methods by CRPS too."
    ]


def _hashes(part: Part) -> list[int]:
    return [hash((x.tobytes(), y)) for x, y in zip(part.x, part.y.tolist(), strict=True)]
