"""Calibrates and scores every method, and recommends one."""

import sys

from uqstudy.stages import run

run("evaluate", *sys.argv[1:])
