"""Chooses the patches that stand for a track."""

import math

import numpy as np

from paco_stream.paco.kernels.compiler import kernel
from paco_stream.values import Doubles, Floats, Integers

_MOST_PATCHES, _SAMPLED_PATCHES = 32, 16


@kernel
def bilinear_patches(track: Doubles) -> tuple[Integers, Floats]:
    """The centres of the patches that Algorithm 2 interpolates along track[t, (x, y)], and weights[t, patch].

    A long track is represented by an even sample of its patches, each standing for an equal share of the weight.
    """
    count, known = len(track), 0
    centres, totals = np.empty((4 * count, 2), np.int64), np.zeros(4 * count)
    patches, shares = np.empty(4 * count, np.int64), np.zeros(4 * count)
    for n in range(4 * count):
        u, v = track[n // 4, 0], track[n // 4, 1]
        x, y, patch = math.floor(u) + n % 2, math.floor(v) + n // 2 % 2, known - 1
        while patch >= 0 and (centres[patch, 0] != x or centres[patch, 1] != y):
            patch -= 1
        if patch < 0:
            patch, known = known, known + 1
            centres[patch, 0], centres[patch, 1] = x, y
        patches[n], shares[n] = patch, (1 - abs(u - x)) * (1 - abs(v - y))
        totals[patch] += shares[n]

    is_sampled = known > _MOST_PATCHES
    number = _SAMPLED_PATCHES if is_sampled else known
    chosen, weights = np.empty((number, 2), np.int64), np.zeros((count, number), np.float32)
    patch, passed = 0, 0.0
    for k in range(number):
        while is_sampled and passed + totals[patch] < (k + 0.5) / number * count:
            patch, passed = patch + 1, passed + totals[patch]
        patch = patch if is_sampled else k
        chosen[k, 0], chosen[k, 1] = centres[patch, 0], centres[patch, 1]
        for n in range(4 * count):
            if patches[n] == patch:
                weights[n // 4, k] = shares[n] * (count / number / totals[patch] if is_sampled else 1)
    return chosen, weights
