"""Spreads kernel calls over threads.

numba's own thread pool aborts the process when two threads use it at once or after a fork. Kernels release the GIL
instead and run on plain threads, as many as `numba.get_num_threads()` says.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numba

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="kernel")


os.register_at_fork(after_in_child=_pool.cache_clear)


def in_parallel(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`work` of each task, in the tasks' order. `work` must not itself call this function."""
    if len(tasks) == 1:
        return [work(tasks[0])]
    queue = iter(range(len(tasks)))
    results: dict[int, Result] = {}

    def drain() -> None:
        for index in queue:
            results[index] = work(tasks[index])

    others = [_pool().submit(drain) for _ in range(min(numba.get_num_threads(), len(tasks)) - 1)]
    try:
        drain()
    finally:
        # After an interrupt the others take no new task, but the arrays that they point into must outlive them.
        list(queue)
        wait(others)
    for other in others:
        other.result()
    return [results[index] for index in range(len(tasks))]


def run_all(tasks: Sequence[Callable[[], None]]) -> None:
    in_parallel(lambda task: task(), tasks)


def in_order(work: Callable[[Task], Result], tasks: Sequence[Task], take: Callable[[Result], None]) -> None:
    """Like `in_parallel`, but hands each result to `take` as soon as all before it have been, and lets it go."""
    waiting: dict[int, Result] = {}
    lock, taken = threading.Lock(), 0

    def run(index: int) -> None:
        nonlocal taken
        waiting[index] = work(tasks[index])
        # A thread that finds another one taking goes on to its next task.
        while taken in waiting and lock.acquire(blocking=False):
            try:
                if taken in waiting:
                    take(waiting.pop(taken))
                    taken += 1
            finally:
                lock.release()

    in_parallel(run, range(len(tasks)))


def spans(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    """Consecutive (start, stop) pairs of at most `step` that cover the range."""
    return [(first, min(first + step, stop)) for first in range(start, stop, step)]
