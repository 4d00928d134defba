"""ONNX for operations that the exporter lacks, or that onnxruntime lacks or runs slowly."""

from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from onnxscript import opset18

op: Any = opset18
aten = torch.ops.aten


def _erfc(x: Any) -> Any:
    erf = op.CastLike(op.Erf(op.Cast(x, to=TensorProto.FLOAT)), x)
    return op.Sub(op.CastLike(1.0, x), erf)


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    tail = op.Log(op.Add(op.CastLike(1.0, x), op.Exp(op.Neg(op.Abs(x)))))
    return op.Add(op.Max(x, op.CastLike(0.0, x)), tail)


def _entr(p: Any) -> Any:
    return op.Neg(op.Mul(p, op.Log(op.Max(p, op.CastLike(1e-37, p)))))


def _searchsorted(edges: Any, values: Any, out_int32: bool = False, right: bool = False) -> Any:
    compare = op.GreaterOrEqual if right else op.Greater
    passed = compare(op.Unsqueeze(values, [-1]), op.Unsqueeze(edges, [-2]))
    return op.ReduceSum(op.Cast(passed, to=TensorProto.INT64), [-1], keepdims=0)


def _asinh(x: Any) -> Any:
    root = op.Sqrt(op.Add(op.Mul(x, x), op.CastLike(1.0, x)))
    return op.Mul(op.Sign(x), op.Log(op.Add(op.Abs(x), root)))


def _take(values: Any, index: Any) -> Any:
    return op.Gather(op.Reshape(values, [-1]), index)


TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    aten.asinh.default: _asinh,
    aten.take.default: _take,
    aten.erfc.default: _erfc,
    aten.softplus.default: _softplus,
    aten.special_entr.default: _entr,
    aten.searchsorted.Tensor: _searchsorted,
}
