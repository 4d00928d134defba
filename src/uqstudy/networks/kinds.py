"""The kinds of network that `params.yaml` can name."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.config.options import by_kind
from uqstudy.networks.cnn import Cnn
from uqstudy.networks.custom import Custom
from uqstudy.networks.mlp import Mlp
from uqstudy.networks.spec import NetworkSpec

NETWORKS: dict[str, type[NetworkSpec]] = {"mlp": Mlp, "cnn": Cnn, "custom": Custom}
AnyNetwork = Annotated[SerializeAsAny[NetworkSpec], by_kind(NETWORKS)]
