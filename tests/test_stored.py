"""What was saved in each format version still opens, and gives the answers that it gave then.

Never rewrite a folder under `stored`. A new format version adds one.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import uqstudy
from uqstudy.study.settings import read_settings

STORED = Path(__file__).with_name("stored")


def stored(pattern):
    return [pytest.param(path, id=path.parent.name) for path in sorted(STORED.glob(pattern))]


@pytest.mark.parametrize("answers", stored("*/models/*/answers.json"))
def test_models(answers):
    then = json.loads(answers.read_text())
    predictive = uqstudy.load(answers.parent).predict(then["x"])
    assert predictive.log_prob(torch.tensor(then["y"])).tolist() == pytest.approx(
        then["log_prob"], rel=1e-4
    )


@pytest.mark.parametrize("scored", stored("*/*/scored.csv"))
def test_exports(scored):
    rows = pd.read_csv(scored.with_name("rows.csv"), dtype=str, keep_default_na=False)
    now, then = (
        uqstudy.load_export(scored.parent).predict(rows),
        pd.read_csv(scored, dtype={"customer_id": str}),
    )
    pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("params", stored("*/*/params.yaml"))
def test_settings(params):
    saved = json.loads(params.with_name("data").joinpath("model/model.json").read_text())
    assert (
        saved["method"].items()
        <= read_settings(params).recipes()["swag"].method.model_dump().items()
    )
