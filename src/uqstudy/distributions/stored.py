"""A model's predictions for many rows as plain arrays, from which any rows can be read again."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqstudy.distributions.classes import ClassPredictive
from uqstudy.distributions.counts import CountPredictive
from uqstudy.distributions.density import DensityPredictive
from uqstudy.distributions.families import MemberFamily
from uqstudy.distributions.joint import JointPredictive
from uqstudy.distributions.labels import LabelPredictive
from uqstudy.distributions.numerics import StandardisedRows
from uqstudy.distributions.outputs import AnyOutput
from uqstudy.distributions.outputs.count import InflatedNegativeBinomial
from uqstudy.distributions.predictive import Predictive
from uqstudy.options import Options

Positions = slice | NDArray[np.intp]
ByRow = dict[str, Tensor]  # each with the rows first
LIKELIEST = 16  # the classes of a row, at most, for which each member's own probability is kept


class StoredPredictive(Options):
    """A prediction as arrays. What the members gave is kept in float32, as networks give it."""

    kind: Literal["classes", "density", "counts", "labels", "joint"]
    by_row: dict[str, Any]  # arrays with the rows first
    weights: list[float]
    # Of a density; see `DensityPredictive`.
    output: AnyOutput | None = None
    scale: float = 1.0
    step: float = 0.0
    # Of several numbers; see `JointPredictive`.
    parts: list["StoredPredictive"] = []
    spreads: list[float] = []

    @classmethod
    def of(cls, chunks: Iterable[Predictive]) -> Self:
        """Stores the chunks of one model's predictions. The model must be no blend."""
        chunks = iter(chunks)
        chunks = chain([first := next(chunks)], chunks)
        if isinstance(first, JointPredictive):
            joints = cast(Iterable[JointPredictive], chunks)
            stored = list(
                map(StoredPredictive.of, zip(*(joint.parts for joint in joints), strict=True))
            )
            spreads = list(first.spreads)
            return cls(kind="joint", by_row={}, weights=[], parts=stored, spreads=spreads)
        parts = []
        constants: dict[str, Any] = {}
        for predictive in chunks:
            by_row, constants = _taken_apart(predictive)
            parts.append(by_row)
            constants["weights"] = predictive.weights.tolist()
        arrays = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        return cls(by_row=arrays, **constants)

    def at(self, positions: Positions) -> Predictive:
        """The predictions for these rows."""
        if self.parts:
            parts: list[Any] = [part.at(positions) for part in self.parts]
            return JointPredictive(parts, self.spreads)
        rows = {name: torch.tensor(values[positions]) for name, values in self.by_row.items()}
        weights = torch.tensor(self.weights, dtype=torch.float64)
        params = _members_first(rows["params"])
        if self.kind == "counts":
            mean, dispersion, zero = params.split(1, -1)
            return CountPredictive(InflatedNegativeBinomial(mean, dispersion, zero), weights)
        if self.kind == "labels":
            return LabelPredictive.of(params, weights)
        if self.kind == "classes":
            logits = _expanded(params, rows) if "others" in rows else params
            shares = _members_first(rows["shares"]) if "shares" in rows else None
            return ClassPredictive(logits, weights, _epistemic_shares=shares)
        assert self.output
        affine = rows["affine"].movedim(0, -1) if "affine" in rows else None
        members = StandardisedRows([MemberFamily(params, self.output, affine)], weights)  # type: ignore[arg-type]
        return DensityPredictive(members, rows["shift"], self.scale, self.step)

    def as_trained(self) -> Self:
        return self


def _taken_apart(predictive: Predictive) -> tuple[ByRow, dict[str, Any]]:
    """Returns the values of each row, and the other fields of a `StoredPredictive`."""
    if isinstance(predictive, CountPredictive):
        params = torch.cat(predictive._fields, -1)  # a nearly Poisson count needs all the digits
        return {"params": params.transpose(0, 1)}, {"kind": "counts"}
    if isinstance(predictive, LabelPredictive):
        return {"params": _rows_first(predictive.member_log_odds)}, {"kind": "labels"}
    if isinstance(predictive, ClassPredictive):
        has_many_classes = len(predictive.weights) > 1 and predictive.classes > 2 * LIKELIEST
        by_row = (
            _condensed(predictive)
            if has_many_classes
            else {"params": _rows_first(predictive._logits)}
        )
        if predictive._epistemic_shares is not None:
            by_row["shares"] = _rows_first(predictive._epistemic_shares)
        return by_row, {"kind": "classes"}
    assert isinstance(predictive, DensityPredictive)
    (family,) = predictive._standardised.families
    by_row = {"params": _rows_first(family.params), "shift": predictive._shift}
    if family.affine is not None:
        by_row["affine"] = family.affine.movedim(-1, 0)
    constants = {"output": family.output, "scale": predictive._scale, "step": predictive._step}
    return by_row, constants | {"kind": "density"}


def _condensed(predictive: ClassPredictive) -> ByRow:
    """Keeps each member's log-probability of the likeliest classes, and that of all the others.

    The members are taken to divide the latter alike. So the mixture's probabilities stay exact,
    and only the disagreement about unlikely classes is lost.
    """
    log_probs = predictive._logits.log_softmax(-1)
    likeliest = predictive.probs.topk(LIKELIEST).indices
    index = likeliest.expand(len(log_probs), -1, -1)
    unlikely = log_probs.scatter(-1, index, -torch.inf)
    params = torch.cat([log_probs.gather(-1, index), unlikely.logsumexp(-1, keepdim=True)], -1)
    others = (unlikely + predictive.weights.log()[:, None, None]).logsumexp(0).log_softmax(-1)
    return {"params": _rows_first(params), "likeliest": likeliest.short(), "others": others.float()}


def _expanded(params: Tensor, rows: ByRow) -> Tensor:
    """Undoes `_condensed`, and returns logits (members, rows, classes)."""
    index = rows["likeliest"].long().expand(len(params), -1, -1)
    return (params[..., -1:] + rows["others"]).scatter(-1, index, params[..., :-1])


def _rows_first(params: Tensor) -> Tensor:
    return params.transpose(0, 1).float()


def _members_first(params: Tensor) -> Tensor:
    return params.transpose(0, 1).to(torch.float64, memory_format=torch.contiguous_format)
