"""What a training cost, and how it went."""

from pydantic import BaseModel


class Curve(BaseModel):
    """The loss after each epoch of one phase, as a mean over members and repeats."""

    phase: str
    train: list[float] = []
    validation: list[float] = []


class Record(BaseModel):
    """Costs are totals over all repeats."""

    seconds: float = 0.0
    flops: float = 0.0
    curves: list[Curve] = []

    def include(self, other: "Record") -> None:
        self.seconds += other.seconds
        self.flops += other.flops
        self.curves += other.curves
