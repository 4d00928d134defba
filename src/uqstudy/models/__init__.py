"""Trained models behind the `Predictor` interface, and the code that fits and loads them."""
