"""Solves only the patches under one source's track, with that source added to or taken from the frames.

Patches come in groups of LANES. A group's time series is laid out [frame, pixel, lane].
"""

import numpy as np

from paco_stream.paco.kernels.cholesky import BLOCK, COLUMN, Workspace, add_outer, entry, measurable, solve, whitened_product
from paco_stream.paco.kernels.compiler import helper, kernel
from paco_stream.paco.kernels.vectors import (

    LANES,
    Pointer,
    Vector,
    advance,
    at_address,
    load,

    pointer,
    registers,

    splat,
    sqrt,
    store,
)
from paco_stream.values import Floats, Integers

# Frames whose products are summed in one pass: few enough to stay in the first-level cache.
_CHUNK = 12


@kernel
def cut_patches(
    images: Integers,
    corners: Integers,
    extent: tuple[int, int, int],
    centres: Integers,
    offsets: Integers,
    out: Floats,
    means: Floats,
) -> None:
    """out[group, t] = the patches at centres[:, (x, y)] in image t, less their means over t, which go to `means`.

    Image t has its first pixel at corners[t], has `extent` = (height, width, stride), and is zero beyond that.
    """
    height, width, stride = extent
    groups, count, size, _ = out.shape
    radius, steps = offsets[-1, 0], np.empty(size, np.int64)
    for i in range(size):
        steps[i] = offsets[i, 0] * stride + offsets[i, 1]
    for group in range(groups):
        series, mean = (
            advance(pointer(out), group * count * size * LANES),
            advance(pointer(means), group * size * LANES),
        )
        for i in range(size):
            store(mean, i * LANES, splat(0))
        for t in range(count):
            patches = advance(series, t * size * LANES)
            for i in range(size):
                store(patches, i * LANES, splat(0))
            for lane in range(min(LANES, len(centres) - group * LANES)):
                x, y = (
                    centres[group * LANES + lane, 0] - corners[t, 0],
                    centres[group * LANES + lane, 1] - corners[t, 1],
                )
                centre = advance(at_address(images[t]), y * stride + x)
                if radius <= x < width - radius and radius <= y < height - radius:
                    for i in range(size):
                        patches[i * LANES + lane] = centre[steps[i]]
                elif -radius <= x < width + radius and -radius <= y < height + radius:
                    for i in range(size):
                        if 0 <= y + offsets[i, 0] < height and 0 <= x + offsets[i, 1] < width:
                            patches[i * LANES + lane] = centre[steps[i]]
            for i in range(size):
                store(mean, i * LANES, load(mean, i * LANES) + load(patches, i * LANES) * splat(1 / count))
        for t in range(count):
            for i in range(size):
                at = (t * size + i) * LANES
                store(series, at, load(series, at) - load(mean, i * LANES))


@helper
def _add_products(chunk: Pointer, frames: int, size: int, sums: Pointer) -> None:
    """sums[entry(i, j)] += Σ_t chunk[t, i] chunk[t, j]. The last panel reads past the patch into entries never used."""
    block = registers()
    for i in range(0, size, BLOCK):
        for j in range(0, i + BLOCK, BLOCK):
            out = advance(sums, entry(i, j))
            for at in range(0, BLOCK * COLUMN, LANES):
                store(block, at, load(out, at))
            for t in range(frames):
                add_outer(block, chunk, (t * size + i) * LANES, chunk, (t * size + j) * LANES, 1.0, False)
            for at in range(0, BLOCK * COLUMN, LANES):
                store(out, at, load(block, at))


@helper
def _solve_mixture(
    series: Floats, weights: Floats, group: int, live: Floats, psf: Floats, places: Integers, mixed: Floats, space: Workspace
) -> Vector:
    """`solve` for the patches Σ_n weights[n] series[n, group], which are left in `mixed`."""
    terms, groups, count, size, _ = series.shape
    matrix, out, per_frame = pointer(space.factor), pointer(mixed), size * LANES
    for at in range(0, len(space.factor), LANES):
        store(matrix, at, splat(0))
    for first in range(0, count, _CHUNK):
        frames = min(_CHUNK, count - first)
        for at in range(first * per_frame, (first + frames) * per_frame, LANES):
            value = splat(0)
            for n in range(terms):
                value += splat(weights[n]) * load(pointer(series), (n * groups + group) * count * per_frame + at)
            store(out, at, value)
        _add_products(advance(out, first * per_frame), frames, size, matrix)
    for i in range(size):
        store(pointer(space.live), i * LANES, load(pointer(live), (group * size + i) * LANES))
    return solve(matrix, places, count, measurable(pointer(space.live), psf), space, places[:0])


@kernel
def score_mixtures(
    series: Floats,
    weights: Floats,
    live: Floats,
    psf: Floats,
    places: Integers,
    mixed: Floats,
    space: Workspace,
    scores: Floats,
    precision: Floats,
) -> None:
    """Algorithm 2's d_t into scores[mixture, t, patch] and c into precision[mixture, patch].

    Mixture k is Σ_n weights[k, n] series[n], and its statistics are learned from itself.
    """
    _, groups, count, size, _ = series.shape
    filters, patches = pointer(space.filters), pointer(mixed)
    for group in range(groups):
        for k in range(len(weights)):
            gain = _solve_mixture(series, weights[k], group, live, psf, places, mixed, space)
            store(
                pointer(precision),
                (k * groups + group) * LANES,
                gain * whitened_product(space, 0, 0),
            )
            for t in range(count):
                total = splat(0)
                for i in range(size):
                    total += load(filters, i * LANES) * load(patches, (t * size + i) * LANES)
                store(pointer(scores), ((k * count + t) * groups + group) * LANES, total)


@kernel
def whiten_vectors(
    series: Floats,
    weights: Floats,
    live: Floats,
    psf: Floats,
    places: Integers,
    mixed: Floats,
    space: Workspace,
    patch_of_frame: Integers,
    vectors: Floats,
) -> None:
    """Multiplies vectors[t, pixel, :] by C^(-1/2) of frame t's patch, learned from the mixture. One vector a lane."""
    _, groups, count, size, _ = series.shape
    matrix, pivots, used, roots = pointer(space.factor), pointer(space.pivots), pointer(space.live), pointer(mixed)
    for group in range(groups):
        store(roots, 0, sqrt(_solve_mixture(series, weights, group, live, psf, places, mixed, space)))
        for t in range(count):
            lane = patch_of_frame[t] - group * LANES
            if not 0 <= lane < LANES:
                continue
            values = advance(pointer(vectors), t * size * LANES)
            for i in range(size):
                row = advance(matrix, entry(i, 0) + lane)
                value = load(values, i * LANES) * splat(used[i * LANES + lane] * roots[lane])
                for k in range(i):
                    value -= splat(row[k * COLUMN]) * load(values, k * LANES)
                store(values, i * LANES, value * splat(pivots[i * LANES + lane]))
