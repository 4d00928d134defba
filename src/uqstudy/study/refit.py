"""Trains the methods that ship once more, with the test rows among the training rows."""

import hashlib
import json
import shutil

from uqstudy.data.prepared import Prepared
from uqstudy.files.storage import read_versioned
from uqstudy.models.predictor import TrainedMethod
from uqstudy.study.layout import CHECKPOINTS, REFIT, plan_of
from uqstudy.study.trained import is_trained, load_trained, train_method


def refitted(key: str, data: Prepared) -> TrainedMethod:
    """Takes the data of `Prepared.for_refit`.

    The result is kept under a hash of the method's plan and the data. DVC reruns the export
    after any change to `evaluation`, and that must not train anything again.
    """
    work = json.dumps([read_versioned(plan_of(f"train/{key}")), data.digest])
    folder = REFIT / key / hashlib.sha256(work.encode()).hexdigest()[:16]
    if is_trained(key, folder):
        return load_trained(key, folder)
    shutil.rmtree(REFIT / key, ignore_errors=True)
    print(f"Training {key} again, with the test rows")
    return train_method(key, data, folder, CHECKPOINTS / "refit")
