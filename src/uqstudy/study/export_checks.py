"""Checks before any training that `export.student` and `export.onnx` are possible."""

from uqstudy.data.sources import read_source
from uqstudy.distributions.target import Target
from uqstudy.errors import SettingError
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import AUTO, BLEND, listed
from uqstudy.shipping.onnx.support import check_installed, check_segments
from uqstudy.study.run_config import ReferenceConfig
from uqstudy.study.settings import Settings


def check_export(settings: Settings, target: Target, inputs: InputSpec) -> None:
    export = settings.export
    data = settings.data
    images = len(inputs.shape) > 1
    if export.student and images:
        problem = "a student cannot learn from raw images. Set data.encoder, or set this to false."
        raise SettingError("export.student", problem)
    for key in ("student", "onnx"):
        if target.parts and getattr(export, key):
            raise SettingError(f"export.{key}", "works with one target only. Set it to false.")
    if not export.onnx:
        return
    if data.encoder or target.counts:
        part = "a pretrained encoder" if data.encoder else "the distribution of a count"
        raise SettingError("export.onnx", f"ONNX cannot hold {part}. Set this to false.")
    configs = settings.run_configs()
    others = [key for key, config in configs.items() if isinstance(config, ReferenceConfig)]
    others += [BLEND] if settings.blend.enabled else []
    if not export.student and (unsupported := [k for k in others if export.method in (k, AUTO)]):
        could = "" if images else "Set export.student to true, which makes it possible. Or "
        raise SettingError(
            "export.onnx",
            f"ONNX holds networks, and the export may be {listed(unsupported)}. "
            + (f"{could}name" if could else "Name")
            + " a network in export.method.",
        )
    if column := settings.evaluation.segment_column:
        roles = read_source(data).roles
        check_segments(column, [name for name, role in roles.items() if role == "category"])
    check_installed()
