"""How much memory training takes, and how members are grouped to stay within a budget."""

import math

from uqstudy.training.batches import BatchSource, even_ranges


def training_bytes(weights: int, row: int, rows: int, batch_size: int, copies: int = 0) -> int:
    """Estimates one member's memory from the bytes of its weights and of one row's activations.

    `copies` counts further copies of the weights, such as SWAG's snapshots.
    """
    with_optimizer = (10 + copies) * weights  # gradients, moments, the best epoch, a checkpoint
    shuffles = 24 * rows
    return with_optimizer + shuffles + row * max(2 * min(batch_size, rows), 512)


def member_groups(members: int, train: BatchSource, largest: int) -> list[range]:
    """Splits the members into nearly equal groups of at most `largest`, where that is possible.

    A group holds all the members of one or more sources of rows, or some members of one source.
    """
    per_source = members // train.sources
    if largest >= per_source or train.inseparable:
        sources = _ranges(0, train.sources, largest // per_source)
        return [range(own.start * per_source, own.stop * per_source) for own in sources]
    starts = range(0, members, per_source)
    return [group for start in starts for group in _ranges(start, per_source, largest)]


def _ranges(start: int, count: int, largest: int) -> list[range]:
    return even_ranges(start, count, math.ceil(count / max(1, largest)))
