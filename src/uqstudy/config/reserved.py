"""The two names that no method may take in `params.yaml`."""

BASE = "base"  # the network that every method is compared with
AUTO = "auto"
