"""Validates params.yaml, and plans the other stages."""

import sys

from uqstudy.stages import run

run("check", *sys.argv[1:])
