"""What held-out rows add to a model: a temperature, a conformal bound and two thresholds."""
