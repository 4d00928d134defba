"""Reference methods: the models that a user would train instead of a network.

Each has a file and a line in `REFERENCES`. They take tables only.
"""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.config.options import by_kind
from uqstudy.models.references import boosted_trees, estimator, forest, linear
from uqstudy.models.references.reference import Reference

REFERENCES: dict[str, type[Reference]] = {
    "linear": linear.Linear,
    "forest": forest.Forest,
    "boosted_trees": boosted_trees.BoostedTrees,
    "estimator": estimator.Estimator,
}
AnyReference = Annotated[SerializeAsAny[Reference], by_kind(REFERENCES)]
