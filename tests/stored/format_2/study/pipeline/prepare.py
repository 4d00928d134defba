"""Reads, splits and encodes the data."""

import sys

from uqstudy.stages import run

run("prepare", *sys.argv[1:])
