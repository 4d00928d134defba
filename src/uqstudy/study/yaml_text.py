"""Writes settings as YAML with a comment on each key, and edits YAML without losing comments."""

from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter

from uqstudy.data.settings import DataSettings, Split
from uqstudy.options import AUTO, Options
from uqstudy.study.settings import Overrides
from uqstudy.study.tuning.settings import TUNE, Searchable

COMMENT_COLUMN = 28


def round_trip(list_offset: int = 2, null: str = "null") -> YAML:
    """Reads and writes YAML with its comments, quotes and long lines."""

    class Representer(RoundTripRepresenter):
        pass

    tag = "tag:yaml.org,2002:null"
    Representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar(tag, null)
    )
    yaml = YAML()
    yaml.width = 1000
    yaml.preserve_quotes = True
    yaml.Representer = Representer
    yaml.indent(mapping=2, sequence=2 + list_offset, offset=list_offset)
    return yaml


def dumped(content: Any, yaml: YAML) -> str:
    yaml.dump(content, text := StringIO())
    return text.getvalue()


def commented(options: Options, indent: int = 0) -> CommentedMap:
    block = CommentedMap()
    fields = type(options).model_fields
    searched = options.searched if isinstance(options, Searchable) else {}
    unused = options.unused_keys() if isinstance(options, DataSettings | Split) else set()
    for key in sorted((key for key in fields if key not in unused), key=_sort_key):
        value = searched.get(key, getattr(options, key))
        if isinstance(options, Overrides) and key in ("output", "training") and not value:
            continue  # the study's own apply
        block[key] = AUTO if key == "output" and value is None else _value(value, indent + 2)
        # DVC garbles the file if it removes the last entry of a mapping whose key has a comment.
        if isinstance(value, dict) and value and fields[key].description and key not in searched:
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
        return commented(value, indent)
    if isinstance(value, dict):
        mapping = CommentedMap({key: _value(inner, indent + 2) for key, inner in value.items()})
        if not value or TUNE in value:
            mapping.fa.set_flow_style()  # so that its comment stays on its line
        return mapping
    if isinstance(value, list):
        line = CommentedSeq(value)
        line.fa.set_flow_style()
        return line
    return value
