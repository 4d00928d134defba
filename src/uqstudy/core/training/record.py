"""What a training cost, and how it went."""

from dataclasses import dataclass, field


@dataclass
class Curve:
    """The loss after each epoch of one phase, as a mean over members and repeats."""

    phase: str
    train: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


@dataclass
class Record:
    """Costs are totals over all repeats."""

    seconds: float = 0.0
    flops: float = 0.0
    curves: list[Curve] = field(default_factory=list)

    def include(self, other: "Record") -> None:
        self.seconds += other.seconds
        self.flops += other.flops
        self.curves += other.curves
