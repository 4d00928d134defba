"""Turns the results into text, tables and figures, without importing torch."""
