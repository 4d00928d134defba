"""Names with a fixed meaning, which no method may take as its key in `params.yaml`."""

BASE = "base"  # the network that every method is compared with
AUTO = "auto"
BLEND = "blend"  # reserved only in a study that enables the blend
