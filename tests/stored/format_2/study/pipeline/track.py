"""Logs to MLflow, and prints the result."""

import sys

from uqstudy.stages import run

run("track", *sys.argv[1:])
