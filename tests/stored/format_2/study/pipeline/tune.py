"""Chooses the settings of the network and its training that are auto."""

import sys

from uqstudy.stages import run

run("tune", *sys.argv[1:])
