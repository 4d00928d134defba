"""Runs small work on one thread, because waking the others takes longer than they save."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

import torch


@contextmanager
def threads_if(worthwhile: bool) -> Iterator[None]:
    """Uses one of torch's threads within the block, unless `worthwhile` is true."""
    threads = torch.get_num_threads()
    # Setting the count empties oneDNN's cache of kernels, and threads that start meanwhile keep it.
    if worthwhile or threads == 1 or current_thread() is not main_thread():
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
