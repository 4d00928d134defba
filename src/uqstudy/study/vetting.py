"""Finds settings that are valid alone and cannot work together, before anything is trained."""

from pathlib import Path

import torch

from uqstudy.compute.sites import vet_site
from uqstudy.core.networks.custom import try_out
from uqstudy.core.networks.network import Inputs
from uqstudy.core.target import Target
from uqstudy.data.prepared import PARTS
from uqstudy.data.preparing import prepare
from uqstudy.errors import SettingError
from uqstudy.keys import BASE
from uqstudy.study.memory import footprints_of, needs, room_to_train
from uqstudy.study.recipe import blamed_on, shape_of
from uqstudy.study.settings import Settings


def vet(settings: Settings) -> None:
    _vet_files(settings)
    recipes, max_error = settings.recipes(), settings.evaluation.max_error
    factory = recipes[BASE].factory()
    target, inputs = _stand_ins(settings, exact=factory is not None)
    if target.classes and max_error is not None and max_error >= 1:
        problem = f"should be a share under 1, such as 0.05 for 5%. It is {max_error:g}."
        raise SettingError("evaluation.max_error", problem)
    designs = {}
    for key, recipe in recipes.items():
        with blamed_on(key):
            recipe.training.suit(inputs)
            designs[key] = recipe.design(target, inputs)
            if factory:
                try_out(factory, inputs, designs[key].output.width(target))
    # Without its rows, this is the least that the study needs.
    footprints = footprints_of(recipes, target, inputs)
    room_to_train(needs(footprints, dict.fromkeys(PARTS, 1), 0), settings.compute)
    for key, design in designs.items():
        with blamed_on(key):
            design.untrained(factory)
    vet_site(settings.compute)


def _vet_files(settings: Settings) -> None:
    kind, exists = ("folder", Path.is_dir) if settings.data.of_images else ("file", Path.is_file)
    for key, path in settings.data.files().items():
        if not exists(Path(path)):
            problem = f"there is no {kind} {path}. Check the path, or fetch it with `dvc pull`."
            raise SettingError(f"data.{key}", problem)


def _stand_ins(settings: Settings, exact: bool) -> tuple[Target, Inputs]:
    """Like enough to the data to try the networks on. Reading it is slow, and seldom needed."""
    data, task = settings.data, settings.data.known_task()
    if data.of_images:
        return Target(classes=2), Inputs(shape=[data.channels, data.image_size, data.image_size])
    if exact or task is None:
        return shape_of(prepare(data, settings.seed))
    target = Target(classes=2) if task == "classification" else Target.of_values(torch.arange(9))
    return target, Inputs(shape=[1])
