"""Reads, splits and encodes the data."""

from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.storage import read_versioned
from uqstudy.study.layout import PREPARED, plan_of


def main() -> None:
    plan = read_versioned(plan_of("prepare"))
    prepared = prepare(DataSettings(**plan["data"]), plan["seed"])
    prepared.save(PREPARED)
    print("Rows: " + ", ".join(f"{len(part.y):,} {name}" for name, part in prepared.parts.items()))
    for note in prepared.summary.notes:
        print(f"Warning: {note}")
