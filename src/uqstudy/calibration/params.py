"""The numbers that calibration finds for one model."""

from uqstudy.config.options import Options

UNFAMILIAR_SHARE = 0.05  # of held-out rows lie above `unfamiliar_above`


class CalibrationParams(Options):
    factor: float  # the temperature, or the stretch of a real target's distribution
    coverage: float
    bound: float | None  # None: no guarantee, and sets and intervals are the model's own
    max_error: float | None
    threshold: float | None  # None: every row is accepted, or none if `max_error` is set
    unfamiliar_above: float
    notes: list[str]
