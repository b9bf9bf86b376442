"""Runs independent trials side by side, one a core."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache


@cache
def _pool():
    os.environ.update(NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    return ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"))


def run_each(trial, arguments):
    return list(_pool().map(trial, arguments))
