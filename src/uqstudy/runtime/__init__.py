"""The running process: its threads, CPU settings, progress output and MLflow import."""
