"""Finds the task of a target."""

from uqstudy.tasks.classification import Classification
from uqstudy.tasks.regression import Regression
from uqstudy.tasks.task import Task


def task_of(classes: list[str] | None) -> Task:
    return Classification(classes) if classes else Regression()
