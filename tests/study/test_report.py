"""Users' text stays text, and each kind of data gets its figures."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from customers import save_clean
from studies import Study

from uqstudy.cli import main
from uqstudy.report.formatting import written

NAMES = ["<b>x</b>", "$\\1$", "a_b%", "=1+1", "*a*|[b](c)"]
STAGES = ("check", "prepare", "train base", "train a_b", "evaluate", "plot", "export")
QUICK = {
    "repeats": 2,
    "training__epochs": 3,
    "export__refit": False,
    "methods": {"a_b": {"kind": "full_ensemble"}},
}


def test_class_and_column_names_stay_text(tmp_path):
    x = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"=id": [f"@{n}" for n in range(200)], "$x$": x, "<i>y": NAMES * 40})
    table = save_clean(frame, tmp_path / "<u>.csv")
    study = Study(tmp_path / "study", "--data", table, "--target", "<i>y")
    study.set(**QUICK)
    study.stages(*STAGES)
    page, markdown = study.text("reports/report.html"), study.text("reports/report.md")
    assert "<td>&lt;b&gt;x&lt;/b&gt;</td>" in page
    assert not re.search(r"<i>|<u>|<script|(src|href)=\"(?!data:)", page)
    assert r"| \*a\*\|\[b\](c) |" in markdown
    assert r"| \$\\1\$ |" in markdown
    assert "did not clearly beat a guess" in markdown
    assert "\na\\_b & " in study.text("reports/table.tex")
    main(["predict", str(study.folder / "export"), str(table), "-o", str(tmp_path / "out.csv")])
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {"'=id", "'@7", "p_=1+1"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_one_input_and_a_real_target_of_any_size(scale, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    table = save_clean(
        pd.DataFrame({"$\\x$": x, "$^$": scale * (9 + x + noise / 9)}), tmp_path / "t.csv"
    )
    study = Study(tmp_path / "study", "--data", table, "--target", "$^$", "--task", "regression")
    study.set(**QUICK)
    study.stages(*STAGES)
    figures = {path.stem for path in (study.folder / "reports/figures").iterdir()}
    assert {"pit", "coverage", "spread", "density", "bands"} <= figures
    assert study.text("reports/report.html").count("<img") == len(figures)
    means = pd.read_csv(study.folder / "reports/table.csv", index_col="method")
    assert 0.1 < means["rmse"]["a_b"] / scale < 1
    assert written("rmse", means["rmse"]["a_b"]) in study.text("reports/report.md")
    assert means["epistemic"].isna().tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("nll", -0.12345, "-0.123"),
        ("rmse", 1234.56, "1,235"),
        ("rmse", 0.012345, "0.0123"),
        ("crps_calibrated", 3.21e-10, "3.21e-10"),
        ("parameters", 999_999, "1 M"),
        ("predict_flops", 51_712, "51.7 k"),
    ],
)
def test_numbers_keep_their_digits(name, value, text):
    assert written(name, value) == text
