"""What is fitted after training: a temperature, conformal bounds, thresholds, and novelty."""
