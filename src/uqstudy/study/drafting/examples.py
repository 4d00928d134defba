"""Drafts the study of a built-in example."""

from dataclasses import replace

from uqstudy.data.images import cifar
from uqstudy.data.preparing import prepare
from uqstudy.data.settings import DataSettings
from uqstudy.distributions.target import Target
from uqstudy.errors import UserError
from uqstudy.networks.inputs import InputSpec
from uqstudy.options import parse, suggest
from uqstudy.study.drafting.draft import FEATURES, Draft, drafted, with_encoder
from uqstudy.study.drafting.images import from_images
from uqstudy.study.presets import EXAMPLES, Raw, for_features
from uqstudy.study.timing.work import Size


def from_example(name: str, data: Raw | None = None) -> Draft:
    if name not in EXAMPLES:
        raise UserError(f"--example: unknown example '{name}'. {suggest(name, EXAMPLES)}")
    block = {"source": name, **EXAMPLES[name].get("data", {}), **(data or {})}
    if "path" in block and name != "cifar10":
        raise UserError(f"The example {name} has its own data. Leave out --data or --example.")
    if "path" in block:
        return from_images(block | {"source": "images"}, EXAMPLES[name])
    requested = parse(DataSettings, block, "data")
    if name != "cifar10":
        return drafted(requested, {}, EXAMPLES[name], [], Size.of(prepare(requested, 0), False))
    size = Size(50_000, 10_000, Target(classes=len(cifar.CLASSES)), InputSpec(shape=[3, 32, 32]))
    if requested.encoder:
        preset = for_features(45_000, cifar.CLASSES) | {"repeats": 3}
        return drafted(with_encoder(requested), {}, preset, [], replace(size, inputs=FEATURES))
    return drafted(requested, {}, EXAMPLES[name], [], size)
