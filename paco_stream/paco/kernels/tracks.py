"""Solves only the patches under one source's track, with that source added to or taken from the frames.

Patches come in groups of LANES. A group's time series is laid out [frame, pixel, lane].
"""

from typing import NamedTuple

import numpy as np

from paco_stream.paco.kernels.cholesky import (
    BLOCK,
    COLUMN,
    Workspace,
    add_outer,
    back_substitute,
    entry,
    factorise,
    measurable,
    whitened_product,
)
from paco_stream.paco.kernels.compiler import helper, kernel
from paco_stream.paco.kernels.vectors import (
    LANES,
    Pointer,
    Vector,
    advance,
    at_address,
    load,
    pointer,
    prefetch,
    registers,
    splat,
    sqrt,
    store,
)
from paco_stream.values import Floats, Integers

CHUNK = 12
"""Frames whose products are summed in one pass: few enough to stay in the first-level cache."""


class Patches(NamedTuple):
    """A track's patches, and the memory that solving them takes."""

    series: Floats  # [term, group, frame, pixel, lane]
    live: Floats  # [group, pixel, lane]
    psf: Floats
    places: Integers
    mixed: Floats  # a chunk of one group's series, and a column more
    space: Workspace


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
            patches, image = advance(series, t * size * LANES), at_address(images[t])
            for i in range(size):
                store(patches, i * LANES, splat(0))
            for patch in range(group * LANES, min((group + 1) * LANES, len(centres))):
                x, y = centres[patch, 0] - corners[t, 0], centres[patch, 1] - corners[t, 1]
                centre, lane = advance(image, y * stride + x), advance(patches, patch - group * LANES)
                if radius <= x < width - radius and radius <= y < height - radius:
                    for row in range(y - radius, y + radius + 1):
                        prefetch(at_address(images[min(t + 1, count - 1)]), row * stride + x)
                    for i, step in enumerate(steps):
                        lane[i * LANES] = centre[step]
                elif -radius <= x < width + radius and -radius <= y < height + radius:
                    for i, step in enumerate(steps):
                        if 0 <= y + offsets[i, 0] < height and 0 <= x + offsets[i, 1] < width:
                            lane[i * LANES] = centre[step]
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
def _mix(terms: Pointer, apart: int, weights: Floats, length: int, out: Pointer) -> None:
    """out[:length] = Σ_n weights[n] × terms[n × apart:][:length]."""
    used = len(weights)
    while used > 1 and weights[used - 1] == 0:
        used -= 1
    for at in range(0, length, LANES):
        value = splat(0)
        for n, weight in enumerate(weights[:used]):
            value += splat(weight) * load(terms, n * apart + at)
        store(out, at, value)


@helper
def _learn(patches: Patches, weights: Floats, group: int, sums: Pointer) -> None:
    """The sums of products of the patches Σ_n weights[n] series[n, group], laid out as the factor is."""
    _, groups, count, size, _ = patches.series.shape
    for at in range(0, len(patches.space.factor), LANES):
        store(sums, at, splat(0))
    for first in range(0, count, CHUNK):
        frames = min(CHUNK, count - first)
        chunk = advance(pointer(patches.series), (group * count + first) * size * LANES)
        _mix(chunk, groups * count * size * LANES, weights, frames * size * LANES, pointer(patches.mixed))
        _add_products(pointer(patches.mixed), frames, size, sums)


@helper
def _factorise_in_place(patches: Patches, group: int) -> Vector:
    """`factorise` for the sums that lie in the factor's place."""
    space, live = patches.space, pointer(patches.space.live)
    for i in range(space.size):
        store(live, i * LANES, load(pointer(patches.live), (group * space.size + i) * LANES))
    count, usable = patches.series.shape[2], measurable(live, patches.psf)
    return factorise(pointer(space.factor), patches.places, count, usable, space, patches.places[:0])


@kernel
def score_mixtures(
    patches: Patches, weights: Floats, nodes: Floats, blend: Floats, sums: Floats, scores: Floats, precision: Floats
) -> None:
    """Algorithm 2's d_t into scores[mixture, t, patch] and c into precision[mixture, patch].

    Mixture k is Σ_n weights[k, n] series[n]. Its covariance is Σ_m blend[k, m] times that of the mixture nodes[m],
    whose sums go to sums[m].
    """
    terms, groups, count, size, _ = patches.series.shape
    space, series, filters = patches.space, pointer(patches.series), pointer(patches.space.filter)
    for group in range(groups):
        for m in range(len(nodes)):
            _learn(patches, nodes[m], group, advance(pointer(sums), m * len(space.factor)))
        for k in range(len(weights)):
            _mix(pointer(sums), len(space.factor), blend[k], len(space.factor), pointer(space.factor))
            gain = _factorise_in_place(patches, group)
            back_substitute(space, 0, gain)
            store(pointer(precision), (k * groups + group) * LANES, gain * whitened_product(space, 0, 0))
            for t in range(count):
                score = splat(0)
                for n in range(terms):
                    patch, total = advance(series, ((n * groups + group) * count + t) * size * LANES), splat(0)
                    for i in range(size):
                        total += load(filters, i * LANES) * load(patch, i * LANES)
                    score += splat(weights[k, n]) * total
                store(pointer(scores), ((k * count + t) * groups + group) * LANES, score)


@helper
def _forward_substitute(factor: Pointer, pivots: Pointer, size: int, scale: Vector, values: Pointer) -> None:
    """values = scale × L⁻¹ values, for the L in the first lane. A panel's rows go together, so that none waits."""
    sums = registers()
    for i in range(0, size, BLOCK):
        panel = advance(factor, entry(i, 0))
        for r in range(BLOCK):
            store(sums, r * LANES, splat(0))
        for k in range(i):
            for r in range(BLOCK):
                term = splat(panel[k * COLUMN + r * LANES]) * load(values, k * LANES)
                store(sums, r * LANES, load(sums, r * LANES) + term)
        for r in range(BLOCK):
            if i + r < size:
                value = load(values, (i + r) * LANES) * scale - load(sums, r * LANES)
                for k in range(i, i + r):
                    value -= splat(panel[k * COLUMN + r * LANES]) * load(values, k * LANES)
                store(values, (i + r) * LANES, value * splat(pivots[(i + r) * LANES]))


@kernel
def whiten_vectors(patches: Patches, weights: Floats, patch_of_frame: Integers, vectors: Floats) -> None:
    """Multiplies vectors[t, pixel, :] by C^(-1/2) of frame t's patch, learned from the mixture. One vector a lane."""
    _, groups, count, size, _ = patches.series.shape
    factor, pivots, roots = pointer(patches.space.factor), pointer(patches.space.pivots), pointer(patches.mixed)
    for group in range(groups):
        _learn(patches, weights, group, factor)
        store(roots, 0, sqrt(_factorise_in_place(patches, group)))
        for t in range(count):
            lane, values = patch_of_frame[t] - group * LANES, advance(pointer(vectors), t * size * LANES)
            if 0 <= lane < LANES:
                _forward_substitute(advance(factor, lane), advance(pivots, lane), size, splat(roots[lane]), values)
