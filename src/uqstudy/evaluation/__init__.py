"""Scores trained methods on held-out rows, and recommends one."""
