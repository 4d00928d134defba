"""How often each method was better or worse than the base, over several studies."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import pandas as pd

from uqstudy.files.storage import damaged
from uqstudy.options import BASE
from uqstudy.report.document import Table
from uqstudy.tasks.intervals import Verdict
from uqstudy.tasks.metrics import PURPOSES

VERDICTS = Path("reports/verdicts.csv")


def verdict_counts(folders: Sequence[Path]) -> Table | None:
    """A row for each method and a column for each purpose. None if no study has verdicts."""
    studies = [
        _against_the_base(file) for folder in folders if (file := folder / VERDICTS).is_file()
    ]
    if not any(map(len, studies)):
        return None
    verdicts = pd.concat(studies)
    counts = verdicts.value_counts().to_dict()
    purposes = verdicts["purpose"].unique()

    def cell(purpose: str, method: str) -> str:
        tallies = (
            (counts.get((purpose, method, verdict)), verdict) for verdict in get_args(Verdict)
        )
        return ", ".join(f"{count} {verdict}" for count, verdict in tallies if count)

    rows = [
        [method, *(cell(purpose, method) for purpose in purposes)]
        for method in verdicts["method"].unique()
    ]
    return Table(
        ["Against the base", *(PURPOSES.get(purpose, purpose) for purpose in purposes)], rows
    )


def _against_the_base(file: Path) -> pd.DataFrame:
    try:
        verdicts = pd.read_csv(file, dtype=str, keep_default_na=False)
        return verdicts.loc[verdicts["against"] == BASE, ["purpose", "method", "verdict"]]
    except (ValueError, KeyError):
        raise damaged(file) from None
