"""Finds the task of a target."""

from uqstudy.networks.tensor_schema import ExportSchema
from uqstudy.tasks.classification import Classification
from uqstudy.tasks.counting import Counting
from uqstudy.tasks.regression import Regression
from uqstudy.tasks.task import Task


def task_of(schema: ExportSchema) -> Task:
    if schema.classes:
        return Classification(schema.classes)
    return Counting() if schema.task == "count" else Regression()
