"""Turns findings into words, tables and figures. It needs no torch."""
