"""The `uqstudy` command. Each subcommand imports what it needs, so that --help is quick."""

import os
import shlex
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqstudy.errors import UserError, errors_as_messages, existing
from uqstudy.files.writing import check_not_an_input
from uqstudy.runtime.memory import out_of_memory_as_message
from uqstudy.runtime.user_code import file_of

if TYPE_CHECKING:
    from uqstudy.data.settings import ParseOptions
    from uqstudy.shipping.export import Export

PARSE_OPTIONS = ("encoding", "decimal", "date_order", "header", "sheet")
EVALUATION_KEYS = ("coverage", "coverage_by", "max_error", "costs", "min_recall")
ALERT = 3  # the exit code of `monitor` and `compare`. An error gives 1, and wrong usage 2
DATA_KEYS = (
    *("path", "test_path", "target", "task", "group", "time", "columns", "hold_out"),
    *("unfamiliar_path", "encoder", "missing", "weight", "exposure", *PARSE_OPTIONS),
)


class _Parser(ArgumentParser):
    """By default argparse would take the last value of a flag that is given twice."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.register("action", None, _StoreOnce)


class _StoreOnce(Action):
    def __call__(
        self, parser: ArgumentParser, options: Namespace, value: Any, flag: Any = None
    ) -> None:
        if (first := getattr(options, self.dest)) not in (self.default, value):
            parser.exit(
                2, f"Error: {flag} takes one value, and got {first} and {value}. Keep one.\n"
            )
        setattr(options, self.dest, value)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    with errors_as_messages(), out_of_memory_as_message():
        options.command(options)


def _parser() -> ArgumentParser:
    parser = _Parser("uqstudy", description="Compare uncertainty methods on your data.")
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
        "--hold-out", action="append", metavar="CLASS", help="a class to detect, not learn"
    )
    init.add_argument(
        "--unfamiliar-data",
        dest="unfamiliar_path",
        action="append",
        metavar="PATH",
        help="other data to detect; may be repeated",
    )
    init.add_argument(
        "--encoder",
        metavar="NAME",
        help="for photos or text: auto, a Hugging Face model or a folder",
    )
    init.add_argument("--target", metavar="COLUMN", help="the column to predict")
    init.add_argument("--test-data", dest="test_path", metavar="PATH", help="separate test data")
    init.add_argument(
        "--task", choices=["classification", "regression", "count"], help="else inferred"
    )
    init.add_argument("--weight", metavar="COLUMN", help="how much each row counts")
    init.add_argument("--exposure", metavar="COLUMN", help="a count's mean is proportional to it")
    init.add_argument(
        "--missing",
        action="append",
        metavar="VALUE",
        help="in the target, stands for a gap; or none",
    )
    init.add_argument("--group", metavar="COLUMN", help="keep its values within one split; or none")
    init.add_argument("--time", metavar="COLUMN", help="test on the latest rows by it; or none")
    init.add_argument(
        "--column",
        dest="columns",
        action="append",
        metavar="NAME=ROLE",
        help="overrule an inferred role: number, category, date, text, identifier or ignored",
    )

    upgrade = commands.add_parser("upgrade", help="bring a study's files up to date")
    upgrade.set_defaults(command=_upgrade)
    upgrade.add_argument(
        "study", type=Path, nargs="?", default=Path(), help="by default this folder"
    )

    sweep = commands.add_parser("sweep", help="in a study: its results at each value of a setting")
    sweep.set_defaults(command=_sweep)
    sweep.add_argument("setting", metavar="KEY=V1,V2,...", help="such as training.lr=0.01,0.003")
    sweep.add_argument(
        "-o", "--output", type=Path, default=Path("sweep"), help="the folder to write"
    )

    predict = _export_command(
        commands, _predict, "score new rows with an export", "the CSV or Parquet file"
    )
    predict.add_argument("--quantiles", metavar="LEVELS", help="of a real target: 0.75,0.99")
    predict.add_argument("--exceeds", metavar="VALUES", help="the chance of a target above each")
    predict.add_argument("--explain", type=int, metavar="COUNT", help="reasons for each row")
    monitor = _export_command(
        commands, _monitor, "check whether an export still holds; exits 3 if not", "the folder"
    )
    monitor.add_argument("--mlflow", action="store_true", help="also log a run to MLflow")
    recalibrate = _export_command(
        commands, _recalibrate, "calibrate an export again from labelled rows", "the new export"
    )
    recalibrate.add_argument("--coverage", metavar="SHARE", help="such as 0.95")
    recalibrate.add_argument("--coverage-by", metavar="NAME", help="class, or a column")
    recalibrate.add_argument("--max-error", metavar="ERROR", help="among accepted rows")
    recalibrate.add_argument(
        "--costs", metavar="YAML", help="such as '{bad: {good: 5}}' or '{under: 3, over: 1}'"
    )
    recalibrate.add_argument("--min-recall", metavar="YAML", help="such as '{fraud: 0.9}'")

    compare = commands.add_parser(
        "compare", help="one table over finished studies, or an old export against a new one"
    )
    compare.set_defaults(command=_compare)
    compare.add_argument(
        "studies", type=Path, nargs="+", metavar="FOLDER", help="studies, or two exports"
    )
    compare.add_argument("--data", type=Path, help="labelled rows; exits 3 if the new is worse")
    compare.add_argument("--network", metavar="FILE.py:FUNCTION", help="a custom network's factory")
    compare.add_argument("-o", "--output", type=Path, required=True, help="the folder to write")
    compare.add_argument(
        "--metric",
        "--metrics",
        action="append",
        default=[],
        metavar="NAME",
        help="a column of reports/results.csv; may be repeated",
    )

    for command in (init, predict, monitor, recalibrate, compare):
        command.add_argument("--encoding", help="such as cp1252; else detected")
        command.add_argument("--decimal", choices=["point", "comma"], help="how to read 1.234")
        command.add_argument(
            "--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/24"
        )
        command.add_argument(
            "--no-header", dest="header", action="store_const", const=False, help="row 1 is data"
        )
        command.add_argument("--sheet", metavar="NAME", help="of a workbook")
    return parser


def _export_command(
    commands: Any, function: Callable[[Namespace], None], summary: str, output: str
) -> ArgumentParser:
    """Adds a command that takes an export and new data, and writes an output."""
    command = commands.add_parser(function.__name__.lstrip("_"), help=summary)
    command.set_defaults(command=function)
    command.add_argument("export", type=Path, help="a study's export folder")
    command.add_argument("input", type=Path, help="a table, an image or a folder of images")
    command.add_argument("--network", metavar="FILE.py:FUNCTION", help="a custom network's factory")
    command.add_argument("-o", "--output", type=Path, required=True, help=f"{output} to write")
    return command


def _init(options: Namespace) -> None:
    from uqstudy.data.tables.parquet import parquet_files
    from uqstudy.study import drafting, folder

    given = {key: getattr(options, key) for key in DATA_KEYS if getattr(options, key) is not None}
    if options.columns:
        pairs = dict.fromkeys(pair.rpartition("=")[::2] for pair in options.columns)
        given["columns"] = roles = dict(iter(pairs))
        for name in (name for name, role in pairs if roles[name] != role):
            raise UserError(f"--column gives '{name}' two roles. Keep one.")
    if options.unfamiliar_path:
        given["unfamiliar_path"] = drafting.named_by_stem(options.unfamiliar_path)
    folder.check_folder_is_free(options.folder)
    if options.example or not given:
        draft = drafting.from_example(options.example or "digits", given)
    elif options.path is None:
        raise UserError("These options describe your own data. Name it with --data.")
    elif existing(options.path).is_dir() and not (
        options.target and parquet_files(Path(options.path))
    ):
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


def _upgrade(options: Namespace) -> None:
    from uqstudy.study.upgrade import upgrade

    changes = upgrade(options.study)
    print(*changes, "Next: dvc repro" if changes else "The study is up to date.", sep="\n")


def _sweep(options: Namespace) -> None:
    from uqstudy.study.sweep import sweep

    print(sweep(options.setting, options.output))


def _predict(options: Namespace) -> None:
    from uqstudy.shipping.scoring import score_file

    check_not_an_input(options.output, _code_files(options))
    export, parse_options = _open_export(options)
    quantiles, exceeds = (_numbers(key, getattr(options, key)) for key in ("quantiles", "exceeds"))
    request = export.request(quantiles, exceeds, options.explain)
    print(*score_file(export, options.input, options.output, parse_options, request), sep="\n")


def _monitor(options: Namespace) -> None:
    from uqstudy.report.monitor_page import (
        PAGE,
        SUMMARY,
        check_findings_folder,
        verdict,
        write_findings,
    )
    from uqstudy.shipping.monitor import monitor

    check_findings_folder(options.output)
    export, parse_options = _open_export(options)
    found = monitor(export, options.input, parse_options)
    write_findings(found, options.output)
    notes = (f"Note: {note}" for note in found.notes)
    print(f"{verdict(found)}.", *found.alerts, *notes, f"Page: {options.output / PAGE}", sep="\n")
    if options.mlflow:
        from uqstudy.study.tracking.store import log_findings

        print(log_findings(found, [options.output / name for name in (PAGE, SUMMARY)]))
    if found.alert:
        sys.exit(ALERT)


def _recalibrate(options: Namespace) -> None:
    from uqstudy.shipping.flavor import save_export
    from uqstudy.shipping.recalibration import check_destination, recalibrate

    given = {key: getattr(options, key) for key in EVALUATION_KEYS}
    changes = {key: _yaml_value(key, text) for key, text in given.items() if text is not None}
    check_destination(options.export, options.output)
    old, parse_options = _open_export(options)
    new, notes = recalibrate(old, options.export, options.input, parse_options, changes)
    save_export(new, options.output)
    before, after = (own.metadata.calibrator.factor for own in (old, new))
    assert new.metadata.parent
    print(
        f"Wrote {options.output} from {new.metadata.parent.rows:,} labelled rows. The calibration "
        f"factor went from {before:.2f} to {after:.2f}; higher is less sure.",
        *(f"Note: {note}" for note in notes + new.metadata.calibrator.notes),
        sep="\n",
    )


def _compare(options: Namespace) -> None:
    from uqstudy.files.export_folder import CONTENTS
    from uqstudy.report.across_studies import PAGE, compare_studies

    if options.data or all((own / CONTENTS).is_dir() for own in options.studies):
        _compare_exports(options)
    else:
        notes = compare_studies(options.studies, options.metric, options.output)
        print(*notes, f"Page: {options.output / PAGE}", sep="\n")


def _compare_exports(options: Namespace) -> None:
    from uqstudy.report.versus_page import CHANGED, PAGE, check_versus_folder, summary, write_versus
    from uqstudy.shipping.versus import versus

    if len(options.studies) != 2 or not options.data or options.metric:
        raise UserError("To compare exports, run: uqstudy compare OLD NEW --data FILE -o FOLDER")
    check_versus_folder(options.output)
    check_not_an_input(options.output / CHANGED, [options.data])
    (old, parse_options), (new, _) = (_open_export(options, own) for own in options.studies)
    found = versus(old, new, options.data, parse_options)
    write_versus(found, options.output)
    title, *lines = summary(found)
    notes = (f"Note: {note}" for note in found.notes)
    print(f"{title}.", *lines, *notes, f"Page: {options.output / PAGE}", sep="\n")
    if found.verdict == "worse":
        sys.exit(ALERT)


def _open_export(options: Namespace, folder: Path | None = None) -> tuple["Export", "ParseOptions"]:
    from uqstudy.data.settings import ParseOptions
    from uqstudy.networks.custom import import_factory
    from uqstudy.options import parse
    from uqstudy.shipping.export import load_export

    given = {key: getattr(options, key) for key in PARSE_OPTIONS}
    parse_options = parse(ParseOptions, {key: own for key, own in given.items() if own is not None})
    network = import_factory(options.network, Path.cwd()) if options.network else None
    return load_export(folder or options.export, network), parse_options


def _code_files(options: Namespace) -> list[Path]:
    """The user's own files that opening the export may run."""
    names = [options.network, *os.environ.get("UQSTUDY_METHOD", "").split(",")]
    return [file_of(name) for name in names if name]


def _numbers(key: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise UserError(
            f"--{key}: '{text}' should be numbers between commas, as in 0.5,0.9."
        ) from None


def _yaml_value(key: str, text: str) -> Any:
    """Reads a flag's value as `params.yaml` would."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        flag = f"--{key.replace('_', '-')}"
        raise UserError(f"{flag}: {text!r} is not YAML. Write it as in params.yaml.") from None
