"""Trains all repeats of one method."""

from uqstudy.data.prepared import Prepared
from uqstudy.study.layout import CHECKPOINTS, MODELS, PREPARED
from uqstudy.study.trained import train_method


def main(key: str) -> None:
    trained = train_method(key, Prepared.load(PREPARED), MODELS, CHECKPOINTS / "train")
    print(f"Trained {key}: {trained.history.seconds / len(trained.models):.2f} s for each repeat")
