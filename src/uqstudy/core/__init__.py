"""The numerical core. It needs torch, and knows nothing of DVC, MLflow, tables or figures."""
