"""Finds settings that are valid alone and cannot work together, before anything is trained."""

from pathlib import Path

import torch

from uqstudy.core.fitting import choose_device
from uqstudy.core.networks.mlp import Inputs
from uqstudy.core.target import Target, Task
from uqstudy.data.builtin import BUILT_IN
from uqstudy.errors import SettingError
from uqstudy.study.recipe import blamed_on
from uqstudy.study.settings import Settings


def vet(settings: Settings) -> None:
    _vet_files(settings)
    task, max_error = _task(settings), settings.evaluation.max_error
    if task == "classification" and max_error is not None and max_error >= 1:
        problem = f"should be a share under 1, such as 0.05 for 5%. It is {max_error:g}."
        raise SettingError("evaluation.max_error", problem)
    stand_in = Target(classes=2) if task == "classification" else Target.of_values(torch.arange(9))
    for key, recipe in settings.recipes().items():
        with blamed_on(key):
            recipe.design(stand_in, Inputs(shape=[1])).untrained()
    try:
        choose_device(settings.compute.device)
    except SettingError as error:
        raise error.within("compute") from None


def _vet_files(settings: Settings) -> None:
    for key, path in settings.data.files().items():
        if not Path(path).is_file():
            problem = f"there is no file {path}. Check the path, or fetch the file with `dvc pull`."
            raise SettingError(f"data.{key}", problem)


def _task(settings: Settings) -> Task:
    data = settings.data
    if data.source in BUILT_IN:
        return BUILT_IN[data.source].task
    if data.task != "auto":
        return data.task
    from uqstudy.data.preparing import read_source

    return read_source(data).task
