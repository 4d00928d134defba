"""What a method costs to train, to store and to predict with."""

from collections.abc import Sequence
from statistics import median
from time import perf_counter

import pandas as pd

from uqstudy.models.predictor import TrainedMethod
from uqstudy.shipping.export import Export

TIMED_CALLS = 60  # for each method, shared among its repeats


def fixed_costs(trained: TrainedMethod) -> dict[str, float]:
    model, repeats = trained.models[0], len(trained.models)
    return {
        "train_seconds": trained.history.seconds / repeats,
        "train_flops": trained.history.flops / repeats,
        **model.costs()._asdict(),
    }


def latencies_ms(exports: Sequence[Export], repeats: int) -> list[float]:
    """The median time from one raw row to its answer.

    Models take turns, so that a busy moment of the machine slows them all alike.
    """
    row = pd.DataFrame([exports[0].metadata.inputs.example()])
    times: list[list[float]] = [[] for _ in exports]
    for _ in range(3):
        for export, own in zip(exports, times, strict=True):
            export.predict(row)  # brings its weights back into the processor's cache
            for _ in range(max(1, TIMED_CALLS // (3 * repeats))):
                start = perf_counter()
                export.predict(row)
                own.append(perf_counter() - start)
    return [1000 * median(own) for own in times]
