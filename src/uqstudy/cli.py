"""The `uqstudy` command. Each subcommand imports what it needs, so that --help is quick."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from uqstudy.errors import UserError, errors_as_messages

SPELLING = ("encoding", "decimal", "date_order")


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    with errors_as_messages():
        options.command(options)


def _parser() -> ArgumentParser:
    parser = ArgumentParser("uqstudy", description="Compare uncertainty methods on your data.")
    parser.add_argument("--version", action="version", version=version("uqstudy"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="make a study, ready for `dvc repro`")
    init.set_defaults(command=_init)
    init.add_argument("folder", type=Path)
    source = init.add_mutually_exclusive_group()
    source.add_argument("--example", help="digits (the default), synthetic, diabetes, gap, bimodal")
    source.add_argument("--data", dest="path", help="your table: CSV, TSV, Parquet or xlsx")
    init.add_argument("--target", metavar="COLUMN", help="the column to predict")
    init.add_argument("--test-data", dest="test_path", metavar="PATH", help="a separate test file")
    init.add_argument("--task", choices=["classification", "regression"], help="else inferred")
    init.add_argument("--group", metavar="COLUMN", help="keep each of its values within one split")
    init.add_argument("--time", metavar="COLUMN", help="test on the latest rows by this column")
    init.add_argument(
        "--column",
        dest="columns",
        action="append",
        metavar="NAME=ROLE",
        help="overrule an inferred role: number, category, date, identifier or ignored",
    )

    predict = commands.add_parser("predict", help="score new rows with an export")
    predict.set_defaults(command=_predict)
    predict.add_argument("export", type=Path, help="a study's export folder")
    predict.add_argument("input", type=Path, help="a table with the model's columns")
    predict.add_argument("-o", "--output", type=Path, required=True, help="the CSV file to write")

    for command in (init, predict):
        command.add_argument("--encoding", help="such as cp1252; else detected")
        command.add_argument("--decimal", choices=["point", "comma"], help="if 1.234 is ambiguous")
        command.add_argument("--date-order", choices=["dmy", "mdy"], help="if 01/02/2024 is")
    return parser


def _init(options: Namespace) -> None:
    from uqstudy.scaffold import drafting, folder

    keys = ("path", "target", "test_path", "task", "group", "time", "columns", *SPELLING)
    given = {key: getattr(options, key) for key in keys if getattr(options, key) is not None}
    if given and options.path is None:
        raise UserError("These options describe your own table. Name it with --data.")
    if options.path is not None and options.target is None:
        raise UserError("--target is needed with --data: name the column to predict.")
    if options.columns:
        given["columns"] = dict(pair.rpartition("=")[::2] for pair in options.columns)
    folder.refuse_if_taken(options.folder)
    draft = (
        drafting.from_table(given) if given else drafting.from_example(options.example or "digits")
    )
    committed = folder.create(options.folder, draft)
    print(*draft.summary, f"Made a study in {options.folder}.", sep="\n")
    if not committed:
        print("Commit it to Git before any `dvc exp run`.")
    print(f"Next: cd {shlex.quote(str(options.folder))} && dvc repro")


def _predict(options: Namespace) -> None:
    from uqstudy.data.settings import Spelling
    from uqstudy.options import parse
    from uqstudy.shipping.export import load_export
    from uqstudy.shipping.scoring import score_file

    spelling = parse(Spelling, {key: getattr(options, key) for key in SPELLING})
    print(
        *score_file(load_export(options.export), options.input, options.output, spelling), sep="\n"
    )
