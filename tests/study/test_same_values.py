"""A value means the same in every file, frame and request, and a different value does not."""

import gzip
import json
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from customers import customers, save_clean
from openpyxl import Workbook
from studies import Study

import uqstudy
from uqstudy.cli import main
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings, ParseOptions
from uqstudy.data.sources import read_source
from uqstudy.data.tables.reading import read_table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RANDOM = np.random.default_rng(0)
NOISE = pd.DataFrame({"a": RANDOM.normal(size=300).round(2)})
NOISE["y"] = np.where(NOISE["a"] + RANDOM.normal(size=300) > 0, "yes", "no")
FRAME = customers().replace({"city": {"NA": "Zürich", "007": "3.1"}})
FRAME["member"] = np.where(RANDOM.random(400) < 0.4, "yes", "no")
FRAME["churned"] = FRAME["churned"].replace({"yes": "+ve"})
NEW = FRAME[:60].drop(columns="churned")


def trained(folder, *options):
    study = Study(folder, *options)
    study.set(methods={"linear": {}}, export__method="linear", training__epochs=1)
    study.set(data__split={}, repeats=1, blend__enabled=False, tune__candidates=1)
    study.stages("check", "prepare", "tune", "train base", "train linear", "evaluate", "export")
    return study.folder / "export"


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    root = tmp_path_factory.mktemp("values")
    return trained(root / "s", "--data", save_clean(FRAME, root / "t.csv"), "--target", "churned")


@pytest.fixture
def scored(export, tmp_path):
    def score(source, output="out.csv", *options):
        if isinstance(source, pd.DataFrame):
            source = save_clean(source, tmp_path / "new.csv")
        main(["predict", str(export), str(source), "-o", str(tmp_path / output), *options])
        if output.endswith(".parquet"):
            return pd.read_parquet(tmp_path / output)
        return pd.read_csv(tmp_path / output, dtype={"customer_id": str})

    return score


def settings(path, **more):
    return DataSettings(source="table", path=str(path), target="y", **more)


def stop(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return str(stopped.value)


def test_text_that_only_has_a_levels_value_is_unseen(scored, export, capsys):
    cells = ["3.1", "7", "3.10", "007", "$7", "700%"]
    answers = scored(NEW[:6].assign(city=cells))
    assert ["unseen" in warnings for warnings in answers["warnings"]] == [False] * 2 + [True] * 4
    assert "4 in 'city'" in capsys.readouterr().out
    predict = uqstudy.load_export(export).predict
    pd.testing.assert_frame_equal(predict(NEW.assign(city=7)), predict(NEW.assign(city="7")))


def test_the_training_range_never_decides_how_a_number_is_read(scored):
    """Incomes are near 3,000, but the training file had decimal points."""
    as_text, as_number = (scored(NEW.assign(income=text)) for text in ("3.125", "3.1250"))
    pd.testing.assert_frame_equal(as_text, as_number)
    assert not np.allclose(as_text["p_no"], scored(NEW.assign(income=3125))["p_no"], atol=0.05)


def test_years_of_two_digits_are_the_same_dates_or_refused(scored):
    short = NEW.assign(joined=NEW["joined"].str[2:])
    with pytest.raises(SystemExit, match="--date-order"):
        scored(short)
    pd.testing.assert_frame_equal(scored(short, "out.csv", "--date-order", "ymd"), scored(NEW))


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(joined=rows["joined"] + " 12:00"),
        lambda rows: rows.assign(joined=rows["joined"] + "T00:00:00+09:00"),
        lambda rows: rows.assign(city=[unicodedata.normalize("NFD", c) for c in rows["city"]]),
        lambda rows: rows.assign(member=rows["member"] == "yes"),
        lambda rows: rows.assign(member=(rows["member"] == "yes").astype(int)),
        lambda rows: rows.rename(columns={"customer_id": "Customer Id", "city": " CITY"}),
    ],
)
def test_the_same_value_in_another_form(scored, change):
    pd.testing.assert_frame_equal(scored(change(NEW)), scored(NEW))


def test_a_totals_row_is_kept_without_an_answer(scored, capsys):
    total = {"customer_id": "Total", "income": NEW["income"].sum(), "größe": NEW["größe"].sum()}
    answers = scored(pd.concat([NEW, pd.DataFrame([total])]))
    assert "look like totals" in capsys.readouterr().out
    assert answers["customer_id"].tolist() == [*NEW["customer_id"], "Total"]
    assert answers["p_no"].isna().tolist() == [False] * 60 + [True]


def test_identifiers_are_safe_in_csv_and_unchanged_in_parquet(scored, capsys):
    rows = NEW[:3].assign(customer_id=["-Nx3", "@anna", "00007"], income=9000)
    safe = scored(rows)
    assert safe["customer_id"].tolist() == ["'-Nx3", "'@anna", "00007"]
    changed = safe.map(lambda cell: str(cell).startswith("'")).to_numpy().sum()
    assert f"{changed} cells got a leading apostrophe" in capsys.readouterr().out
    whole = scored(rows, "out.parquet")
    assert whole["customer_id"].tolist() == rows["customer_id"].tolist()
    assert set(whole["prediction"]) == {"+ve"}


def test_a_file_is_read_by_its_content(scored, tmp_path):
    (packed := tmp_path / "packed.csv").write_bytes(gzip.compress(NEW.to_csv(index=False).encode()))
    NEW.to_excel(tmp_path / "book.xlsx", index=False)
    for file in (packed, (tmp_path / "book.xlsx").rename(tmp_path / "book.csv")):
        pd.testing.assert_frame_equal(scored(file), scored(NEW))


def test_typed_columns_are_believed():
    waited = pd.to_timedelta(RANDOM.integers(10**6, size=300), "s")
    x = pd.DataFrame({2: NOISE["a"], 1: pd.Categorical(RANDOM.integers(20, size=300)), 0: waited})
    model = uqstudy.UQClassifier("linear").fit(x, NOISE["y"])
    assert model.export_.metadata.inputs.roles == {"2": "number", "1": "category", "0": "number"}
    np.testing.assert_array_equal(model.predict_proba(x[[0, 1, 2]]), model.predict_proba(x))


def test_whole_numbers_with_a_unit_are_numbers(tmp_path):
    frame = NOISE.assign(runtime=[f"{minutes} min" for minutes in RANDOM.integers(80, 200, 300)])
    assert read_source(settings(save_clean(frame, tmp_path / "t.csv"))).roles["runtime"] == "number"


def test_a_word_for_gaps_in_other_columns_is_no_class(tmp_path):
    row = np.arange(300)
    frame = NOISE.assign(a=NOISE["a"].mask(row % 9 == 0), y=NOISE["y"].mask(row % 10 == 0))
    frame.to_csv(tmp_path / "t.csv", index=False, na_rep="NA")
    source = read_source(settings(tmp_path / "t.csv"))
    assert source.classes == ["no", "yes"]
    assert "without a target are left out (30)" in source.notes[0]


def test_row_names_as_r_writes_them(tmp_path):
    lines = [f'"{n}",{a},"{y}"' for n, (a, y) in enumerate(NOISE.to_numpy(), 1)]
    (tmp_path / "t.csv").write_text("\n".join(['"a","y"', *lines]))
    source = read_source(settings(tmp_path / "t.csv"))
    assert source.roles == {"column 1": "identifier", "a": "number"}
    assert source.table["y"].tolist() == NOISE["y"].tolist()


@pytest.mark.parametrize("inside_a_code", [False, True])
def test_init_stops_at_a_column_that_gives_the_target_away(inside_a_code, tmp_path):
    code = NOISE["y"].map({"yes": "PASS", "no": "FAIL"})
    if inside_a_code:
        code = RANDOM.integers(1950, 2020, 300).astype(str) + code
    frame = NOISE.assign(code=code)
    init = [
        "init",
        tmp_path / "s",
        "--data",
        save_clean(frame, tmp_path / "t.csv"),
        "--target",
        "y",
    ]
    message = stop(*init)
    assert "'code' alone gives the target away" in message
    assert "--column code=ignored" in message
    assert not (tmp_path / "s").exists()
    main([*map(str, init), "--column", "code=ignored"])
    with pytest.warns(UserWarning, match="'code' alone gives the target away"):
        uqstudy.UQClassifier("linear").fit(frame.drop(columns="y"), frame["y"])


def test_init_stops_at_a_placeholder_in_the_target(tmp_path, capsys):
    y = (NOISE["a"] * 10 + RANDOM.normal(50, 5, 300)).round(1).mask(np.arange(300) < 4, 999999)
    file = save_clean(NOISE.assign(y=y), tmp_path / "t.csv")
    init = ["init", tmp_path / "s", "--data", file, "--target", "y"]
    assert "--missing=999999" in stop(*init)
    main([*map(str, init), "--missing=999999"])
    assert "without a target are left out (4)" in capsys.readouterr().out


def test_rows_that_differ_in_a_rare_level_are_no_repeats(tmp_path):
    row = np.arange(300)
    frame = NOISE.assign(a=row % 2, kind=np.where(row < 150, "common", [f"k{n}" for n in row]))
    frame["b"] = np.where(row < 150, RANDOM.random(300), 0)
    file = save_clean(frame, tmp_path / "t.csv")
    frame.loc[150:].pipe(lambda rows: pd.concat([rows, rows])).to_csv(
        tmp_path / "twice.csv", index=False
    )
    for path, repeats in ((file, False), (tmp_path / "twice.csv", True)):
        data = prepare(settings(path, columns={"kind": "category"}, group_copies=False), 0)
        assert ("repeat a training row" in " ".join(data.summary.notes)) == repeats


def test_chinese_text_serial_dates_and_merged_cells(tmp_path):
    book = Workbook()
    book.active.append(["region", "comment", "order_date", "y"])
    for row in range(60):
        comment = f"这个产品的质量非常好我很满意下次还会再来购买{chr(0x4E00 + row)}"
        book.active.append(["NS"[row // 30], comment, 45000 + row * 7 % 41, NOISE["y"][row]])
    book.active.merge_cells("A2:A31")
    book.save(tmp_path / "t.xlsx")
    source = read_source(settings(tmp_path / "t.xlsx"))
    assert source.table["region"].tolist() == ["N"] * 30 + ["S"] * 30
    assert source.inferred_roles["comment"].reason == "free text"
    assert "'order_date' looks like dates" in " ".join(source.notes)


def test_a_parquet_folder_whose_files_differ(tmp_path):
    parts = {
        "shop=007": {"a": [1, 2]},
        "shop=7": {"A": [2.5], "b": ["x"]},
        "_temporary": {"a": [9]},
    }
    for name, columns in parts.items():
        (tmp_path / name).mkdir()
        pq.write_table(pa.table(columns), tmp_path / name / "part.parquet")
    table = read_table(tmp_path, [], ParseOptions())
    assert {name: cells.tolist() for name, cells in table.columns.items()} == {
        "a": [1, 2, 2.5],
        "b": ["", "", "x"],
        "shop": ["007", "007", "7"],
    }


def random_table(random, rows):
    gaps = lambda: random.random(rows) < 0.1  # noqa: E731
    levels = random.choice(["007", "7", "1e3", "Köln", "a,b", 'say "x"', "3.10"], 4, replace=False)
    seconds = random.integers(10**8, size=rows)
    step = random.choice([1, 86_400])
    return pd.DataFrame(
        {
            "real": pd.Series(random.normal(0, 10.0 ** random.integers(5), rows).round(3)).mask(
                gaps()
            ),
            "count": pd.Series(random.poisson(40, rows), dtype="Int64").mask(gaps()),
            "flag": pd.Series(random.random(rows) < 0.5, dtype="boolean").mask(gaps()),
            "level": random.choice([*levels, "other"], rows),
            "when": pd.to_datetime(1_600_041_600 + seconds // step * step, unit="s"),
            "waited": pd.to_timedelta(seconds % 50_000, "s"),
        }
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_typed_tables_get_the_same_answers_in_every_form(seed, tmp_path):
    random = np.random.default_rng(seed)
    x = random_table(random, 200)
    y = (x.map(str).map(len).to_numpy() % 3).sum(1) + random.normal(size=200)
    y += x["count"].fillna(0) + x["flag"].fillna(False) * 5 + x["waited"].dt.seconds / 5000
    writers = {
        "t.csv": lambda rows, path: rows.to_csv(path, index=False),
        "t.tsv": lambda rows, path: rows.to_csv(path, index=False, sep=";", decimal=","),
        "t.parquet": lambda rows, path: rows.to_parquet(path),
        "t.xlsx": save_workbook,
    }
    name = list(writers)[seed]
    writers[name](x.assign(y=y.astype(float).round(2)), tmp_path / name)
    options = "--target", "y", "--time", "none"
    folder = trained(tmp_path / "s", "--data", tmp_path / name, *options)
    export = uqstudy.load_export(folder)
    assert set(export.metadata.inputs.roles) == set(x)
    expected = export.predict(x)
    assert not any("unseen" in warnings for warnings in expected["warnings"])
    as_json = json.loads(x.astype({"when": str, "waited": str}).to_json(orient="records"))
    pd.testing.assert_frame_equal(export.predict(pd.DataFrame(as_json, dtype=object)), expected)
    for name, write in writers.items():
        write(x, tmp_path / f"new_{name}")
        output = tmp_path / "out.parquet"
        main(["predict", str(folder), str(tmp_path / f"new_{name}"), "-o", str(output)])
        pd.testing.assert_frame_equal(pd.read_parquet(output), expected, check_dtype=False)


def save_workbook(frame, path):
    """pandas would save a duration as a plain number of days."""
    book = Workbook()
    for row in [frame.columns, *frame.astype(object).to_numpy()]:
        book.active.append([None if pd.isna(cell) else cell for cell in row])
    book.save(path)
