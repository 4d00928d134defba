"""Reads, splits and encodes the data."""

from uqstudy.data.prepared import PARTS
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.files.storage import read_versioned
from uqstudy.study.layout import PREPARED, plan_of


def main() -> None:
    plan = read_versioned(plan_of("prepare"))
    prepared = prepare(DataSettings(**plan["data"]), plan["seed"])
    prepared.save(PREPARED)
    counts = {name: f"{count:,} {name}" for name, count in prepared.rows.items() if count}
    if prepared.folds:
        counts["train"] += f" in {prepared.folds} folds"
    print("Rows:", ", ".join(counts[name] for name in PARTS if name in counts))
    for note in prepared.summary.notes:
        print(f"Warning: {note}")
