"""Writes the chosen model as one folder."""

import sys

from uqstudy.stages import run

run("export", *sys.argv[1:])
