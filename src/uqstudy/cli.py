"""The `uqstudy` command. Each subcommand imports what it needs, so that --help is quick."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from uqstudy.errors import UserError, errors_as_messages, existing

PARSE_OPTIONS = ("encoding", "decimal", "date_order")
DATA_KEYS = (
    "path",
    "test_path",
    "target",
    "task",
    "group",
    "time",
    "columns",
    "hold_out",
    "unfamiliar_path",
    *PARSE_OPTIONS,
)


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
    init.add_argument(
        "--example", help="digits (the default), synthetic, diabetes, gap, bimodal or cifar10"
    )
    init.add_argument("--data", dest="path", help="a table, or a folder with one for each class")
    init.add_argument(
        "--hold-out",
        action="append",
        metavar="CLASS",
        help="a class to detect, not learn",
    )
    init.add_argument(
        "--unfamiliar-data", dest="unfamiliar_path", metavar="PATH", help="other data to detect"
    )
    init.add_argument("--target", metavar="COLUMN", help="the column to predict")
    init.add_argument("--test-data", dest="test_path", metavar="PATH", help="separate test data")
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
    predict.add_argument("input", type=Path, help="a table, an image or a folder of images")
    predict.add_argument("--network", metavar="FILE.py:FUNCTION", help="a custom network's factory")
    predict.add_argument("-o", "--output", type=Path, required=True, help="the CSV file to write")

    for command in (init, predict):
        command.add_argument("--encoding", help="such as cp1252; else detected")
        command.add_argument("--decimal", choices=["point", "comma"], help="if 1.234 is ambiguous")
        command.add_argument("--date-order", choices=["dmy", "mdy"], help="if 01/02/2024 is")
    return parser


def _init(options: Namespace) -> None:
    from uqstudy.scaffold import drafting, folder

    given = {key: getattr(options, key) for key in DATA_KEYS if getattr(options, key) is not None}
    if options.columns:
        given["columns"] = dict(pair.rpartition("=")[::2] for pair in options.columns)
    folder.check_folder_is_free(options.folder)
    if options.example or not given:
        draft = drafting.from_example(options.example or "digits", given)
    elif options.path is None:
        raise UserError("These options describe your own data. Name it with --data.")
    elif existing(options.path).is_dir():
        draft = drafting.from_images(given)
    elif options.target is None:
        raise UserError("--target is needed with a table: name the column to predict.")
    else:
        draft = drafting.from_table(given)
    committed = folder.create(options.folder, draft)
    print(*draft.summary, f"Made a study in {options.folder}.", sep="\n")
    if not committed:
        print("Commit it to Git before any `dvc exp run`.")
    print(f"Next: cd {shlex.quote(str(options.folder))} && dvc repro")


def _predict(options: Namespace) -> None:
    from uqstudy.config.options import parse
    from uqstudy.data.settings import ParseOptions
    from uqstudy.networks.custom import import_factory
    from uqstudy.shipping.export import load_export
    from uqstudy.shipping.scoring import score_file

    parse_options = parse(ParseOptions, {key: getattr(options, key) for key in PARSE_OPTIONS})
    network = import_factory(options.network, Path.cwd()) if options.network else None
    export = load_export(options.export, network)
    print(*score_file(export, options.input, options.output, parse_options), sep="\n")
