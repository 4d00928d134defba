"""Pretrained models that turn images and texts into features, once."""
