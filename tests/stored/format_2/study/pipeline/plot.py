"""Draws the figures and writes the report."""

import sys

from uqstudy.stages import run

run("plot", *sys.argv[1:])
