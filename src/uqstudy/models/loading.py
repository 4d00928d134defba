"""Opens a saved model of any kind."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path

from uqstudy.files.storage import damaged, read_versioned
from uqstudy.models.blend import Blend
from uqstudy.models.network_model import Model
from uqstudy.models.predictor import SPEC_FILE, Predictor
from uqstudy.models.reference_model import ReferenceModel
from uqstudy.networks.custom import Factory

NETWORK = "network"  # the kind of a `model.json` that names none
LOADERS: dict[str, Callable[[Path, Factory | None], Predictor]] = {
    NETWORK: Model.load,
    "reference": ReferenceModel.load,
    "blend": lambda folder, network: Blend.load(folder, lambda part: load(part, network)),
}


def load(folder: str | PathLike[str], network: Factory | None = None) -> Predictor:
    """Opens a saved model. One from `fit` needs its factory, and one from `wrap` its module."""
    spec_file = Path(folder, SPEC_FILE)
    loader = LOADERS.get(str(read_versioned(spec_file).get("kind", NETWORK)))
    if loader is None:
        raise damaged(spec_file)
    return loader(Path(folder), network)
