"""Reads and validates `params.yaml`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, field_validator, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from uqstudy.calibration.settings import Evaluation
from uqstudy.compute.settings import Compute
from uqstudy.core.methods import METHODS
from uqstudy.core.networks.kinds import NETWORKS
from uqstudy.core.outputs import AnyOutput
from uqstudy.core.training.settings import Training
from uqstudy.data.settings import DataSettings
from uqstudy.errors import UserError
from uqstudy.keys import AUTO, BASE
from uqstudy.options import Options, by_kind, parse, refusal, suggest
from uqstudy.study.recipe import Recipe

MAX_METHODS = 40
_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")


class WithOutput(Options):
    kind: str
    output: Annotated[
        AnyOutput | None, BeforeValidator(lambda raw: None if raw == AUTO else raw)
    ] = Field(None, description="the kind of distribution that it predicts")


class Overrides(WithOutput):
    """What a method's block may hold beside the method's own settings."""

    training: dict[str, Any] = {}


class ExportSettings(Options):
    method: str = Field(AUTO, description="auto takes the recommended one")


_BLOCKS = {kind: type(kind, (method, Overrides), {}) for kind, method in METHODS.items()}
_NETWORKS = {kind: type(kind, (network, WithOutput), {}) for kind, network in NETWORKS.items()}


class Settings(Options):
    version: Literal[1] = Field(1, description="of this file's format")
    seed: int = Field(0, ge=0, lt=2**32)
    repeats: int = Field(5, ge=1, le=100, description="reruns of every method, for the intervals")
    data: DataSettings = DataSettings()
    network: Annotated[SerializeAsAny[WithOutput], by_kind(_NETWORKS, "mlp")] = Field(
        _NETWORKS["mlp"](kind="mlp"), description="every method is built from this one"
    )
    training: Training = Training()
    methods: dict[str, Annotated[SerializeAsAny[Overrides], by_kind(_BLOCKS)]] = Field(
        {}, max_length=MAX_METHODS, description="each key names a row of the report"
    )
    evaluation: Evaluation = Evaluation()
    export: ExportSettings = ExportSettings()
    compute: Compute = Field(Compute(), description="changing it retrains nothing")

    @field_validator("methods", mode="before")
    @classmethod
    def _name_the_kinds(cls, blocks: Any) -> Any:
        if not isinstance(blocks, dict):
            return {} if blocks is None else blocks
        taken = {BASE, AUTO}  # compared without case, as some file systems do
        for key, block in blocks.items():
            if not isinstance(key, str) or not _KEY.fullmatch(key):
                raise refusal(key, "a key is a letter and up to 39 letters, digits, _ or -.")
            if key.lower() in taken:
                raise refusal(key, "this key is reserved or taken. Choose another.")
            if not isinstance(block, dict | None):
                raise refusal(key, f"should be a block such as {{members: 5}}, not {block!r:.60}.")
            taken.add(key.lower())
        return {key: {"kind": key, **(block or {})} for key, block in blocks.items()}

    @model_validator(mode="after")
    def _export_a_known_method(self) -> Self:
        allowed, chosen = [AUTO, BASE, *self.methods], self.export.method
        if chosen not in allowed:
            raise refusal("export.method", f"unknown method '{chosen}'. {suggest(chosen, allowed)}")
        return self

    def recipes(self) -> dict[str, Recipe]:
        blocks = {BASE: Overrides(kind=BASE), **self.methods}
        return {key: self._recipe(key, block) for key, block in blocks.items()}

    def _recipe(self, key: str, block: Overrides) -> Recipe:
        training = self.training.model_dump() | block.training
        return Recipe(
            method=METHODS[block.kind](**block.model_dump(exclude={"output", "training"})),
            output=block.output or self.network.output,
            network=NETWORKS[self.network.kind](**self.network.model_dump(exclude={"output"})),
            training=parse(Training, training, f"methods.{key}.training"),
            seed=self.seed,
            repeats=self.repeats,
        )


def read_settings(path: Path) -> Settings:
    try:
        raw = YAML(typ="safe", pure=True).load(path)  # YAML 1.2, as DVC reads it
    except (OSError, YAMLError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    return parse(Settings, raw)
