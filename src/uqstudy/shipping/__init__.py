"""The model as it ships, and what is done with it: scoring, monitoring and recalibration."""
