"""Shrinks and solves the covariances of LANES patches at once, one patch a lane.

The factor is the lower triangle in panels of BLOCK rows. Within a panel, the entries of a column are adjacent:
entry (i, j) is the vector at `entry(i, j)`. Templates follow the covariance as further rows, so the factorisation
leaves L⁻¹h in them. Loops over BLOCK are unrolled by the compiler, and `registers()` then never reach memory.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from paco_stream.paco.kernels.compiler import helper, inlined, unrolled
from paco_stream.paco.kernels.vectors import (
    LANES,
    REGISTERS,
    Pointer,
    Vector,
    advance,
    aligned_zeros,
    load,
    pointer,
    prefetch,
    registers,
    splat,
    sqrt,
    store,
    where_less,
)
from paco_stream.values import Floats, Integers

BLOCK = 5 if REGISTERS >= 32 else 3
"""A square of this side and two more columns about fill the registers."""
COLUMN = BLOCK * LANES
MOST_TEMPLATES = 12

_MOST_SHRINKAGE = 1 - 1e-6
_LEAST_LIVE_ENERGY = 0.5
# A pixel that varies less would overflow its filter.
_LEAST_SQUARE = 1e-30


class Workspace(NamedTuple):
    """One thread's scratch memory. Pixels are padded to whole blocks."""

    size: int
    number: int
    templates: Floats  # [template, pixel, lane], then zeros
    factor: Floats
    pivots: Floats  # [pixel, lane]: reciprocals of the diagonal of L, or 0 for a pixel that is left out
    live: Floats  # [pixel, lane]: 1 for a pixel that is used, else 0
    filter: Floats  # [pixel, lane]


def workspace(templates: Floats) -> Workspace:
    number, size = templates.shape
    padded = (size + BLOCK) * LANES
    spread = aligned_zeros((number + BLOCK) * padded)
    spread[: templates.size * LANES] = templates.repeat(LANES)
    factor = aligned_zeros(_factor_size(size + number))
    return Workspace(size, number, spread, factor, *map(aligned_zeros, [padded] * 3))


def _factor_size(rows: int) -> int:
    panels = -(-rows // BLOCK)
    return panels * (panels + 1) // 2 * BLOCK * COLUMN


def _factor_entries(size: int) -> tuple[Integers, Integers]:
    """The row and the column of each vector of a factor with any number of templates, in the order of memory."""
    ends = range(BLOCK, size + MOST_TEMPLATES + BLOCK, BLOCK)
    columns, rows = np.concatenate([np.mgrid[:end, end - BLOCK : end].reshape(2, -1) for end in ends], axis=1)
    return rows, columns


def places_of(covariance: Integers) -> Integers:
    """What `factorise` takes as `places`, given where each entry [i, j] of the covariance is among the sums."""
    size = len(covariance)
    rows, columns = _factor_entries(size)
    in_templates = ((rows - size) * size + columns) * LANES
    return np.where(rows < size, covariance[rows.clip(max=size - 1), np.minimum(columns, rows) % size], in_templates)


@cache
def own_places(size: int) -> Integers:
    """The `places` of sums that lie as the factor does."""
    return places_of(entry.py_func(*np.indices((size, size))))  # type: ignore[attr-defined]


@inlined
def entry(row: int, column: int) -> int:
    panel = row // BLOCK
    return (panel * (panel + 1) // 2 * BLOCK + column) * COLUMN + (row - panel * BLOCK) * LANES


@inlined
def _in_whole_blocks(size: int) -> int:
    return (size + BLOCK - 1) // BLOCK * BLOCK


@helper
def measurable(live: Pointer, psf: Floats) -> Vector:
    """1 where the live pixels of the patch hold enough of the PSF to measure it, else 0."""
    held, whole = splat(0), splat(0)
    for i in range(len(psf)):
        energy = splat(psf[i] * psf[i])
        held += energy * load(live, i * LANES)
        whole += energy
    return where_less(whole * splat(_LEAST_LIVE_ENERGY), held, splat(1), splat(0))


@inlined
def _fill_column(
    sums: Pointer, places: Integers, space: Workspace, i: int, j: int, first: int, unit: Vector, squares: Pointer
) -> None:
    """Column j of the panel from row i. The squares of its entries, from number `first` on, are added up by row."""
    at, weight = entry(i, 0) + j * COLUMN, load(pointer(space.live), j * LANES) * unit
    for r in range(BLOCK):
        source = sums if i + r < space.size else pointer(space.templates)
        value = load(source, places[np.uintp(entry(i, 0) // LANES + j * BLOCK + r)])
        store(pointer(space.factor), at + r * LANES, value)
        value *= weight if r >= first else splat(0)
        store(squares, r * LANES, load(squares, r * LANES) + value * value)


@helper
def _fill(sums: Pointer, places: Integers, count: int, space: Workspace) -> Vector:
    """Copies the sums and the templates to the factor's place, and returns 1 / (1 − ρ).

    Raising the diagonal by that is the shrinkage up to a factor, and touches K entries instead of K².
    """
    zero, one, live, factor, squares = splat(0), splat(1), pointer(space.live), pointer(space.factor), registers()
    trace = diagonal = off_diagonal = zero
    for i in range(space.size):
        trace += load(sums, places[entry(i, i) // LANES]) * load(live, i * LANES)
    # A unit trace keeps tr(S²) inside float32's range.
    unit = where_less(zero, trace, one / trace, one)
    for i in range(0, space.size + space.number, BLOCK):
        for r in range(BLOCK):
            store(squares, r * LANES, zero)
        for j in range(min(i, _in_whole_blocks(space.size))):
            _fill_column(sums, places, space, i, j, 0, unit, squares)
        for j in range(i, min(i + BLOCK, _in_whole_blocks(space.size))):
            _fill_column(sums, places, space, i, j, j - i + 1, unit, squares)
        for r in range(BLOCK):
            if i + r < space.size:
                is_live = load(live, (i + r) * LANES)
                value = load(factor, entry(i + r, i + r)) * is_live * unit
                diagonal += value * value
                off_diagonal += where_less(zero, is_live, splat(2) * load(squares, r * LANES), zero)
    rho = (off_diagonal + one - diagonal) / (splat(count + 1) * off_diagonal)
    return one / (one - where_less(rho, splat(_MOST_SHRINKAGE), rho, splat(_MOST_SHRINKAGE)))


@inlined
def add_outer(block: Pointer, left: Pointer, at: int, right: Pointer, other: int, sign: float, lower: bool) -> None:
    """block[column, row] += sign × left[at + row] × right[other + column], or only its `lower` triangle."""
    for c in range(BLOCK):
        factor = splat(sign) * load(right, other + c * LANES)
        for r in range(BLOCK):
            if r >= c or not lower:
                place = c * COLUMN + r * LANES
                store(block, place, load(block, place) + load(left, at + r * LANES) * factor)


@inlined
def _finish_column(
    c: int, block: Pointer, out: Pointer, corner: Pointer, pivots: Pointer, live: Pointer, on_diagonal: bool
) -> None:
    """Column c of a block of L, and its share of the later ones. A pixel whose pivot is 0 affects no other."""
    if on_diagonal:
        square = load(block, c * COLUMN + c * LANES) * load(live, c * LANES)
        store(pivots, c * LANES, where_less(splat(_LEAST_SQUARE), square, splat(1) / sqrt(square), splat(0)))
    pivot = load(pivots, c * LANES)
    for r in range(BLOCK):
        store(block, c * COLUMN + r * LANES, load(block, c * COLUMN + r * LANES) * pivot)
        store(out, c * COLUMN + r * LANES, load(block, c * COLUMN + r * LANES))
    for later in range(BLOCK):
        share = load(block if on_diagonal else corner, c * COLUMN + later * LANES)
        for r in range(BLOCK):
            if later > c:
                place = later * COLUMN + r * LANES
                store(block, place, load(block, place) - load(block, c * COLUMN + r * LANES) * share)


_finish_columns = unrolled(_finish_column, BLOCK)


@inlined
def _factorise_block(boost: Vector, space: Workspace, i: int, j: int, on_diagonal: bool) -> None:
    """The block of L from row i and column j. Above the diagonal it holds junk."""
    factor, block, own, other = pointer(space.factor), registers(), entry(i, 0), entry(j, 0)
    for c in range(BLOCK):
        for r in range(BLOCK):
            value = splat(0) if on_diagonal and r < c else load(factor, own + (j + c) * COLUMN + r * LANES)
            store(block, c * COLUMN + r * LANES, value * boost if on_diagonal and r == c else value)
    for k in range(j):
        add_outer(block, factor, own + k * COLUMN, factor, other + k * COLUMN, -1.0, on_diagonal)
    out, corner = advance(factor, own + j * COLUMN), advance(factor, other + j * COLUMN)
    pivots, live = advance(pointer(space.pivots), j * LANES), advance(pointer(space.live), j * LANES)
    _finish_columns(block, out, corner, pivots, live, on_diagonal)


@helper
def back_substitute(space: Workspace, template: int, gain: Vector) -> None:
    """After `factorise`: space.filter = C⁻¹h = gain × L⁻ᵀ z, z being the template's row of the factor."""
    factor, pivots, out, rest = pointer(space.factor), pointer(space.pivots), pointer(space.filter), registers()
    own = entry(space.size + template, 0)
    end = _in_whole_blocks(space.size)
    for j in range(end - BLOCK, -1, -BLOCK):
        for c in range(BLOCK):
            store(rest, c * LANES, load(factor, own + (j + c) * COLUMN) * gain)
        for i in range(end - BLOCK, j, -BLOCK):
            block = entry(i, j)
            for r in range(BLOCK):
                known = load(out, (i + r) * LANES)
                for c in range(BLOCK):
                    store(rest, c * LANES, load(rest, c * LANES) - load(factor, block + c * COLUMN + r * LANES) * known)
        block = entry(j, j)
        for r in range(BLOCK - 1, -1, -1):
            known = load(rest, r * LANES) * load(pivots, (j + r) * LANES)
            store(out, (j + r) * LANES, known)
            for c in range(BLOCK):
                if c < r:
                    store(rest, c * LANES, load(rest, c * LANES) - load(factor, block + c * COLUMN + r * LANES) * known)


@helper
def factorise(sums: Pointer, places: Integers, count: int, usable: Vector, space: Workspace, ahead: Integers) -> Vector:
    """Factorises C, and returns g, with C⁻¹ = g (L Lᵀ)⁻¹. It is zero in a lane that is not usable.

    C = (1 − ρ) S + ρ diag(S), and the sums are count × S. Meanwhile sums[ahead] are fetched for a later call.
    """
    boost, fetched = _fill(sums, places, count, space), 0
    for j in range(0, space.size, BLOCK):
        _factorise_block(boost, space, j, j, True)
        for i in range(j + BLOCK, space.size + space.number, BLOCK):
            for _ in range(4):
                if fetched < len(ahead):
                    prefetch(sums, ahead[fetched])
                    fetched += 1
            _factorise_block(boost, space, i, j, False)
    for place in ahead[fetched:]:
        prefetch(sums, place)
    return boost * splat(count) * usable


@helper
def whitened_product(space: Workspace, first: int, second: int) -> Vector:
    """(L⁻¹ h_first) · (L⁻¹ h_second) after `factorise`. Times g, that is h_firstᵀ C⁻¹ h_second."""
    factor, total = pointer(space.factor), splat(0)
    one, other = entry(space.size + first, 0), entry(space.size + second, 0)
    for i in range(space.size):
        total += load(factor, one + i * COLUMN) * load(factor, other + i * COLUMN)
    return total
