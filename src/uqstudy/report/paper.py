"""The results in forms that go into a paper or a spreadsheet."""

from typing import Any

from uqstudy.evaluation.results import Results
from uqstudy.report.document import Table

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        # After a row's \\, LaTeX would read these as its arguments.
        "[": "{[}",
        "*": "{*}",
    }
)


def latex_table(table: Table) -> str:
    def line(cells: list[str], row: int) -> str:
        texts = (cell.translate(_LATEX) for cell in cells)
        marked = (rf"\textbf{{{t}}}" if (row, c) in table.bold else t for c, t in enumerate(texts))
        return " & ".join(marked) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}. Means on test rows, with 95% intervals over repeats.",
        "% Bold: the best, and methods tied with it.",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line(table.header, -1),
        r"\midrule",
        *(line(cells, row) for row, cells in enumerate(table.rows)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def summary_columns(results: Results) -> dict[str, list[Any]]:
    """Every metric's mean, and beside it the half-width of its 95% interval over repeats."""
    methods = results.methods.values()
    means = [method.means for method in methods]
    columns: dict[str, list[Any]] = {"method": list(results.methods)}
    for name in results.metric_names:
        columns[name] = [own.get(name) for own in means]
        if any(name in method.margins for method in methods):
            columns[f"{name}_ci95"] = [method.margins.get(name) for method in methods]
    return columns
