"""Measures how unlike the training rows a row is, from its inputs alone and for any model."""
