"""Trains all repeats of the method named."""

import sys

from uqstudy.stages import run

run("train", *sys.argv[1:])
