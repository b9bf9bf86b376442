"""What the product's speed is held against. Each returns seconds, on the threads that it is given."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.table import seconds
from tests import literal


def numpy_s(case, sampled=True):
    """Algorithm 2 in batched float64. Sampled, it does some of the rows and frames, and scales their times up."""
    cube = np.array(list(case.frames()), float)
    # Spreading rows over the cores is faster than a threaded BLAS on such small matrices.
    with threadpool_limits(1), ThreadPoolExecutor(case.threads) as pool:
        skipped_s = 0.0

        def some(work, items):
            nonlocal skipped_s
            done, chosen = [], items[:: max(len(items) // 48, 1)]
            skipped_s += seconds(lambda: done.extend(pool.map(work, chosen))) * (len(items) / len(chosen) - 1)
            return [done[0]] * len(items)

        arguments = cube, case.angles, case.psf, case.center, case.radius, some if sampled else pool.map
        return seconds(lambda: literal.algorithm_2(*arguments)) + skipped_s


def multiply_adds_per_s(threads):
    matrix = np.ones((2048, 2048), np.float32)
    with threadpool_limits(threads):
        return len(matrix) ** 3 / min(seconds(lambda: matrix @ matrix) for _ in range(5))


def floor_s(case):
    """For each patch, a Cholesky factorisation, two triangular solves and a score for each frame, at sgemm's rate."""
    size = case.patch_size
    return np.prod(case.shape) * (size**3 / 6 + size**2 + size * case.count) / multiply_adds_per_s(case.threads)


def vip_pca_s(case):
    from vip_hci.psfsub import pca

    cube = np.array(list(case.frames()))
    return min(seconds(lambda: pca(cube, case.angles, ncomp=10, imlib="opencv", verbose=False)) for _ in range(5))


def vip_paco_s(case):
    from vip_hci.invprob.paco import FastPACO

    with warnings.catch_warnings(action="ignore"):
        paco = FastPACO(np.array(list(case.frames())), case.angles, case.psf[18:-18, 18:-18], fwhm=case.radius)
        return seconds(lambda: paco.run(cpu=1, use_subpixel_psf_astrometry=False))
