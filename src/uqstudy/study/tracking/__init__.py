"""Logs finished studies to MLflow."""
