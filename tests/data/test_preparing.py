"""Roles, encoding and splits."""

import numpy as np
import pytest
from customers import CITIES, customers, save_clean

from uqstudy import UserError
from uqstudy.data.prepared import PARTS
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.data.sources import read_source
from uqstudy.data.status import Status

FRAME = customers()
ROW = np.arange(len(FRAME))


@pytest.fixture
def settings(tmp_path):
    def make(frame=FRAME, **more):
        path = str(save_clean(frame, tmp_path / "t.csv"))
        return DataSettings(**{"source": "table", "path": path, "target": "churned"} | more)

    return make


def parts_of(data):
    validation = data.pool.take(slice(data.counts["train"], None))
    return dict(zip(PARTS, (data.train, validation, data.calibration, data.test), strict=True))


def original(prepared, name, part):
    """A number column's values in one part."""
    place = list(prepared.schema.roles).index(name)
    column = prepared.schema.columns[place]
    start = prepared.schema.places[name].start
    return (parts_of(prepared)[part].x[:, start] * column.scale + column.centre).round()


def test_roles_and_task_are_inferred(settings):
    frame = FRAME.assign(row=ROW, same="x", note=[f"called on day {n} about it" for n in ROW])
    data = read_source(settings(frame))
    assert (data.task, data.classes) == ("classification", ["no", "yes"])
    assert data.roles == {
        "customer_id": "identifier",
        "income": "number",
        "größe": "number",
        "city": "category",
        "joined": "date",
        "row": "identifier",
        "same": "ignored",
        "note": "ignored",
    }
    assert read_source(settings(target="income")).task == "regression"
    assert read_source(settings(columns={"CITY": "ignored"})).roles["city"] == "ignored"


def test_categories_are_text(settings):
    assert sorted(prepare(settings(), 0).schema.categories[0].levels) == sorted(CITIES)


def test_thousands_of_categories_take_one_input(settings):
    frame = customers(40_000)[["income", "churned"]].assign(
        shop=[f"s{n % 3000}" for n in range(40_000)]
    )
    prepared = prepare(settings(frame), 0)
    assert prepared.schema.category_sizes[0] > 2500
    assert parts_of(prepared)["train"].x.shape[1] == 3


def test_preprocessing_is_fitted_on_training_rows(settings):
    frame = FRAME.assign(day=ROW // 2, city=np.where(ROW < 320, FRAME["city"], "Neustadt"))
    prepared = prepare(settings(frame, time="day"), 0)
    assert prepared.schema.columns[0].centre == pytest.approx(FRAME["income"][:240].mean())
    assert (prepared.schema.status(parts_of(prepared)["test"].x)[:, -1] == Status.RARE_LEVEL).all()
    spans = [original(prepared, "day", part) for part in parts_of(prepared)]
    assert sorted((days.min(), days.max()) for days in spans) == [
        (0, 119),
        (120, 139),
        (140, 159),
        (160, 199),
    ]


def test_the_default_split_is_stratified_and_takes_each_row_once(settings):
    prepared = prepare(settings(FRAME.assign(n=3 * ROW, churned=ROW % 10 == 0)), 0)
    assert {name: (len(p.y), p.y.mean()) for name, p in parts_of(prepared).items()} == {
        "train": (240, 0.1),
        "validation": (40, 0.1),
        "calibration": (40, 0.1),
        "test": (80, 0.1),
    }
    rows = np.concatenate([original(prepared, "n", part) for part in parts_of(prepared)])
    assert sorted(rows) == list(3 * ROW)


def test_a_group_stays_in_one_part(settings):
    prepared = prepare(settings(FRAME.assign(family=ROW % 37, n=ROW % 37), group="family"), 0)
    groups = [set(original(prepared, "n", part)) for part in parts_of(prepared)]
    assert sum(map(len, groups)) == len(set.union(*groups)) == 37


def test_folds_are_stratified_and_replace_the_validation_rows(settings):
    prepared = prepare(settings(FRAME.assign(churned=ROW % 10 == 0), split={"folds": 4}), 0)
    assert prepared.counts == {"train": 280, "validation": 0, "calibration": 40, "test": 80}
    for data, size in ((prepared, 70), (prepared.for_refit(), 90)):
        folds = [data.validation_rows(fold) for fold in range(4)]
        assert [(len(fold.y), fold.y.mean()) for fold in folds] == [(size, 0.1)] * 4
        assert not set(parts_of(data)["train"].number) & set(parts_of(data)["calibration"].number)
    train, held = prepared.training_rows(5), prepared.validation_rows(5)
    assert set(train.number) == {n for f in (0, 2, 3) for n in prepared.validation_rows(f).number}
    assert (held.y == ((held.number - 2) % 10 == 0)).all()  # the header is the file's first row


def test_folds_keep_groups_whole(settings):
    frame = FRAME.assign(family=ROW % 37, n=ROW % 37)
    data = prepare(settings(frame, group="family", split={"folds": 5}), 0).for_refit()
    families = [set(original(data, "n", "train")[fold.validation]) for fold in data.plan.folds]
    assert sum(map(len, families)) == len(set.union(*families))
    assert np.ptp([len(fold.validation) for fold in data.plan.folds]) < 25


@pytest.mark.parametrize("wild_rows", [3, 40])
def test_wild_values_do_not_flatten_their_column(settings, wild_rows):
    spoilt = FRAME.assign(größe=FRAME["größe"].mask(wild_rows > ROW, 999_999))
    prepared = prepare(settings(spoilt), 0)
    train, place = parts_of(prepared)["train"], prepared.schema.places["größe"]
    wild = train.number - 2 < wild_rows
    assert train.x[~wild, place].std() == pytest.approx(1, abs=1e-3)
    assert 8 < train.x[wild, place].max() < 25


def test_a_column_that_is_mostly_zero_has_no_wild_values(settings):
    frame = FRAME.assign(gain=np.where(ROW % 20 == 0, 1000 + 50 * ROW, 0))
    prepared = prepare(settings(frame), 0)
    gain = parts_of(prepared)["train"].x[:, prepared.schema.places["gain"]]
    assert 1 < gain.max() < 3  # by its sd alone, the largest would be near 8


def test_held_out_classes_and_a_second_file_are_novel(settings, tmp_path):
    frame = FRAME.assign(churned=FRAME["churned"].mask(ROW < 50, "left"))
    other = str(save_clean(customers(7, seed=1).drop(columns="churned"), tmp_path / "other.csv"))
    prepared = prepare(settings(frame, hold_out=["left"], unfamiliar_path=other), 0)
    assert prepared.schema.classes == ["no", "yes"]
    assert {name: len(x) for name, x in prepared.novel.items()} == {"held_out": 50, "unfamiliar": 7}
    assert min(part.number.min() for part in parts_of(prepared).values()) == 52
    assert list(prepared.summary.novel.values()) == [
        "the held-out class 'left'",
        "the file 'other.csv'",
    ]


def test_a_later_date_is_not_extrapolated_and_an_unseen_season_is_no_input(settings):
    days = np.datetime64("2023-01-01") + ROW % 91
    schema = prepare(settings(FRAME.assign(joined=days.astype(str))), 0).schema
    later = ["2023-04-10", "2023-10-09", "2025-04-07", "2273-04-07"]  # all Mondays
    rows = schema.read_frame(FRAME[:4].assign(joined=later))
    inputs = rows.x[:, schema.places["joined"]]
    np.testing.assert_allclose(inputs, inputs[[0] * 4], atol=1e-5)
    assert inputs[0, 0] < 2
    assert rows.status[:, list(schema.roles).index("joined")].tolist() == [0, 0, 0, Status.FAR_OFF]


def test_a_separate_test_file_and_no_calibration_rows(settings, tmp_path):
    test = customers(50, seed=1)
    path = str(save_clean(test[test.columns[::-1]], tmp_path / "test.csv"))
    prepared = prepare(settings(test_path=path, split={"calibration": 0}), 0)
    assert [len(parts_of(prepared)[name].y) for name in ("train", "calibration")] == [360, 0]
    assert parts_of(prepared)["test"].y.tolist() == (test["churned"] == "yes").tolist()


@pytest.mark.parametrize(
    ("frame", "warning"),
    [
        (FRAME.assign(refund=FRAME["churned"] == "yes"), "'refund' alone gives the target away"),
        (FRAME.loc[ROW % 200], "held-out rows repeat a training row"),
        (FRAME.assign(churned=FRAME["churned"].mask(ROW < 7)), "without a target are left out (7)"),
        (FRAME, None),
    ],
)
def test_warnings(settings, frame, warning):
    notes = prepare(settings(frame, group_copies=False), 0).summary.notes
    assert [warning in note for note in notes] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("frame", "more", "message"),
    [
        (FRAME.assign(churned=2.5), {"task": "regression"}, "nothing to learn"),
        (FRAME, {"target": "customer_id", "task": "classification"}, "400 classes"),
        (FRAME[["customer_id", "churned"]], {}, "no column to predict from"),
        (FRAME.assign(shop=ROW % 2), {"group": "shop"}, "too few rows are left"),
        (
            FRAME.assign(churned=FRAME["churned"].mask(ROW < 4, "rare")),
            {"split": {"folds": 5}},
            "data.split.folds: is 5, and the class 'rare' has only . of the rows",
        ),
        (FRAME.assign(shop=ROW % 6), {"group": "shop", "split": {"folds": 5}}, "only 4 groups"),
        (FRAME, {"hold_out": ["maybe"]}, "data.hold_out: there is no class 'maybe'"),
        (FRAME, {"target": "größe", "hold_out": ["1"]}, "a real target has no classes"),
        (FRAME, {"target_range": [0, 1]}, "applies to a real target only"),
        (
            FRAME,
            {"target": "größe", "target_range": [1.5, None]},
            r"row \d+, column 'größe': '1\.4\d*' is outside data.target_range",
        ),
    ],
)
def test_data_that_cannot_be_studied(settings, frame, more, message):
    with pytest.raises(UserError, match=message):
        prepare(settings(frame, **more), 0)
