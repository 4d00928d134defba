"""Draws the figures and writes the report."""

from uqstudy.evaluation.findings import Findings
from uqstudy.report.document import to_html, to_markdown
from uqstudy.report.figures import draw_figures
from uqstudy.report.outline import outline
from uqstudy.report.paper import latex_table, summary_columns
from uqstudy.spreadsheet import write_csv
from uqstudy.storage import read_model
from uqstudy.study.layout import FIGURES, FINDINGS, REPORTS


def main() -> None:
    findings = read_model(FINDINGS, Findings)
    blocks = outline(findings, draw_figures(findings, FIGURES))
    texts = {
        "report.html": to_html(blocks),
        "report.md": to_markdown(blocks, REPORTS),
        "table.tex": latex_table(findings),
    }
    for name, text in texts.items():
        (REPORTS / name).write_text(text, encoding="utf-8", newline="\n")
    write_csv(REPORTS / "table.csv", [summary_columns(findings)])
