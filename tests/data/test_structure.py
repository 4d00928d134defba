"""`init` finds groups, a time and series by measuring, whatever their names and any odd cells."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import exit_code, saved
from timed_tables import coverage, daily, dates, fitted, patients, rmse, shops

from uqstudy import UQRegressor, UserError
from uqstudy.data.effects import MAX_LEVELS
from uqstudy.data.finding import time as finding
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.data.sources import read_source
from uqstudy.data.tables.calendar import months_of
from uqstudy.study.structure import with_structure


@pytest.fixture
def search(tmp_path):
    def searched(table, turned_off=(), **keys):
        path = str(saved(table, tmp_path))
        settings = DataSettings(source="table", path=path, target="y", **keys)
        return with_structure(read_source(settings), settings, turned_off)

    return searched


def found(structure):
    return structure.settings.group, structure.settings.time, set(structure.settings.series)


def states_and_goods():
    table = shops(sizes=range(10, 130, 10))
    number = table.pop("shop").str[5:].astype(int)
    return table.assign(state="state " + (number // 4).astype(str), good=number % 4)


TABLES = {
    "daily": (daily(), (None, "day", set())),
    "shops": (shops(), (None, "month", {"shop"})),
    "two columns": (states_and_goods(), (None, "month", {"state", "good"})),
    "patients": (patients(), ("patient_id", None, set())),
    "nothing": (daily().assign(y=lambda table: table.x + table.y % 1), (None, None, set())),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("seed", range(4))
def test_odd_cells_names_and_order_change_no_structure(name, seed, search):
    (table, (group, time, series)), random = TABLES[name], np.random.default_rng(seed)
    names = dict(
        zip(table.columns.drop("y"), random.permutation(["born", "k", "id x"]), strict=False)
    )
    cells = table.astype(str).to_numpy(object)
    spoiled = random.random(cells.shape) < 0.01
    odd = ["", "", "NA", "?"] + ["2091-01-01", "1e9"] * (seed == 0)
    cells[spoiled] = random.choice(odd, spoiled.sum())
    table = pd.DataFrame(cells, columns=table.columns).rename(columns=names)
    try:
        structure = search(table[random.permutation(table.columns)])
    except UserError as error:
        row = int(str(error).partition(", row ")[2].partition(",")[0])
        assert seed == 0 and spoiled[row - 2].any()
    else:
        assert found(structure) == (names.get(group), names.get(time), set(map(names.get, series)))


@pytest.mark.parametrize("date", ["2032-02-17", "1970-01-01", "9999-12-31", "2021-02-04"])
def test_a_date_far_from_the_others_stops_init_and_is_left_out_by_an_estimator(date, tmp_path):
    table = daily()
    table.loc[400, "day"] = date
    options = "--data", saved(table, tmp_path), "--target", "y"
    assert f"row 402, column 'day': '{date}' is far" in exit_code("init", tmp_path / "s", *options)
    with pytest.warns(UserWarning) as said:
        model = UQRegressor("linear").fit(table[["day", "x"]], table.y)
    assert "far from all others in 'day' are left out (1): row 401" in " ".join(
        str(w.message) for w in said
    )
    later = daily(600)[500:]
    assert rmse(model.predict_details(later), later) < 1.3


def test_an_empty_date_or_id_is_counted_and_ends_no_search(search):
    structure = search(daily().assign(day=lambda table: table.day.mask(table.index == 7)))
    assert found(structure)[1] == "day" and len(structure.source.table) == 499
    assert "Rows without a time in 'day' are left out (1): row 9." in structure.source.notes
    table = patients().assign(patient_id=lambda table: table.patient_id.mask(table.index == 7))
    assert found(search(table))[0] == "patient_id"


@pytest.mark.parametrize(
    "written",
    [
        lambda days: days.strftime("%Y%m%d").astype(int),
        lambda days: days.strftime("%Y%m"),
        lambda days: days.strftime("%Y Q") + days.quarter.astype(str),
        lambda days: "Q" + days.quarter.astype(str) + days.strftime(" %Y"),
        lambda days: days.strftime("%G-W%V"),
        lambda days: 1960 + np.arange(len(days)),
    ],
)
def test_every_spelling_of_a_time_is_followed(written):
    days = pd.date_range("2005-01-01", periods=60, freq="QS")
    y = 2.0 * np.arange(60) + np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"Melbourne Osborne date": written(days), "y": y})
    assert rmse(fitted(table[:52]).predict(table[52:]), table[52:]) < 2


@pytest.mark.parametrize("count", [6, 14, 20])
def test_a_few_dates_are_enough_for_a_trend(count):
    """Two months share their luck, so the scores are means over several tables."""
    scores = []
    for random in map(np.random.default_rng, range(8, 16)):
        month, x = np.arange(count + 2).repeat(30), random.normal(size=30 * (count + 2))
        y = 100 + 3 * month + x + random.normal(size=len(x))
        table = pd.DataFrame({"month": dates(count + 2, "MS")[month], "x": x, "y": y})
        answers, later = fitted(table[:-60]).predict(table[-60:]), table[-60:]
        scores.append((rmse(answers, later), coverage(answers, later)))
    error, covered = np.mean(scores, 0)
    assert error < 1.5 and covered > 0.85


def crowded_days(effect, seed=0):
    """100 rows on each of 300 days. The quick model's sample has about 13 of each."""
    random = np.random.default_rng(seed)
    day = np.arange(300).repeat(100)
    x = random.normal(size=(len(day), 6))
    y = 5 * x[:, 0] + x[:, 1:].sum(1) + effect(day, random) + random.normal(size=len(day))
    return pd.DataFrame(x).add_prefix("x").assign(day=dates(300)[day], y=y)


def weather(day, random):
    return random.normal(0, 0.35, 300)[day]


def test_a_date_whose_many_rows_share_their_luck_is_the_time(search):
    structure = search(crowded_days(weather))
    assert found(structure) == (None, "day", set())
    share = int(re.search(r"its values explain (\d+)%", structure.reasons["time"])[1]) / 100
    assert share == pytest.approx(0.35**2 / (1 + 0.35**2), abs=0.03)


@pytest.mark.parametrize("effect", [lambda day, _: 0, lambda day, _: 0.8 * (day % 7 > 4)])
def test_crowded_dates_with_no_effect_or_a_weekly_one_are_no_time(effect, search):
    assert found(search(crowded_days(effect))) == (None, None, set())


@pytest.mark.parametrize("time", [None, "day"])
@pytest.mark.parametrize(("spread", "series"), [(0, set()), (10, {"route"})])
def test_series_that_neither_differ_nor_move_get_no_trends(time, spread, series, search):
    table = crowded_days(weather)
    route = np.tile(np.arange(100), 300)
    table["y"] += np.random.default_rng(1).normal(0, spread, 100)[route]
    table["route"] = [f"route {number}" for number in route]
    assert found(search(table, time=time))[1:] == ("day", series)


def test_init_says_when_it_splits_a_dated_table_at_random(tmp_path, capsys):
    for number, table in enumerate(
        [TABLES["nothing"][0], daily().assign(day=dates(4).repeat(125))]
    ):
        options = "--data", saved(table, tmp_path), "--target", "y"
        assert exit_code("init", tmp_path / str(number), *options) == 0
        assert "The rows are split at random, and not by 'day', because" in capsys.readouterr().out


@pytest.mark.parametrize("role", ["identifier", "ignored"])
def test_a_named_role_ends_no_search(role, search):
    settings = search(patients(), columns={"patient_id": role}).settings
    assert (settings.group, settings.new_groups) == ("patient_id", "all")
    assert search(daily(), columns={"day": role}).settings.time == "day"
    assert search(patients(), columns={"patient_id": "category"}).settings.new_groups == "some"


def test_each_search_can_be_turned_off(search):
    assert (
        found(search(patients(), ["group"]))
        == found(search(shops(), ["time"]))
        == (None, None, set())
    )
    assert found(search(shops(), ["series"])) == (None, "month", set())


def test_numbered_groups_are_found_and_a_measurement_stays_a_number(search):
    table = patients().assign(patient_id=lambda table: table.patient_id.str[1:].astype(int))
    assert found(search(table.rename(columns={"patient_id": "who"})))[0] == "who"
    random = np.random.default_rng(0)
    day = random.integers(1, 366, 2500)
    table = pd.DataFrame(
        {"day_of_year": day, "y": 4 * np.sin(day / 5) + random.normal(0, 0.5, 2500)}
    )
    assert found(search(table)) == (None, None, set())


def test_few_shops_and_birthdays_are_no_structure(search):
    table, random = daily(3000).assign(y=lambda table: table.y % 1), np.random.default_rng(0)
    shop, age = random.integers(30, size=3000), random.integers(7000, 30_000, 3000)
    born = (np.datetime64("2024-01-01") - age).astype(str)
    table = table.assign(shop_id=shop, since=born, y=table.y + shop / 5 + age / 5000)
    assert found(search(table)) == (None, None, set())


def test_guests_form_no_group(search):
    table = pd.concat([patients(800), patients(1200, 1, 150, 4000).assign(patient_id="guest")])
    structure = search(table)
    data = prepare(structure.settings, 0, structure.source)
    assert np.bincount(data.pool.group).max() < 20
    export, new = fitted(table), patients(1000, 2, 150, 4000).assign(patient_id="guest")
    assert 0.86 < coverage(export.predict(new), new) < 0.94


@pytest.mark.parametrize("time", ["auto", "hired"])
def test_a_hiring_date_stays_an_input(time):
    random = np.random.default_rng(0)
    day = random.integers(3650, size=3000)
    senior = (day // 500 % 2 == 0) != (random.random(3000) < 0.03)
    table = pd.DataFrame({"hired": dates(3650)[day], "y": np.where(senior, "yes", "no")})
    answers = fitted(table[:2000], "forest", time=time).predict(table[2000:])
    assert (answers["prediction"] == table.y[2000:]).mean() > 0.93


def test_a_named_group_is_not_divided_by_a_time_that_is_found(search):
    structure = search(daily().assign(shop=lambda table: table.index % 41), group="shop")
    assert found(structure) == ("shop", None, set())
    assert "Yet it looks like the time: a quick model errs" in structure.untimed[1]


def test_two_rows_for_a_series_and_date_are_allowed(search):
    assert found(search(pd.concat([shops(), shops(seed=1)])))[1:] == ("month", {"shop"})


def test_a_series_needs_a_time(tmp_path):
    options = "--data", saved(shops().drop(columns="month"), tmp_path), "--target", "y"
    message = exit_code("init", tmp_path / "study", *options, "--series", "shop")
    assert "data.series: needs a time" in message


def test_months_agree_with_the_calendar():
    days = pd.date_range("1890-01-01", "2110-01-01", unit="s")
    month, before, after = months_of(days.asi8 / 86_400 + 0.99)
    assert (month == (days.year - 1970) * 12 + days.month - 1).all()
    assert (before == days.day - 1).all() and (after == days.days_in_month - days.day).all()


def test_many_dates_take_no_more_quick_models_than_a_few(search, monkeypatch):
    random, measured = np.random.default_rng(0), []
    others = {f"date {number}": random.choice(dates(500), 500) for number in range(50)}
    worsening = finding.worsening
    monkeypatch.setattr(
        finding, "worsening", lambda *given: measured.append(given) or worsening(*given)
    )
    assert found(search(daily().assign(**others)))[1] == "day"
    assert len(measured) == finding.MEASURED


def test_large_categories_keep_a_trends_regression_small():
    random, table = np.random.default_rng(0), daily(6000)
    levels = {name: [f"{name} {n}" for n in random.integers(1000, size=6000)] for name in "ab"}
    effects = fitted(table.assign(**levels), time="day").model.trend.effects
    assert sum(effects.sizes) > 1000
    assert 0 < np.count_nonzero(effects.weights[-sum(effects.sizes) :]) <= MAX_LEVELS
