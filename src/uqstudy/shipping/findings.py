"""What `uqstudy monitor` finds. It is written as `monitor.json`."""

from typing import Literal

from uqstudy.options import Options, TaskName
from uqstudy.tasks.intervals import Estimate

MIN_LABELLED, MIN_GROUPS = 30, 10  # rows, and any groups among them, to say that promises hold
MATERIAL_PSI = 0.1  # a Gaussian that moves by half a standard deviation has about 0.24


class Check(Options):
    """One comparison. It alerts if its p-value is small and its size matters."""

    name: str
    text: str  # what was found, as a sentence
    p_value: float
    matters: bool  # whether the difference is large enough to act on
    target: str | None = None  # if it is of one of several
    alert: bool = False
    remedy: str = ""  # for an alert: what to do, and the command that does it
    command: str = ""


class ColumnDrift(Options):
    """How far one column's values have moved."""

    name: str
    size: float  # the population stability index
    mean_shift: float | None  # in training standard deviations, for a column of numbers
    empty: float  # shares of the rows
    far_off: float
    unseen: float
    labels: list[str]  # of the histogram's bins
    before: list[float]  # the shares of those bins
    now: list[float]
    alert: bool = False


class LabelledSlice(Options):
    """How the export did on some labelled rows."""

    label: str
    rows: int
    nll: float | None
    error: float  # the share of wrong classes, or the RMSE
    coverage: Estimate
    accepted_error: float | None  # None if no row was accepted or no limit is set
    cost: float | None  # of the decision, for each row. None without costs


class Breakdown(Options):
    """The labelled rows, cut by one column."""

    kind: Literal["class", "amount", "group", "day"]  # a group is a named column here
    column: str
    slices: list[LabelledSlice]


class Decisions(Options):
    """How the decisions did at finding one class."""

    positive: str
    recall: float | None  # None if no row has that class
    precision: float | None  # None if no row got that decision


class MonitorFindings(Options):
    """All that one run of the monitor found."""

    alert: bool
    alerts: list[str]
    notes: list[str]
    file: str
    method: str
    task: TaskName
    rows: int
    unfamiliar_share: float
    accepted_share: float
    expected_error: float  # by the calibrated model itself: the share wrong, or the RMSE
    promised_coverage: float
    max_error: float | None
    test_nll: float | None  # when the export was made
    columns: list[ColumnDrift]  # the most changed first
    labelled: LabelledSlice | None
    enough_labels: bool
    decisions: Decisions | None  # with costs or a recall to keep
    breakdowns: list[Breakdown]
    checks: list[Check]
    export: str = ""  # its folder, and the hash of its contents
    export_hash: str = ""
    checked_at: str = ""
