"""Work that is shared among forks."""

import multiprocessing
import os
import signal
import time

import pytest
import torch
from threadpoolctl import threadpool_info

from uqstudy.errors import Diverged, UserError
from uqstudy.runtime.workers import FORK_BYTES, Workers, processor_seconds


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = multiprocessing.active_children()
    yield
    assert multiprocessing.active_children() == before


def test_workers_run_side_by_side_and_answer_in_order():
    both_at_work = multiprocessing.get_context("fork").Barrier(2)

    def work(number):
        both_at_work.wait(60)
        return torch.tensor(number), os.getpid()

    numbers, processes = zip(*Workers(2).map(work, [3, 1, 2, 0]), strict=True)
    assert list(map(int, numbers)) == [3, 1, 2, 0]
    assert len(set(processes) - {os.getpid()}) == 2


def test_a_worker_forks_no_more_workers():
    def work(_):
        return {os.getpid(), *Workers(2).map(lambda _: os.getpid(), range(2))}

    assert list(map(len, Workers(2).map(work, range(2)))) == [1, 1]


@pytest.mark.parametrize(("count", "expected"), [(None, 2), (1, 1), (2, 1)])
def test_each_piece_gets_one_thread_and_the_caller_keeps_its_own(count, expected):
    def threads(_):
        return max(torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info()))

    torch.set_num_threads(2)
    try:
        assert Workers(count).map(threads, range(2)) == [expected] * 2
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_a_worker_may_use_threads_though_its_parent_has():
    def work(_):
        torch.set_num_threads(2)
        return float(torch.ones(10**6).exp().log().sum())

    def work_or_die(item):
        signal.alarm(60)  # in place of a hang
        return work(item)

    try:
        assert [work(0)] * 2 == Workers(2).map(work_or_die, range(2))
    finally:
        torch.set_num_threads(1)


def test_an_error_keeps_its_kind_and_ends_the_other_workers():
    def work(number):
        if number:
            signal.pause()  # for ever
        raise Diverged("training.lr", "it diverged.")

    with pytest.raises(Diverged) as error:
        Workers(2).map(work, range(2))
    assert (error.value.key, error.value.problem) == ("training.lr", "it diverged.")


def test_a_killed_worker_gives_a_message():
    with pytest.raises(UserError, match=r"A worker was killed.*compute\.workers"):
        Workers(2).map(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2))


@pytest.mark.parametrize(("memory", "expected"), [(0, 1), (2.5, 2), (100, 8), (float("inf"), 8)])
def test_workers_fit_into_the_memory_together(memory, expected):
    assert Workers(8).within(memory * (1e9 + FORK_BYTES), 1e9).count == expected
    assert Workers().within(memory, 1e9).count is None


def test_the_clock_counts_the_work_of_all_workers():
    def work(_):
        while time.process_time() < 0.2:  # a fork's own clock starts at 0
            pass

    start = processor_seconds()
    Workers(2).map(work, range(2))
    assert processor_seconds() - start >= 0.38
