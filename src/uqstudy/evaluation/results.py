"""The results of evaluation as plain numbers, which the report reads without importing torch."""

from statistics import fmean
from typing import Any

import numpy as np

from uqstudy.calibration.calibrator import Calibrator
from uqstudy.calibration.coverage import Coverage
from uqstudy.calibration.settings import Evaluation
from uqstudy.data.encoders.encoder import Encoder
from uqstudy.data.prepared import Summary
from uqstudy.evaluation.verdicts import Difference, Ranking
from uqstudy.options import BASE, BLEND, EXPORTED, STUDENT, Options, TaskName
from uqstudy.tasks.intervals import Estimate
from uqstudy.tasks.metrics import Terms, metric_named, terms_of
from uqstudy.training.history import LossCurve, Trial


class Line(Options):
    """A curve of a figure."""

    x: list[float]
    y: list[float]


def line(x: Any, y: Any) -> Line:
    """Builds a line from two arrays, leaving out the points that are not finite."""
    x = np.asarray(x, dtype=float)
    y = np.asarray(y, dtype=float)
    finite = np.isfinite(x) & np.isfinite(y)
    return Line(x=x[finite].tolist(), y=y[finite].tolist())


class PredictionCurve(Options):
    """A model's predictions along its only input."""

    x: list[float]
    y: list[float]
    density: list[list[float]]  # (y, x)
    mean: list[float]
    aleatoric_sd: list[float]
    epistemic_sd: list[float] | None


class GalleryRow(Options):
    """An image or a text that the report shows as an example."""

    content: str  # a PNG in base64, or a text
    truth: str
    prediction: str
    confidence: float


class MethodResults(Options):
    """All that the report shows of one method."""

    kind: str
    network: bool  # False for a reference method, the blend and the student
    output: str
    members: int
    version: str  # a hash of all that decides these results
    repeats: list[dict[str, float]]  # the metrics of each
    # Half-widths of the 95% intervals, over reruns and test rows together.
    margins: dict[str, float]
    validation_losses: list[list[float]]  # (folds or repeats, blocks), whose mean is that metric
    validation_nll: float  # calibrated
    collapsed: bool
    beats_guessing: bool  # clearly, on validation rows
    calibrators: list[Calibrator]  # of each repeat
    class_coverage: dict[str, list[float]]  # before and after calibration
    lines: dict[str, Line]
    curves: list[LossCurve]
    tuned: dict[str, Any]  # see `History`
    trials: list[Trial]
    prediction_curve: PredictionCurve | None

    @property
    def calibrator(self) -> Calibrator:
        return self.calibrators[0]

    @property
    def means(self) -> dict[str, float]:
        names = dict.fromkeys(name for metrics in self.repeats for name in metrics)
        return {name: fmean(self._values(name)) for name in names}

    @property
    def tuning_seconds(self) -> float:
        return sum(trial.seconds for trial in self.trials)

    def mean(self, name: str) -> float | None:
        return fmean(values) if (values := self._values(name)) else None

    def _values(self, name: str) -> list[float]:
        return [metrics[name] for metrics in self.repeats if name in metrics]


class BlendPart(Options):
    """One method in the blend."""

    method: str
    weight: float
    temperature: float  # applied to this part before mixing


class Teacher(Options):
    """The row of the report that the student learns from, as that would ship."""

    method: str
    temperature: float
    seed: int


class Form(Options):
    """One way to ship a row of the report."""

    models: int  # how many of its fold models are averaged
    latency_ms: float
    predict_cost: float


class RatedForm(Form):
    """A form, with how well it serves one purpose on held-out rows."""

    value: float  # of the purpose's metric
    by_block: list[float]  # that of one fold's model, for the luck in a difference


class Selection(Options):
    """The recommendation, with its reason."""

    method: str | None  # None: nothing fits the latency limit
    models: int = 0  # how many of its fold models are averaged
    purpose: str = "familiar"
    reason: str
    runner_up: str | None
    given_up: str | None
    threshold: float | None = None
    notes: list[str] = []


class Slice(Options):
    """The test rows with one value, or one range of values, of a column."""

    coverage: Coverage
    error: Estimate  # the share of wrong classes, or the mean absolute error
    size: float  # of a set or an interval, on average


class ForecastPart(Options):
    """The test rows of one series, or at some steps after their series' last training row."""

    label: str
    rows: int
    coverage: float
    error: float  # the MASE
    naive_error: float  # the same of repeating the last season, or else the last value


class Timeline(Options):
    """The export's results over time, beside those of repeating the past."""

    column: str
    spans: dict[str, str]  # the first and last time of each part of the split
    periods: list[Slice]
    error: float  # of the export; see `Slice.error`
    baselines: dict[str, float]  # the same of repeating the last value, or the last season
    scaled_baselines: dict[str, float] = {}  # their MASE
    by_horizon: list[ForecastPart] = []
    by_series: list[ForecastPart] = []  # the least accurate first


class DecisionResults(Options):
    """How the export's decisions on the test rows turn out."""

    confusion: list[list[float]]  # [true class][decision], in rows of the mean weight
    weighted: bool
    positive: str | None  # the class that recall and precision are of. None: the mean over all
    constant_costs: dict[str, float]  # per row, if every row got this decision
    threshold: float | None  # on the positive class's probability
    by_threshold: dict[str, Line]  # recall, precision and cost


class Importance(Options):
    """How much one column moves the export's answers."""

    column: str
    importance: float  # for the mean, or the predicted class's log-odds
    uncertainty: float  # for the sd, or 1 - confidence


class DataSummary(Summary):
    """What the report says about the rows."""

    task: TaskName
    target: str  # or the first of several
    targets: list[str] = []
    ordered: bool = False  # whether the classes are grades
    inputs: list[str]
    forecast_inputs: int = 0  # how many of them are the time and the names of a series
    rows: dict[str, int]
    commonest_class: str | None  # of the training rows
    guessing_quality: float  # see `Task.guessing_quality`
    test_rows_by_class: dict[str, int]
    image_shape: list[int] | None  # None with an encoder
    encoder: Encoder | None
    encoder_seconds: float
    shifts: list[str]  # the kinds with several levels
    judged_shifts: list[str]  # all kinds
    familiar_rows: int  # that the verdicts on the loss use
    digest: str
    points: Line | None  # training rows, if there is one input

    @property
    def of_text(self) -> bool:
        return self.encoder is not None and self.encoder.modality == "text"


class Scoreboard(Options):
    """Each method's own results, which no choice between the methods changes."""

    data: DataSummary
    methods: dict[str, MethodResults]
    own_metrics: dict[str, str] = {}  # the user's, each with whether higher or lower is better

    def label(self, metric: str) -> str:
        if metric in self.own_metrics:
            return f"{metric}, {self.own_metrics[metric]} is better"
        return metric_named(metric).label

    @property
    def terms(self) -> Terms:
        return terms_of(self.data.task, bool(self.data.targets), self.data.ordered)

    @property
    def networks(self) -> dict[str, MethodResults]:
        return {key: method for key, method in self.methods.items() if method.network}

    @property
    def repeats(self) -> int:
        return len(self.methods[BASE].repeats)

    @property
    def metric_names(self) -> list[str]:
        fullest_first = sorted((method.means for method in self.methods.values()), key=len)[::-1]
        return list(dict.fromkeys(name for means in fullest_first for name in means))


class Results(Scoreboard):
    """All results of a study: each method's, the verdicts, and what ships."""

    settings: Evaluation
    rankings: dict[str, Ranking]  # by purpose, on rows that chose nothing
    network_ranking: Ranking | None  # for familiar rows, with the best of the networks
    blend: list[BlendPart]  # empty without a blend
    teacher: Teacher | None = None
    rated_forms: dict[str, RatedForm]  # for `evaluation.purpose`; see `Choice.shown`
    choices: dict[str, str]  # by purpose: the method that would ship
    selection: Selection
    exported: str | None  # the recommended method, unless `export.method` names another
    gallery: dict[str, list[GalleryRow]]  # of the shipped model or, failing one, the base
    # The rest are of the exported method as it ships, before any refit.
    shipped: MethodResults | None = None
    shipped_form: Form | None = None
    export_from_base: Difference | None = None  # for `evaluation.purpose`, on the verdicts' rows
    export_beats_guessing: bool = False  # clearly, on the test rows
    decisions: DecisionResults | None = None
    breakdowns: dict[str, list[Slice]] = {}  # by the name of the column
    coverages: list[Coverage] = []  # of all test rows, and then of each class, segment and so on
    by_group: list[Slice] = []  # known and new, where the group is an input
    timeline: Timeline | None = None
    importance: list[Importance] = []
    after_refit: Calibrator | None = None  # the export's own, where it has thresholds to report

    @property
    def made_of_others(self) -> list[str]:
        """The blend and the student, which have verdicts but do not compete for the best."""
        return [key for key, method in self.methods.items() if method.kind in (BLEND, STUDENT)]

    @property
    def exported_form(self) -> Form:
        assert self.shipped_form
        return self.shipped_form

    @property
    def with_export(self) -> dict[str, MethodResults]:
        """The methods and, unless it is one of those rows already, the export."""
        if (
            self.shipped is None
            or self.shipped.version == self.methods[self.exported or ""].version
        ):
            return self.methods
        return self.methods | {EXPORTED: self.shipped}

    @property
    def calibrator(self) -> Calibrator | None:
        """The calibrator of the export."""
        return self.after_refit or (self.shipped.calibrator if self.shipped else None)
