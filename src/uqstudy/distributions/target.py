"""What outputs need to know about the training targets."""

import torch
from torch import Tensor

from uqstudy.data.ties import step_between
from uqstudy.errors import UserError
from uqstudy.options import Options, TaskName

KNOTS = 257
MIN_KNOT_GAP, ROWS_BETWEEN_KNOTS = 1e-5, 5


class Target(Options):
    """The number of classes or, for a real target, how it is standardised and binned."""

    classes: int | None = None
    centre: float = 0.0
    scale: float = 1.0
    knots: list[float] = []  # standardised cut points, with training rows between any two
    step: float = 0.0  # the gap between standardised values, if there are few; see `data.ties`

    @classmethod
    def of_values(cls, y: Tensor) -> "Target":
        y = y.double()
        if y.min() == y.max():
            raise UserError(
                f"The target is {y[0]:g} in every training row, so there is nothing to learn. "
                "Choose a target that varies."
            )
        centre, scale = float(y.mean()), float(y.std())
        z = (y - centre) / scale
        return cls(centre=centre, scale=scale, knots=_knots(z), step=step_between(z.numpy()))

    @property
    def task(self) -> TaskName:
        return "classification" if self.classes else "regression"

    def standardise(self, y: Tensor) -> Tensor:
        """Works in float64, so that a target far from zero keeps its digits."""
        if self.classes:
            return y.long()
        return ((y.double() - self.centre) / self.scale).to(torch.get_default_dtype())


def _knots(y: Tensor) -> list[float]:
    """Returns candidate bin edges: quantiles, spaced more closely in the tails.

    Each is moved to the middle of a gap between two distinct values, so that no bin is empty.
    """
    values, counts = y.unique(return_counts=True)
    gaps = values.diff()
    cuts = torch.cat([values[:1] - gaps[0] / 2, values[:-1] + gaps / 2, values[-1:] + gaps[-1] / 2])
    rows_below = torch.cat([counts.new_zeros(1), counts.cumsum(0)]).double()
    levels = (1 - torch.linspace(0, torch.pi, KNOTS, dtype=torch.float64).cos()) / 2
    # Rounded outwards and several rows apart, so that no training target can be read back.
    cuts[0], cuts[-1] = (10 * cuts[0]).floor() / 10, (10 * cuts[-1]).ceil() / 10
    knots, below = [float(cuts[0])], 0.0
    for place in torch.searchsorted(rows_below, levels * len(y)).tolist():
        knot, rows = float(cuts[place]), float(rows_below[place])
        apart = knot - knots[-1] > MIN_KNOT_GAP * max(1, abs(knot))  # even in float32
        if apart and min(rows - below, len(y) - rows) >= ROWS_BETWEEN_KNOTS:
            knots, below = [*knots, knot], rows
    return [*knots, float(cuts[-1])]
