"""A file as people save it gives the same rows as a clean one, or a message."""

import numpy as np
import pandas as pd
import pytest
from customers import customers, save_clean, save_german

from uqstudy import UserError
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings, ParseOptions
from uqstudy.data.tables import reading
from uqstudy.data.tables.dates import parse_dates
from uqstudy.data.tables.numbers import parse_numbers
from uqstudy.data.tables.reading import read_table

FRAME = customers()
TEXT = FRAME.to_csv(index=False)
DATED = FRAME.assign(joined=pd.to_datetime(FRAME["joined"]))


def written(text, encoding="utf-8"):
    return lambda path: path.write_bytes(text.encode(encoding))


FORMS = {
    "german.csv": lambda path: save_german(FRAME, path),
    "tabs.tsv": written(FRAME.to_csv(index=False, sep="\t")),
    "mark.csv": written(TEXT, "utf-8-sig"),
    "unicode.txt": written(FRAME.to_csv(index=False, sep="\t"), "utf-16"),
    "windows.csv": written(TEXT.replace("\n", "\r\n"), "cp1252"),
    "spaces.csv": written(TEXT.replace(",", " , ")),
    "title.csv": written(f"Customers, by city\n\n\n{TEXT}\n\n"),
    "totals.csv": written(f"{TEXT}Total,1080000,680,,,no\n"),
    "upper.csv": written(FRAME.rename(columns=str.upper).to_csv(index=False)),
    "american.csv": written(DATED.to_csv(index=False, date_format="%m/%d/%Y")),
    "months.csv": written(DATED.to_csv(index=False, date_format="%d %b %Y")),
    "thousands.csv": written(FRAME.to_csv(index=False, float_format="{:,}".format)),
    "typed.parquet": DATED.to_parquet,
    "sheet.xlsx": lambda path: DATED.to_excel(path, index=False, startrow=2),
}


def prepared(path, **settings):
    return prepare(
        DataSettings(**{"source": "table", "path": str(path), "target": "churned"} | settings), 0
    )


def column(tmp_path, *cells, separator="\t"):
    lines = [f"a{separator}b", *(f"{cell}{separator}x" for cell in cells)]
    (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
    return read_table(tmp_path / "t.csv", ["a", "b"], ParseOptions())


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_files_rows(name, tmp_path):
    FORMS[name](tmp_path / name)
    clean, other = prepared(save_clean(FRAME, tmp_path / "clean.csv")), prepared(tmp_path / name)
    assert other.digest == clean.digest
    assert other.schema.categories[0].levels == clean.schema.categories[0].levels


def test_names_that_differ_only_by_case_are_two_columns(tmp_path):
    clean = prepared(save_clean(FRAME, tmp_path / "clean.csv"))
    twins = save_clean(FRAME.rename(columns={"größe": "Income"}), tmp_path / "twins.csv")
    assert prepared(twins).digest == clean.digest
    with pytest.raises(UserError, match="has no column 'INCOME'"):
        prepared(twins, columns={"INCOME": "ignored"})


def test_the_encoding_can_be_named(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes(TEXT.encode("cp850"))
    assert "Köln" in prepared(path, encoding="cp850").schema.categories[0].levels
    with pytest.raises(UserError, match=r"t\.csv is not text in utf-8.*--encoding"):
        prepared(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "5,6"], [1.234, 5.6]),
        (["1,234", "5.6"], [1234, 5.6]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["$1,200.50", "(3)", "12%", "1e-3"], [1200.5, -3, 0.12, 0.001]),
        (["1", "NA", "?", ""], [1, np.nan, np.nan, np.nan]),
    ],
)
def test_numbers(cells, expected, tmp_path):
    assert parse_numbers(column(tmp_path, *cells), "a", None) == pytest.approx(
        expected, nan_ok=True
    )


def test_what_is_ambiguous_is_asked_about(tmp_path):
    numbers = column(tmp_path, "7", "1.234", separator=";")
    with pytest.raises(UserError, match=r"row 3, column 'a': '1\.234'.*--decimal"):
        parse_numbers(numbers, "a", None)
    assert parse_numbers(numbers, "a", "comma").tolist() == [7, 1234]
    dates = column(tmp_path, "01/02/1970")
    with pytest.raises(UserError, match=r"row 2, column 'a': '01/02/1970'.*--date-order"):
        parse_dates(dates, "a", None)
    assert [parse_dates(dates, "a", order)[0] for order in ("dmy", "mdy")] == [31, 1]


def with_line(number, line):
    lines = TEXT.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number:]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "There is no file"),
        ("", "is empty"),
        (TEXT.splitlines()[0], "no rows under it"),
        (TEXT.replace("churned", "churnd"), "no column 'churned'. Did you mean 'churnd'"),
        (TEXT.replace("yes", "no"), "is 'no' in every row"),
        ("\n".join(TEXT.splitlines()[:9]), "has 8 rows .* at least 30"),
        (TEXT.replace("city", "income"), "several columns named 'income'"),
        (with_line(7, "1,2,3"), "row 7: 3 cells under a header of 6"),
        (with_line(7, "1,2,3,4,5,6,7"), "row 7: 7 cells"),
        (
            with_line(9, "x,lots,1.7,7,2023-01-01,no"),
            "row 9, column 'income': 'lots' is not a number",
        ),
        (with_line(9, "x,inf,1.7,7,2023-01-01,no"), "row 9, column 'income'"),
        (with_line(9, "x,1,1.7,7,2023-02-30,no"), "row 9, column 'joined'.* not a date"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_bad_files_get_a_message_that_names_the_place(text, message, tmp_path):
    path = tmp_path / "bad.csv"
    if text is not None:
        path.write_text(text, "utf-8")
    with pytest.raises(UserError, match=message) as error:
        prepared(path)
    assert "bad.csv" in str(error.value)


@pytest.mark.parametrize("name", ["bad.xlsx", "bad.parquet"])
def test_damaged_binary_files(name, tmp_path):
    (tmp_path / name).write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(UserError, match=f"{name} is not a readable"):
        prepared(tmp_path / name)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_COLUMNS"])
def test_limits(limit, monkeypatch, tmp_path):
    monkeypatch.setattr(reading, limit, 3)
    with pytest.raises(UserError, match="over the limit"):
        prepared(save_clean(FRAME, tmp_path / "t.csv"))
