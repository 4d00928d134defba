"""The kinds of network that `params.yaml` can name."""

from typing import Annotated

from pydantic import SerializeAsAny

from uqstudy.core.networks.cnn import Cnn
from uqstudy.core.networks.custom import Custom
from uqstudy.core.networks.mlp import Mlp
from uqstudy.core.networks.network import Network
from uqstudy.options import by_kind

NETWORKS: dict[str, type[Network]] = {"mlp": Mlp, "cnn": Cnn, "custom": Custom}
AnyNetwork = Annotated[SerializeAsAny[Network], by_kind(NETWORKS)]
