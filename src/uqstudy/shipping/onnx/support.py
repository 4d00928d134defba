"""What ONNX needs, checked before any work. It imports none of the exporter's packages."""

from importlib.util import find_spec

from uqstudy.errors import SettingError

PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def check_installed() -> None:
    if not all(map(find_spec, PACKAGES)):
        problem = 'it needs the exporter. Run `pip install ".[onnx]"` in the clone.'
        raise SettingError("export.onnx", problem)


def check_segments(column: str | None, categories: list[str]) -> None:
    if column and column not in categories:
        problem = f"the ONNX file can hold the guarantee for '{column}' only if that is a category."
        raise SettingError(
            "evaluation.coverage_by", f"{problem} Give it that role in data.columns."
        )
