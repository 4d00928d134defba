"""What a method costs to train, to store and to predict with."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from statistics import median
from timeit import repeat
from typing import Any, TypeVar

import pandas as pd
from numpy.typing import NDArray

from uqstudy.data.rows import EncodedRows
from uqstudy.models.predictor import TrainedMethod
from uqstudy.shipping.export import Export

Key = TypeVar("Key")
ROUNDS = 3
TIMED_CALLS = 15  # for each method, shared among its repeats


def fixed_costs(trained: TrainedMethod) -> dict[str, float]:
    """The costs of one repeat. Those that are not known are left out."""
    counted, repeats = trained.models[0].costs(), len(trained.models)
    costs = {
        "train_seconds": trained.history.seconds / repeats,
        "train_flops": trained.history.flops / repeats or None,
        "predict_flops": counted.predict_flops,
        "parameters": counted.parameters,
    }
    return {name: value for name, value in costs.items() if value is not None}


def latencies_ms(
    exports: Mapping[Key, Sequence[Export]], encoded: NDArray[Any]
) -> dict[Key, list[float]]:
    """Returns each export's median time from one raw row to its answer.

    Models take turns, so that a busy moment of the machine slows them all alike. An encoder is
    the same for all and is timed apart, so with one the time starts at the row `encoded`.
    """
    times: dict[Key, list[list[float]]] = {key: [[] for _ in own] for key, own in exports.items()}
    for _, (key, own) in product(range(ROUNDS), exports.items()):
        schema = own[0].metadata.inputs
        row, features = (
            pd.DataFrame([schema.example()]),
            EncodedRows({}, encoded, schema.status(encoded)),
        )
        for export, seconds in zip(own, times[key], strict=True):
            run = (
                partial(export.answer, features) if schema.encoder else partial(export.predict, row)
            )
            run()  # brings its weights back into the processor's cache
            calls = max(1, TIMED_CALLS // (ROUNDS * len(own)))
            seconds += repeat(run, number=1, repeat=calls)
    return {
        key: [1000 * median(seconds) + own[0].model.costs().recorded_ms for seconds in times[key]]
        for key, own in exports.items()
    }
