"""Runs small work on one thread, because waking the others takes longer than they save."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def threads_if(worthwhile: bool) -> Iterator[None]:
    """Uses one of torch's threads within the block, unless `worthwhile` is true."""
    threads = torch.get_num_threads()
    if worthwhile or threads == 1:  # setting the count also empties oneDNN's cache of kernels
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
