"""Shrinks and solves the covariances of LANES patches at once, one patch a lane.

The matrix is the lower triangle in panels of four rows. Within a panel, the four entries of a column are adjacent:
entry (i, j) is the vector at `entry(i, j)`. Right-hand sides follow the covariance as further rows, so the
factorisation leaves L⁻¹h in them. A disk always has 4n + 1 pixels, which the blocking relies on.
"""

from typing import NamedTuple

from paco_stream.paco.kernels.compiler import helper
from paco_stream.paco.kernels.vectors import (
    COLUMN,
    LANES,
    Pointer,
    Vector,
    aligned_zeros,
    load,
    load_column,
    pointer,
    repeat,
    row_0,
    row_1,
    row_2,
    row_3,
    splat,
    sqrt,
    store,
    where_less,
)
from paco_stream.values import Floats, Integers

_MOST_SHRINKAGE = 1 - 1e-6
_LEAST_LIVE_ENERGY = 0.5


class Workspace(NamedTuple):
    """One thread's scratch memory."""

    matrix: Floats
    pivots: Floats  # [pixel, lane]: reciprocals of the diagonal of L
    live: Floats  # [pixel, lane]: 1 for a pixel that is used, 0 for one that is left out
    filters: Floats  # [template, pixel, lane]


def workspace(size: int, templates: int) -> Workspace:
    panels = (size + templates + 3) // 4
    return Workspace(
        aligned_zeros(2 * panels * (panels + 1) * COLUMN),
        aligned_zeros(size * LANES),
        aligned_zeros(size * LANES),
        aligned_zeros((templates + 1) * size * LANES),
    )


@helper
def entry(row: int, column: int) -> int:
    panel = row >> 2
    return (2 * panel * (panel + 1) + column) * COLUMN + (row & 3) * LANES


@helper
def measurable(live: Pointer, psf: Floats) -> Vector:
    """1 where the live pixels of the patch hold enough of the PSF to measure it, else 0."""
    held, whole = splat(0), splat(0)
    for i in range(len(psf)):
        energy = splat(psf[i] * psf[i])
        held += energy * load(live, i * LANES)
        whole += energy
    return where_less(whole * splat(_LEAST_LIVE_ENERGY), held, splat(1), splat(0))


@helper
def _shrink(sums: Pointer, places: Integers, count: int, size: int, matrix: Pointer, live: Pointer) -> Vector:
    """Fills the matrix with M, and returns g such that C⁻¹ = g M⁻¹, for C = (1 − ρ) S + ρ diag(S).

    `sums[places[n]]` is count × S_ij, n running over the lower triangle row by row. M has unit trace before
    shrinkage, which keeps tr(S²) inside float32's range. A dead pixel is decoupled from the others.
    """
    zero, one = splat(0), splat(1)
    trace = zero
    for i in range(size):
        trace += load(sums, places[i * (i + 3) // 2]) * load(live, i * LANES)
    unit = where_less(zero, trace, one / trace, one)
    diagonal, off_diagonal, n = zero, zero, 0
    for i in range(size):
        row, weight, in_row = entry(i, 0), load(live, i * LANES) * unit, zero
        for j in range(i):
            value = load(sums, places[n + j]) * weight * load(live, j * LANES)
            in_row += value * value
            store(matrix, row + j * COLUMN, value)
        value = load(sums, places[n + i]) * weight
        store(matrix, row + i * COLUMN, value)
        diagonal += value * value
        off_diagonal += in_row + in_row
        n += i + 1
    rho = (off_diagonal + one - diagonal) / (splat(count + 1) * off_diagonal)
    # Raising the diagonal by 1 / (1 − ρ) is shrinkage up to a factor, and touches K entries instead of K².
    boost = one / (one - where_less(rho, splat(_MOST_SHRINKAGE), rho, splat(_MOST_SHRINKAGE)))
    for i in range(size):
        value = load(matrix, entry(i, i))
        store(matrix, entry(i, i), where_less(zero, value, value * boost, one))
    return boost * unit * splat(count)


@helper
def _factorise(matrix: Pointer, pivots: Pointer, size: int, rows: int) -> None:
    """M = L Lᵀ in place, in blocks of 4 × 4 that stay in registers. Entries above the diagonal hold junk."""
    one = splat(1)
    for i in range(0, rows, 4):
        own = entry(i, 0)
        for j in range(0, min(i + 4, size), 4):
            other, block, corner = entry(j, 0), entry(i, j), entry(j, j)
            c0, c1 = load_column(matrix, block), load_column(matrix, block + COLUMN)
            c2, c3 = load_column(matrix, block + 2 * COLUMN), load_column(matrix, block + 3 * COLUMN)
            for k in range(0, j * COLUMN, COLUMN):
                left = load_column(matrix, own + k)
                c0 -= left * repeat(load(matrix, other + k))
                c1 -= left * repeat(load(matrix, other + k + LANES))
                c2 -= left * repeat(load(matrix, other + k + 2 * LANES))
                c3 -= left * repeat(load(matrix, other + k + 3 * LANES))
            if i == j:
                store(pivots, j * LANES, one / sqrt(row_0(c0)))
            c0 *= repeat(load(pivots, j * LANES))
            store(matrix, block, c0)
            if j + 1 == size:
                break
            c1 -= c0 * repeat(load(matrix, corner + LANES))
            c2 -= c0 * repeat(load(matrix, corner + 2 * LANES))
            c3 -= c0 * repeat(load(matrix, corner + 3 * LANES))
            if i == j:
                store(pivots, (j + 1) * LANES, one / sqrt(row_1(c1)))
            c1 *= repeat(load(pivots, (j + 1) * LANES))
            store(matrix, block + COLUMN, c1)
            c2 -= c1 * repeat(load(matrix, corner + COLUMN + 2 * LANES))
            c3 -= c1 * repeat(load(matrix, corner + COLUMN + 3 * LANES))
            if i == j:
                store(pivots, (j + 2) * LANES, one / sqrt(row_2(c2)))
            c2 *= repeat(load(pivots, (j + 2) * LANES))
            store(matrix, block + 2 * COLUMN, c2)
            c3 -= c2 * repeat(load(matrix, corner + 2 * COLUMN + 3 * LANES))
            if i == j:
                store(pivots, (j + 3) * LANES, one / sqrt(row_3(c3)))
            store(matrix, block + 3 * COLUMN, c3 * repeat(load(pivots, (j + 3) * LANES)))


@helper
def _back_substitute(
    matrix: Pointer, pivots: Pointer, size: int, row: int, gain: Vector, out: Pointer, at: int
) -> None:
    """out[at:] = gain × L⁻ᵀ z, z being that row of the matrix."""
    last = size - 1
    tail = load(matrix, entry(row, last)) * gain * load(pivots, last * LANES)
    store(out, at + last * LANES, tail)
    for k in range(last):
        store(out, at + k * LANES, load(matrix, entry(row, k)) * gain - tail * load(matrix, entry(last, k)))
    for i in range(last - 4, -1, -4):
        here = at + i * LANES
        w3 = load(out, here + 3 * LANES) * load(pivots, (i + 3) * LANES)
        w2 = (load(out, here + 2 * LANES) - w3 * load(matrix, entry(i + 3, i + 2))) * load(pivots, (i + 2) * LANES)
        w1 = load(out, here + LANES) - w3 * load(matrix, entry(i + 3, i + 1)) - w2 * load(matrix, entry(i + 2, i + 1))
        w1 *= load(pivots, (i + 1) * LANES)
        w0 = load(out, here) - w3 * load(matrix, entry(i + 3, i)) - w2 * load(matrix, entry(i + 2, i))
        w0 = (w0 - w1 * load(matrix, entry(i + 1, i))) * load(pivots, i * LANES)
        store(out, here, w0)
        store(out, here + LANES, w1)
        store(out, here + 2 * LANES, w2)
        store(out, here + 3 * LANES, w3)
        for k in range(i):
            column = load_column(matrix, entry(i, k))
            rest = load(out, at + k * LANES) - w3 * row_3(column) - w2 * row_2(column)
            store(out, at + k * LANES, rest - w1 * row_1(column) - w0 * row_0(column))


@helper
def solve(sums: Pointer, places: Integers, count: int, templates: Floats, usable: Vector, space: Workspace) -> Vector:
    """space.filters[m] = C⁻¹ templates[m], or zero in a lane that is not usable. Returns g, with C⁻¹ = g (L Lᵀ)⁻¹."""
    matrix, pivots, live = pointer(space.matrix), pointer(space.pivots), pointer(space.live)
    number, size = templates.shape
    gain = _shrink(sums, places, count, size, matrix, live) * usable
    for m in range(number):
        for i in range(size):
            store(matrix, entry(size + m, i), splat(templates[m, i]) * load(live, i * LANES))
    _factorise(matrix, pivots, size, size + number)
    for m in range(number):
        _back_substitute(matrix, pivots, size, size + m, gain, pointer(space.filters), m * size * LANES)
    return gain


@helper
def whitened_product(matrix: Pointer, size: int, first: int, second: int) -> Vector:
    """(L⁻¹ h_first) · (L⁻¹ h_second) after `solve`. Times g, that is h_firstᵀ C⁻¹ h_second."""
    total = splat(0)
    for i in range(size):
        total += load(matrix, entry(size + first, i)) * load(matrix, entry(size + second, i))
    return total
