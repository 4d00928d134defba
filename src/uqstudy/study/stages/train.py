"""Trains all repeats of one method."""

from uqstudy.data.prepared import Prepared
from uqstudy.options import BASE
from uqstudy.study.layout import BASE_TRAINED, MODELS, PREPARED
from uqstudy.study.run_config import RunConfig
from uqstudy.study.stored import current_base, planned_config, train_into


def main(key: str) -> None:
    data, config = Prepared.load(PREPARED), planned_config(key)
    base = current_base(data) if isinstance(config, RunConfig) and config.reuses_base else None
    trained = train_into(MODELS / key, config, data, base)
    if key == BASE:
        BASE_TRAINED.write_bytes(b"This never changes. It makes DVC train the base first.\n")
    seconds = trained.history.seconds / (len(trained.models) + len(trained.stand_ins))
    chosen = (
        f", {n.removeprefix('method.')} {trained.history.tuned[n]}" for n in config.candidates
    )
    print(f"Trained {key}: {seconds:.2f} s for each repeat{''.join(chosen)}")
