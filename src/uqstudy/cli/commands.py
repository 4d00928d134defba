"""What each subcommand does. Each imports what it needs, so that --help is quick."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqstudy.errors import UserError, existing
from uqstudy.files.writing import check_not_an_input
from uqstudy.runtime.user_code import file_of
from uqstudy.study.outputs import check_outside_studies

if TYPE_CHECKING:
    from uqstudy.data.settings import ParseOptions
    from uqstudy.shipping.export import Export

PARSE_OPTIONS = ("encoding", "decimal", "date_order", "header", "sheet")
EVALUATION_KEYS = ("coverage", "coverage_by", "max_error", "costs", "min_recall")
ALERT = 3  # the exit code of `monitor` and `compare`. An error gives 1, and wrong usage 2
DATA_KEYS = (
    "path",
    "test_path",
    "target",
    "order",
    "task",
    "group",
    "time",
    "columns",
    "hold_out",
    "unfamiliar_path",
    "encoder",
    "missing",
    "weight",
    "exposure",
    "series",
    "season",
    *PARSE_OPTIONS,
)


def run_init(options: Namespace) -> None:
    from uqstudy.data.tables.parquet import parquet_files
    from uqstudy.study import folder
    from uqstudy.study.drafting.draft import named_by_stem, timed
    from uqstudy.study.drafting.examples import from_example
    from uqstudy.study.drafting.images import from_images
    from uqstudy.study.drafting.tables import from_table

    flags = {key: getattr(options, key) for key in DATA_KEYS if getattr(options, key) is not None}
    if options.columns:
        pairs = dict.fromkeys(pair.rpartition("=")[::2] for pair in options.columns)
        flags["columns"] = roles = dict(iter(pairs))
        for name, role in pairs:
            if roles[name] != role:
                raise UserError(f"--column gives '{name}' two roles. Keep one.")
    if options.unfamiliar_path:
        flags["unfamiliar_path"] = named_by_stem(options.unfamiliar_path)
    folder.check_folder_is_free(options.folder)
    if options.example or not flags:
        draft = from_example(options.example or "digits", flags)
    elif options.path is None:
        raise UserError("These options describe your own data. Name it with --data.")
    elif existing(options.path).is_dir() and not (
        options.target and parquet_files(Path(options.path))
    ):
        draft = from_images(flags)
    elif options.target is None:
        raise UserError("--target is needed with a table: name the column to predict.")
    else:
        draft = from_table(flags)
    draft = timed(draft, options.minutes)
    committed = folder.create(options.folder, draft)
    print(*draft.summary, f"Made a study in {options.folder}.", sep="\n")
    if not committed:
        print("Commit it to Git before any `dvc exp run`.")
    print(f"Next: cd {shlex.quote(str(options.folder))} && dvc repro")


def run_upgrade(options: Namespace) -> None:
    from uqstudy.study.upgrade import upgrade

    changes = upgrade(options.study)
    print(*changes, "Next: dvc repro" if changes else "The study is up to date.", sep="\n")


def run_sweep(options: Namespace) -> None:
    from uqstudy.study.sweep import sweep

    print(sweep(options.setting, options.output))


def run_predict(options: Namespace) -> None:
    from uqstudy.shipping.scoring import score_file

    check_not_an_input(options.output, _code_files(options))
    check_outside_studies(options.output)
    export, parse_options = _open_export(options)
    quantiles, exceeds = (_numbers(key, getattr(options, key)) for key in ("quantiles", "exceeds"))
    request = export.request(quantiles, exceeds, options.explain, options.keep)
    print(*score_file(export, options.input, options.output, parse_options, request), sep="\n")


def run_monitor(options: Namespace) -> None:
    from uqstudy.report.monitor_page import (
        PAGE,
        SUMMARY,
        check_findings_folder,
        outcomes,
        verdict,
        write_findings,
    )
    from uqstudy.shipping.monitor import monitor
    from uqstudy.shipping.remedies import Invocation, with_remedies

    check_findings_folder(options.output)
    export, parse_options = _open_export(options)
    folder, source, output = (p.resolve() for p in (options.export, options.input, options.output))
    network = ["--network", str(Path(options.network).resolve())] if options.network else []
    grouping = [f"--group={options.group}"] if options.group else []
    call = Invocation(folder, source, output, _reading_flags(options), network, grouping)
    findings = with_remedies(
        monitor(export, options.input, parse_options, options.mlflow), export, call
    )
    write_findings(findings, options.output)
    notes = (f"Note: {note}" for note in findings.notes)
    lines = f"{verdict(findings)}.", *findings.alerts, *outcomes(findings), *notes
    print(*lines, f"Page: {options.output / PAGE}", sep="\n")
    if options.mlflow:
        from uqstudy.study.tracking.logging import log_findings

        print(log_findings(findings, [options.output / name for name in (PAGE, SUMMARY)]))
    if findings.alert:
        sys.exit(ALERT)


def run_recalibrate(options: Namespace) -> None:
    from uqstudy.shipping.flavor import save_export
    from uqstudy.shipping.recalibration import check_destination, recalibrate

    flags = {key: getattr(options, key) for key in EVALUATION_KEYS}
    changes = {key: _yaml_value(key, text) for key, text in flags.items() if text is not None}
    check_destination(options.export, options.output)
    old, parse_options = _open_export(options)
    new, notes, sample = recalibrate(old, options.export, options.input, parse_options, changes)
    save_export(new, options.output, sample)
    before, after = (export.metadata.calibrator.factor for export in (old, new))
    assert new.metadata.parent
    print(
        f"Wrote {options.output} from {new.metadata.parent.rows:,} labelled rows. The calibration "
        f"factor went from {before:.2f} to {after:.2f}; higher is less sure.",
        *(f"Note: {note}" for note in notes + new.metadata.calibrator.notes),
        sep="\n",
    )


def run_compare(options: Namespace) -> None:
    from uqstudy.files.export_folder import CONTENTS
    from uqstudy.report.across_studies import PAGE, compare_studies

    if options.data or all((study / CONTENTS).is_dir() for study in options.studies):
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
    (old, parse_options), (new, _) = (_open_export(options, study) for study in options.studies)
    comparison = versus(old, new, options.data, parse_options)
    write_versus(comparison, options.studies, options.output)
    title, *lines = summary(comparison, options.studies)
    notes = (f"Note: {note}" for note in comparison.notes)
    print(f"{title}.", *lines, *notes, f"Page: {options.output / PAGE}", sep="\n")
    if comparison.verdict == "worse":
        sys.exit(ALERT)


def _open_export(options: Namespace, folder: Path | None = None) -> tuple["Export", "ParseOptions"]:
    from uqstudy.data.settings import ParseOptions
    from uqstudy.networks.custom import import_factory
    from uqstudy.options import parse
    from uqstudy.shipping.export import load_export

    flags = {key: getattr(options, key) for key in PARSE_OPTIONS}
    parse_options = parse(
        ParseOptions, {key: value for key, value in flags.items() if value is not None}
    )
    network = import_factory(options.network, Path.cwd()) if options.network else None
    device = getattr(options, "device", "cpu")
    export = load_export(folder or options.export, network, device)
    if group := getattr(options, "group", None):
        export = export.grouped_by(None if group == "none" else group)
    return export, parse_options


def _reading_flags(options: Namespace) -> list[str]:
    """The parse options, as they were given."""
    flags = {key: value for key in PARSE_OPTIONS if (value := getattr(options, key)) is not None}
    return [
        "--no-header" if key == "header" else f"--{key.replace('_', '-')}={value}"
        for key, value in flags.items()
    ]


def _code_files(options: Namespace) -> list[Path]:
    """The user's own files that opening the export may run."""
    from uqstudy.runtime.registry import names_in_environment

    names = [options.network, *names_in_environment("method"), *names_in_environment("output")]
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
