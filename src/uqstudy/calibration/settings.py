"""The `evaluation` block of `params.yaml`."""

from pydantic import Field

from uqstudy.config.options import Options


class Evaluation(Options):
    coverage: float = Field(0.9, gt=0, lt=1, description="of intervals and prediction sets")
    max_error: float | None = Field(
        None, gt=0, description="allowed among accepted rows; sets the reject threshold"
    )
    max_latency_ms: float | None = Field(
        None, gt=0, description="for one row; limits the recommendation"
    )
    tolerance: float = Field(
        0.01, ge=0, le=10, description="the cheapest within this share of the best loss ships"
    )
