"""No row, column or value of an untidy file is lost or changed without a word."""

import csv
import gzip
import io
import random
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from uqstudy import UserError, stages
from uqstudy.cli import main
from uqstudy.data.images.decoding import decode_into
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings, ParseOptions
from uqstudy.data.sources import read_source
from uqstudy.data.tables import delimited, header, reading
from uqstudy.data.tables.dates import day_number, first_year_of
from uqstudy.data.tables.numbers import readings
from uqstudy.data.tables.roles import infer_role
from uqstudy.data.tables.table import text_cells
from uqstudy.runtime import memory
from uqstudy.shipping.reading import read_like
from uqstudy.study.drafting.tables import from_table
from uqstudy.study.stages import prepare as prepare_stage

RANDOM = np.random.default_rng(0)
ROWS = np.arange(120)
FRAME = pd.DataFrame(
    {
        "shop": RANDOM.choice(list("ABC"), 120),
        "amount": RANDOM.uniform(1, 99, 120).round(2),
        "x": RANDOM.normal(size=120).round(2),
        "y": RANDOM.choice(["yes", "no"], 120),
    }
)
TEXT = FRAME.to_csv(index=False)
LINES = TEXT.splitlines()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv", **more):
        path = tmp_path / name
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return DataSettings(**{"source": "table", "path": str(path), "target": "y"} | more)

    return save


def notes(settings):
    return " ".join(prepare(settings, 0).summary.notes)


def values(settings, name):
    data = read_source(settings)
    (column,) = (
        column for column in prepare(settings, 0, data).schema.columns if column.name == name
    )
    return column.parse(data.table, data.parse_options)


def new_rows(saved, content, **options):
    schema, path = prepare(saved(TEXT), 0).schema, saved(content, "new.csv").path
    chunks = read_like(schema, Path(path), ParseOptions(**options))
    return np.concatenate([schema.read(*chunk).x for chunk in chunks])


@pytest.mark.parametrize("closed_at", [None, 53, 90])
def test_a_stray_quote_is_named(saved, closed_at):
    lines = LINES.copy()
    lines[51] = lines[51].replace(",yes", ',"yes').replace(",no", ',"no')
    if closed_at:
        lines[closed_at] += '"'
    with pytest.raises(UserError, match="row 52: a quote opens a cell"):
        read_source(saved("\n".join(lines)))


def test_long_cells_and_cells_of_several_lines_are_read(saved):
    texts = ["one, two\nthree, four, five, six\nseven", "a" * 200_000, *map(str, ROWS[2:])]
    assert read_source(saved(FRAME.assign(note=texts))).table["note"].tolist() == texts


def test_a_row_of_empty_cells_between_others_is_scored(saved):
    x = new_rows(saved, "\n".join([*LINES[:3], ",,,", "", *LINES[3:6], ",,,", ""]))
    np.testing.assert_array_equal(np.delete(x, 2, 0), new_rows(saved, "\n".join(LINES[:6])))


@pytest.mark.parametrize("word", ["unknown", "..", "$ -", "#DIV/0!", "n.a."])
def test_words_for_a_gap_among_numbers(saved, word):
    settings = saved(FRAME.assign(amount=FRAME["amount"].astype(str).mask(ROWS % 5 == 0, word)))
    np.testing.assert_array_equal(values(settings, "amount"), FRAME["amount"].mask(ROWS % 5 == 0))


def test_another_word_among_numbers_is_named(saved):
    settings = saved(FRAME.assign(amount=FRAME["amount"].astype(str).mask(ROWS % 3 == 1, "<0.5")))
    with pytest.raises(UserError, match=r"column 'amount': '<0\.5' is not a number"):
        prepare(settings, 0)


@pytest.mark.parametrize("form", ["EUR {}", "{} kg", "{}°C"])
def test_a_unit_is_read(saved, form):
    settings = saved(FRAME.assign(amount=FRAME["amount"].map(form.format)))
    np.testing.assert_array_equal(values(settings, "amount"), FRAME["amount"])


def test_clock_times_are_hours_and_mixed_units_get_a_warning(saved):
    clock = saved(FRAME.assign(at=[f"{n // 6:02}:{n % 6}0" for n in ROWS]))
    np.testing.assert_allclose(values(clock, "at"), ROWS / 6, atol=1e-5)
    mixed = FRAME.assign(w=[f"{n}.5 {'kg' if n % 3 else 'lb'}" for n in ROWS])
    assert "'w' has cells that look like measurements" in notes(saved(mixed))
    assert "--column w=number" in notes(saved(mixed))
    with pytest.raises(UserError, match=r"5 lb' is not a number"):
        prepare(saved(mixed, columns={"w": "number"}), 0)


def test_values_outweigh_a_name():
    assert infer_role("air_quality_index", RANDOM.integers(0, 400, 120)).role == "number"
    assert infer_role("index", 3 * RANDOM.permutation(120)).role == "identifier"


def with_subtotals():
    shops = [of_shop for _, of_shop in FRAME.groupby("shop")]
    sums = [shop[:1].assign(shop="Итого", amount=shop["amount"].sum().round(2)) for shop in shops]
    rows = [part for pair in zip(shops, sums, strict=True) for part in pair]
    return pd.concat([*rows, sums[0].assign(amount=FRAME["amount"].sum().round(2))])


@pytest.mark.parametrize(
    ("content", "count"),
    [
        (f"{TEXT}Total,6744.03,,\nAverage,55,,\n", 2),
        (f"{TEXT},6744.03,,\n", 1),
        (f"{TEXT}合計,{FRAME['amount'].sum():.2f},0.1,no\n", 1),
        (with_subtotals(), 4),
    ],
    ids=["average", "unlabelled", "full row", "subtotals"],
)
def test_totals_are_left_out_and_counted(saved, content, count):
    settings = saved(content, target="amount")
    assert sorted(values(settings, "x")) == sorted(FRAME["x"])
    assert f"Rows that look like totals are left out ({count})" in notes(settings)


@pytest.mark.parametrize(
    ("labels", "classes", "note"),
    [
        (["Yes", "Yes", "yes", "No"], ["No", "Yes"], "'Yes' and 'yes'"),
        (["1", "1", "1.0", "0"], ["0", "1"], "'1' and '1.0'"),
        (["é", "é", "e\u0301", "o"], ["o", "é"], ""),
        (["0.0", "1.0", "NaN", "1.0"], ["0.0", "1.0"], "without a target are left out (30)"),
        (["+", "-", "None", "+"], ["+", "-", "None"], ""),
    ],
)
def test_labels(saved, labels, classes, note):
    settings = saved(FRAME.assign(y=labels * 30))
    assert read_source(settings).classes == classes
    assert note in notes(settings)


def test_spellings_can_be_kept_apart(saved):
    settings = saved(FRAME.assign(y=["mW", "MW"] * 60), columns={"y": "category"})
    assert read_source(settings).classes == ["MW", "mW"]


@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y"])
@pytest.mark.parametrize(("first", "last"), [("1935", "2005"), ("1956", "1995"), ("2015", "2045")])
def test_years_of_two_digits_lie_together(saved, form, first, last):
    days = pd.Series(pd.date_range(first, last, periods=120).normalize())
    settings = saved(FRAME.assign(born=days.dt.strftime(form)))
    np.testing.assert_array_equal(values(settings, "born"), (days - pd.Timestamp(0)).dt.days)


def test_a_file_without_a_header(saved):
    text = "\n".join(LINES[1:])
    with pytest.raises(UserError, match="--no-header"):
        read_source(saved(text))
    assert "--no-header" in notes(saved(text, target=FRAME["y"][0]))
    assert (
        prepare(saved(text, header=False, target="4"), 0).digest == prepare(saved(TEXT), 0).digest
    )
    for columns in (FRAME, FRAME.drop(columns="y")):
        x = new_rows(saved, columns.to_csv(index=False, header=False), header=False)
        np.testing.assert_array_equal(x, new_rows(saved, TEXT))


def book(*sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, frame in sheets:
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in [list(frame), *frame.to_numpy().tolist()]:
            sheet.append(row)
    workbook.active = len(sheets) - 1
    workbook.save(file)
    return file.getvalue()


PADDED = "\n".join(f"{line},,{'check this' * (n == 5)}" for n, line in enumerate(LINES))
SAME_AS_CLEAN = {
    "footer.csv": f"{TEXT}\nSource: Statistics Office, 2024\nPreliminary\n",
    "beside.csv": PADDED,
    "packed.csv.gz": gzip.compress(TEXT.encode()),
    "twice.csv": "\n".join(f"{line},{'a,a' if n else 'n,n'}" for n, line in enumerate(LINES)),
    "hidden.xlsx": book(
        ("hidden", FRAME[:50]), ("cover", pd.DataFrame({"Report": [1]})), ("data", FRAME)
    ),
    "index.parquet": FRAME.set_axis(3 * ROWS**2).assign(tags=[[1, 2]] * 120).to_parquet(),
}


@pytest.mark.parametrize("name", SAME_AS_CLEAN)
def test_what_is_around_the_table_changes_nothing(saved, name):
    assert prepare(saved(SAME_AS_CLEAN[name], name), 0).digest == prepare(saved(TEXT), 0).digest


def test_sheets_and_formulas(saved):
    two = book(("2023", FRAME), ("2024", FRAME[:50]))
    assert "For '2024', pass --sheet" in notes(saved(two, "t.xlsx"))
    assert len(read_source(saved(two, "t.xlsx", sheet=2024)).table) == 50
    with pytest.raises(UserError, match=r"no sheet 'x'\. .*2023, 2024"):
        read_source(saved(two, "t.xlsx", sheet="x"))
    formulas = book(("data", FRAME.assign(double="=B2*2")))
    assert "'double' seems to hold formulas" in notes(saved(formulas, "t.xlsx"))
    with pytest.raises(UserError, match="never computed"):
        read_source(saved(formulas, "t.xlsx", target="double"))


def test_a_partitioned_folder_becomes_a_study(tmp_path, capsys, monkeypatch):
    FRAME.to_parquet(tmp_path / "table", partition_cols=["shop"])
    main(["init", str(tmp_path / "study"), "--data", str(tmp_path / "table"), "--target", "y"])
    monkeypatch.chdir(tmp_path / "study")
    stages.run("check")
    stages.run("prepare")
    printed = capsys.readouterr().out
    assert "shop      category" in printed
    assert "Rows: 96 train in 5 folds, 24 test" in printed


def test_ascii_proves_no_code_page(saved):
    assert prepare(saved(TEXT), 0).schema.parse_options.encoding == "utf-8"


@pytest.mark.parametrize("target", ["y", "amount"])
def test_wild_values_are_named_and_a_long_tail_is_not(saved, target):
    spoilt = FRAME.assign(amount=FRAME["amount"].mask(ROWS % 100 == 7, 999_999))
    assert "far from all its others in rows 9 and 109" in notes(saved(spoilt, target=target))
    assert not notes(
        saved(FRAME.assign(amount=np.exp(2 * FRAME["x"][::-1].to_numpy())), target=target)
    )


def test_a_class_of_one_row_and_a_copy_of_a_skewed_target_get_a_warning(saved):
    assert "'rare' (1)" in notes(saved(FRAME.assign(y=np.where(ROWS == 3, "rare", "usual"))))
    for seed in range(10):
        skewed = np.random.default_rng(seed).lognormal(0, 2, 120)
        assert "'copy' alone gives" in notes(saved(FRAME.assign(y=skewed, copy=skewed)))


def test_a_later_chunk_settles_the_format_of_an_earlier_one_and_cannot_change_it(
    saved, monkeypatch
):
    monkeypatch.setattr(header, "CELLS_PER_CHUNK", 8)
    amounts = ["1.234"] * 5 + ["7,5"] + ["1.234"] * 5
    rows = FRAME[:11].assign(amount=amounts, x=0)
    expected = new_rows(saved, rows.assign(amount=[1234] * 5 + [7.5] + [1234] * 5))
    np.testing.assert_array_equal(new_rows(saved, rows), expected)
    with pytest.raises(UserError, match=r"row 12.* does not have the decimal comma"):
        new_rows(saved, rows.assign(amount=[*amounts[:10], "7.5"]))


def test_a_float_tiff_and_a_mistyped_exif_tag(tmp_path):
    Image.fromarray(np.full((8, 8), 0.5, np.float32)).save(tmp_path / "grey.tiff")
    # Orientation 6, and a resolution that is text where a fraction belongs.
    tags = b"\x01\x12\0\x03\0\0\0\x01\0\x06\0\0" + b"\x01\x1a\0\x02\0\0\0\x03ab\0\0"
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + tags + bytes(4)
    Image.new("L", (8, 8), 200).save(tmp_path / "odd.jpg", exif=exif)
    pixels = np.zeros((2, 1, 4, 4), np.uint8)
    faults = decode_into(pixels, [tmp_path / "grey.tiff", tmp_path / "odd.jpg"])
    assert (pixels[0] == 128).all()
    assert (pixels[1] == 200).all() or "odd.jpg" in faults[0]


def test_too_many_rows_are_refused_before_any_is_parsed(saved, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROWS", 200)
    monkeypatch.setattr(delimited, "tables_under_header", None)
    with pytest.raises(UserError, match="over the limit of 200 rows"):
        read_source(saved(TEXT * 3))


def test_the_memory_limit_is_the_containers_or_the_processs(tmp_path, monkeypatch):
    code = "import resource; from uqstudy.training.compute import Compute;"
    code += "resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)); print(Compute().budget)"
    printed = subprocess.check_output([sys.executable, "-c", code])
    assert float(printed) == 0.8e9
    (tmp_path / "memory.max").write_text("500000000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [tmp_path / "memory.max"])
    monkeypatch.setattr(prepare_stage, "main", lambda: np.empty(2**60, np.uint8))
    with pytest.raises(SystemExit, match=r"Out of memory, with a limit of 0\.5 GB"):
        stages.run("prepare")


def random_file(draw):
    """Returns a table in a random dialect, with its true amounts, days and texts."""
    separator, comma, rows = draw.choice(",;\t|"), draw.random() < 0.4, draw.randint(40, 70)
    form = draw.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y"])
    number, gap = (
        draw.choice(["{:.2f}", "{:,.2f}", "{:.3f}", "€{:,.1f}"]),
        draw.choice(["", "NA", "?"]),
    )
    marks = str.maketrans(",.", ".,") if comma else {}
    amounts = [round(draw.uniform(-1, 1) * 10 ** draw.randint(0, 5), 1) for _ in range(rows)]
    amounts = [np.nan if draw.random() < 0.1 else amount for amount in amounts]
    days = [draw.randint(9000, 19000) for _ in range(rows)]
    texts = [
        draw.choice(["Köln", 'a "b"', "x;y", "p, q", "two\nlines", "007"]) for _ in range(rows)
    ]
    file, order = io.StringIO(), draw.sample(range(4), 4)
    quoting, end = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(["\n", "\r\n"])
    writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=end)
    padding = [""] * 3 * draw.randint(0, 1)
    writer.writerows([["Sales report", *padding], []] * draw.randint(0, 1))
    writer.writerow([["amount", "day", "place", "y"][place] for place in order])
    for amount, day, text in zip(amounts, days, texts, strict=True):
        written = gap if np.isnan(amount) else number.format(amount).translate(marks)
        cells = [
            written,
            (date(1970, 1, 1) + timedelta(day)).strftime(form),
            text,
            draw.choice("ab"),
        ]
        writer.writerow([cells[place] for place in order])
        writer.writerows([draw.choice([[], [""] * 4])] * (draw.random() < 0.03))
    writer.writerows([[], ["Source: own figures", *padding]] * draw.randint(0, 1))
    return (
        file.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"])),
        amounts,
        days,
        texts,
    )


def test_random_dialects_give_the_same_values_or_a_message(saved, files=60):
    read = 0
    for seed in range(files):
        content, amounts, days, texts = random_file(random.Random(seed))
        settings = saved(content)
        try:
            found = values(settings, "amount"), values(settings, "day")
        except UserError:
            continue
        read += 1
        np.testing.assert_allclose(found, [amounts, days], err_msg=f"seed {seed}")
        assert read_source(settings).table["place"].tolist() == texts
    assert read > 0.9 * files


def test_random_text_never_crashes_a_parser(saved, texts=300):
    pieces = [
        *"0123456789" * 2,
        *".,-/:+eE% ()T\"'\n;€",
        "Jan",
        "may",
        "2024",
        "٣",
        "²",
        "Z",
        "99999",
    ]
    draw = random.Random(0)
    for _ in range(texts):
        cells = ["".join(draw.choices(pieces, k=draw.randint(1, 9))) for _ in range(6)]
        assert all(len(readings(text)) <= 2 for text in cells)
        assert all(isinstance(day_number(text, "dmy", 1950), float | None) for text in cells)
        assert isinstance(first_year_of(text_cells(cells)), int | None)
        assert infer_role("a", text_cells(cells)).role
        with pytest.raises(UserError):  # it has too few rows, if nothing else
            read_source(saved(",".join(cells)))


def test_rows_that_leave_off_their_empty_last_cells_are_read_as_pandas_does(saved):
    frame = FRAME[["x", "y"]].assign(note=np.where(ROWS % 7, "", "checked"))
    text = frame.to_csv(index=False).replace(",\n", "\n")
    table = read_source(saved(text)).table
    expected = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False).fillna("")
    assert {name: table[name].tolist() for name in expected} == expected.to_dict("list")


@pytest.mark.parametrize("first", [0, 1])
def test_row_numbers_without_a_header_are_read_as_pandas_does(saved, first):
    numbered = (f"{number},{line}" for number, line in enumerate(LINES[1:], first))
    settings = saved("\n".join([LINES[0], *numbered]))
    np.testing.assert_array_equal(values(settings, "amount"), FRAME["amount"])
    assert set(prepare(settings, 0).schema.roles) == {"shop", "amount", "x"}


def test_a_unit_on_some_targets_is_named_and_makes_no_classes(saved):
    grams = (20 + ROWS % 38).astype(str).astype(object) + np.where(ROWS % 9 == 4, "g", "")
    with pytest.raises(UserError, match=r"row 6, column 'y': '24g'"):
        read_source(saved(FRAME.assign(y=grams)))


@pytest.mark.parametrize("code", [-999, -1, 999])
def test_a_code_for_gaps_is_named_in_each_of_many_inputs(saved, code):
    measures = np.random.default_rng(0).uniform(1, 90, (120, 8)).round(1)
    measures[np.arange(40), np.arange(40) % 8] = code
    said = notes(saved(pd.DataFrame(measures).add_prefix("m").assign(y=FRAME["y"])))
    assert all(f"'m{column}'" in said for column in range(8))


def test_a_code_just_outside_the_targets_range_is_named(saved):
    ages = np.where(ROWS % 20 == 3, 99, np.random.default_rng(0).integers(18, 81, 120))
    with pytest.raises(UserError, match=r"'y'.*99"):
        from_table({"path": saved(FRAME.assign(y=ages)).path, "target": "y"})


def test_thousands_with_a_point_in_a_file_with_tabs_are_not_guessed(saved):
    text = FRAME.assign(amount=[f"{1 + row % 9}.{row + 100}" for row in ROWS], x=ROWS % 11)
    text = text.to_csv(index=False, sep="\t")
    with pytest.raises(UserError, match=r"column 'amount': '1\.100'.*--decimal"):
        prepare(saved(text), 0)
    assert values(saved(text, decimal="comma"), "amount")[0] == 1100


def test_rows_that_differ_only_in_rare_levels_are_no_repeats(saved):
    def said(towns):
        frame = pd.DataFrame({"town": towns, "size": towns % 2, "y": towns % 3}).astype(str)
        roles = {"town": "category", "size": "number"}
        return notes(saved(frame, columns=roles, group_copies=False))

    assert "repeat a training row" not in said(ROWS)
    assert "repeat a training row" in said(ROWS // 2)


def test_a_parquet_part_without_a_suffix_is_read_and_a_delta_table_is_refused(saved, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    FRAME[:50].to_parquet(folder / "part-0.parquet")
    FRAME[50:].to_parquet(folder / "000001_0")
    assert len(read_source(saved(None, "parts")).table) == 120
    (folder / "_delta_log").mkdir()
    with pytest.raises(UserError, match="holds a Delta table, whose files still have its deleted"):
        read_source(saved(None, "parts"))
