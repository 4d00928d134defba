"""Calibration on held-out rows: a temperature, a conformal bound and the thresholds."""
