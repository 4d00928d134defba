"""Predictive distributions: weighted mixtures of members, which metrics and users work with."""
