"""The model as it ships: preprocessing, network, calibration and thresholds in one."""
