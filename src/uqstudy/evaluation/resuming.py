"""Trials as checkpoints, so that an interrupted evaluation keeps those it has finished."""

from collections.abc import Callable

from uqstudy.calibration.policy import Policy
from uqstudy.checkpoints import Checkpoints
from uqstudy.evaluation.trial import Trial


def recalled_or_run(checkpoints: Checkpoints, name: str, run: Callable[[], Trial]) -> Trial:
    saved = checkpoints.load(name)
    if saved is None:
        trial = run()
        checkpoints.save(name, vars(trial) | {"policy": trial.policy.model_dump()})
        return trial
    print(f"Resuming after the evaluation of {name}.")
    typed = {  # JSON's keys are text
        "policy": Policy(**saved["policy"]),
        "nll_by_members": {int(count): nll for count, nll in saved["nll_by_members"].items()},
        "by_shift": {
            kind: {float(level): value for level, value in own.items()}
            for kind, own in saved["by_shift"].items()
        },
    }
    return Trial(**saved | typed)
