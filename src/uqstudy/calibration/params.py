"""The numbers that calibration finds for one model. An export stores them."""

from uqstudy.config.options import Options

UNFAMILIAR_SHARE = 0.05  # about this share of ordinary rows is flagged


class RecallThreshold(Options):
    code: int  # of the class
    probability: float  # from which that class is the decision


class CalibrationParams(Options):
    factor: float  # the temperature, or the stretch of a real target's distribution
    coverage: float
    bound: float | None  # None: no guarantee, and sets and intervals are the model's own
    max_error: float | None
    threshold: float | None  # None: every row is accepted, or none if `max_error` is set
    notes: list[str]
    # Only in exports without a novelty detector: the uncertainty above which a row is unfamiliar.
    unfamiliar_above: float | None = None
    disagreement_above: float | None = None  # the epistemic share above which it is unfamiliar
    class_bounds: list[float] | None = None  # in place of `bound`, with `coverage_by: class`
    group_column: str | None = None
    group_bounds: dict[str, float] = {}  # by the value of that column. Others get `bound`
    target_range: list[float | None] | None = None
    costs: list[list[float]] | None = None  # [true class][decision]
    recall: RecallThreshold | None = None
