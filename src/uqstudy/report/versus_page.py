"""Writes `compare.html` and `changed_rows.csv`, for an old export and a new one."""

from pathlib import Path

from uqstudy.files.csv_writer import write_csv
from uqstudy.files.export_folder import check_outside_exports
from uqstudy.files.writing import check_overwritable, starts_like, write_together
from uqstudy.report.document import Block, Heading, Paragraph, Table, page_start, to_html
from uqstudy.shipping.versus import Versus
from uqstudy.tasks.metrics import METRICS

PAGE, CHANGED = "compare.html", "changed_rows.csv"
STARTS = {PAGE: page_start("The new export is "), CHANGED: r"\W*row\W+target\W+old_decision"}
VERDICTS = {"better": "clearly better", "worse": "clearly worse", "tied": "tied with the old one"}
ROWS_SHOWN = 20


def check_versus_folder(folder: Path) -> None:
    check_outside_exports(folder)
    check_overwritable(folder, STARTS, lambda file: starts_like(file, STARTS[file.name]))


def summary(found: Versus) -> list[str]:
    metric, own = METRICS[found.loss], found.changes[found.loss]
    coverage, changed = found.changes["coverage"], len(found.changed_rows["row"])
    moves = "changes" if "accuracy" in found.changes else "moves by more than the old export's sd"
    return [
        f"The new export is {VERDICTS[found.verdict]} on {found.file}",
        f"On {found.rows:,} labelled rows, the {metric.label} goes from {metric.written(own.old)} "
        f"to {metric.written(own.new, own.old)}; lower is better.",
        f"The old export covers {coverage.old:.1%} of them, and promised {found.promised[0]:.0%}. "
        f"The new one covers {coverage.new:.1%}, and promised {found.promised[1]:.0%}.",
        f"The decision {moves} for {changed:,} rows.",
    ]


def write_versus(found: Versus, folder: Path) -> None:
    title, *lead = summary(found)
    rows = []
    for name, own in found.changes.items():
        metric = METRICS[name]
        change = metric.with_margin(own.new - own.old, own.margin, own.old)
        rows.append(
            [metric.label, metric.written(own.old), metric.written(own.new, own.old), change]
        )
    first = zip(*(own[:ROWS_SHOWN] for own in found.changed_rows.values()), strict=True)
    changed = [
        [f"{own:.6g}" if isinstance(own, float) else str(own) for own in row] for row in first
    ]
    blocks: list[Block] = [
        Heading(title, 1),
        *(Paragraph(text, "lead") for text in lead),
        *(Paragraph(text, "note") for text in found.notes),
        Table(["Metric", "Old", "New", "New minus old"], rows, list(found.changes)),
        Paragraph(
            "± is the 95% interval of the difference on the same rows. The verdict is clear if "
            f"that of the {METRICS[found.loss].label} leaves out 0.",
            "note",
        ),
    ]
    if changed:
        blocks += [
            Heading("Rows whose decision changes"),
            Table(list(found.changed_rows), changed),
            Paragraph(f"Up to {ROWS_SHOWN} are shown. {CHANGED} has them all.", "note"),
        ]
    write_csv(folder / CHANGED, [found.changed_rows])
    write_together(folder, {PAGE: to_html(blocks).encode()})
