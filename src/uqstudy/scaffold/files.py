"""The text of a study's files."""

import re
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from uqstudy.config.options import Options
from uqstudy.config.reserved import AUTO
from uqstudy.data.settings import DataSettings, Split
from uqstudy.study.layout import EMBEDDED, RAW
from uqstudy.study.settings import Overrides, Settings

STAGES = Path(__file__).with_name("template") / "stages.yaml"
SCRIPTS = {
    "check": "Validates params.yaml, and plans the other stages.",
    "embed": "Computes the encoder's features for the images or texts that have none yet.",
    "prepare": "Reads, splits and encodes the data.",
    "train": "Trains all repeats of the method named.",
    "evaluate": "Calibrates and scores every method, and recommends one.",
    "plot": "Draws the figures and writes the report.",
    "export": "Writes the chosen model as one folder.",
    "track": "Logs to MLflow, and prints the result.",
}
ADDED_LINES = {
    ".gitignore": [
        "/build/",
        "/models/",
        "/export",
        "/reports/report.html",
        "/reports/decision.json",
        "/reports/predictions.parquet",
        "/dvc_plots/",
        "/mlflow.db*",
        "/mlruns/",
        "/mlartifacts/",
        "/.mlflow.lock",
        "__pycache__/",
    ],
    ".dvcignore": ["__pycache__/", "/mlruns/", "/.venv/"],
    # Git must not change the line ends of files whose hashes DVC has recorded.
    ".gitattributes": ["/data/** -text", "/reports/** -text"],
}
PLACEHOLDER = (
    "This study uses built-in data. The `prepare` stage watches this folder, where\n"
    "`uqstudy init --data` puts your own.\n"
)
EMBED_STAGE = f"""\
  embed:
    cmd: python pipeline/embed.py
    deps:
      - build/plan/embed.json
      - data/raw
    outs:
      - {EMBEDDED.as_posix()}

"""
COMMENT_COLUMN = 28


def study_files(settings: Settings) -> dict[str, str]:
    scripts = {
        f"pipeline/{stage}.py": _script(stage, context) for stage, context in SCRIPTS.items()
    }
    stages = STAGES.read_text("utf-8")
    if settings.data.encoder:
        stages = stages.replace("  prepare:\n", EMBED_STAGE + "  prepare:\n")
        stages = stages.replace("prepare.json\n", f"prepare.json\n      - {EMBEDDED.as_posix()}\n")
    else:
        del scripts["pipeline/embed.py"]
    files = {"params.yaml": _params(settings), "dvc.yaml": stages, **scripts}
    return files if settings.data.files() else files | {f"{RAW.as_posix()}/README.md": PLACEHOLDER}


def _script(stage: str, context: str) -> str:
    return (
        f'"""{context}"""\n\nimport sys\n\nfrom uqstudy.stages import run\n\n'
        f'run("{stage}", *sys.argv[1:])\n'
    )


def _params(settings: Settings) -> str:
    """Every setting is written, so that `dvc exp run -S` finds it and no new default moves it."""
    content, text, yaml = _block(settings), StringIO(), YAML()
    yaml.width = 1000
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(content, text)
    return re.sub(r"(?m)^(#.*\n)?\w+:( +#.*)?$|^methods: \{\}", r"\n\g<0>", text.getvalue())


def _block(options: Options, indent: int = 0) -> CommentedMap:
    block, fields = CommentedMap(), type(options).model_fields
    unused = options.unused_keys() if isinstance(options, DataSettings | Split) else set()
    if isinstance(options, DataSettings) and options.encoder:
        unused |= {"image_size", "channels"}
    for key in sorted((key for key in fields if key not in unused), key=_sort_key):
        value = getattr(options, key)
        if isinstance(options, Overrides) and key in ("output", "training") and not value:
            continue  # the study's own apply
        block[key] = AUTO if key == "output" and value is None else _value(value, indent + 2)
        # DVC garbles the file if it removes the last entry of a mapping whose key has a comment.
        if isinstance(value, dict) and value and fields[key].description:
            block.yaml_set_comment_before_after_key(
                key, f"{fields[key].description}", indent=indent
            )
        elif comment := fields[key].description:
            block.yaml_add_eol_comment(comment, key, column=COMMENT_COLUMN)
    return block


def _sort_key(key: str) -> int:
    """Puts `kind` first in a block, and the keys that are seldom changed last."""
    seldom = ("output", "combine", "encoding", "decimal", "date_order", "header", "sheet")
    return -1 if key == "kind" else int(key in seldom)


def _value(value: Any, indent: int) -> Any:
    if isinstance(value, Options):
        return _block(value, indent)
    if isinstance(value, dict):
        mapping = CommentedMap({key: _value(inner, indent + 2) for key, inner in value.items()})
        if not value:
            mapping.fa.set_flow_style()  # so that its comment stays on its line
        return mapping
    if isinstance(value, list):
        line = CommentedSeq(value)
        line.fa.set_flow_style()
        return line
    return value
