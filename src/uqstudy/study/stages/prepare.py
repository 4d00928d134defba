"""Reads, splits and encodes the data."""

from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.data.unseen import held_out_of_test_file
from uqstudy.files.storage import read_versioned
from uqstudy.study.layout import PREPARED, plan_of


def main() -> None:
    plan = read_versioned(plan_of("prepare"))
    prepared = prepare(DataSettings(**plan["data"]), plan["seed"])
    if plan["unseen_only"]:
        prepared = held_out_of_test_file(prepared, plan["seed"])
    prepared.save(PREPARED)
    counts = {name: f"{count:,} {name}" for name, count in prepared.counts.items() if count}
    if prepared.summary.folds:
        counts["train"] += f" in {prepared.summary.folds} folds"
    print("Rows:", ", ".join(counts.values()))
    for note in prepared.summary.notes:
        print(f"Warning: {note}")
