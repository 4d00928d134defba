"""What `uqstudy monitor` finds. It is written as `monitor.json`."""

from typing import Literal

from uqstudy.options import Options, TaskName
from uqstudy.tasks.statistics import Estimate

MIN_LABELLED = 30  # rows, to say that the promises hold
MATERIAL_PSI = 0.1  # a Gaussian that moves by half a standard deviation has about 0.24


class Check(Options):
    """One comparison. It alerts if its p-value is small and its size matters."""

    name: str
    text: str  # what was found, as a sentence
    p_value: float
    matters: bool  # whether the difference is large enough to act on
    alert: bool = False
    remedy: str = ""  # for an alert: what to do, and the command that does it
    command: str = ""


class ColumnDrift(Options):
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
    label: str
    rows: int
    nll: float | None
    error: float  # the share of wrong classes, or the RMSE
    coverage: Estimate
    accepted_error: float | None  # None if no row was accepted or no limit is set


class Breakdown(Options):
    kind: Literal["class", "group", "day"]
    column: str
    slices: list[LabelledSlice]


class MonitorFindings(Options):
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
    breakdowns: list[Breakdown]
    checks: list[Check]
    export: str = ""  # its folder, and the hash of its contents
    export_hash: str = ""
    checked_at: str = ""
