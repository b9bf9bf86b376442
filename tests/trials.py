"""One Monte Carlo trial of each statistical claim. Tests run a few of them, benchmarks many."""

from functools import partial

import numpy as np

from paco_stream import Paco
from tests.scenes import nearest, source_free

ZONES_FWHM = {"inner": (1.5, 4), "middle": (4, 7), "outer": (7, 12)}
ANNULI_FWHM = range(2, 12)


def null_trial(setup, seed):
    """For each annulus the sum of snr² and the pixel count, and the numbers of live and final detections."""
    cube = source_free(*setup, seed)
    paco = cube.paco()
    snr = paco.fast_map().snr
    rows, columns = np.indices(snr.shape)
    annulus = (np.hypot(columns - cube.center[0], rows - cube.center[1]) / cube.fwhm).astype(int)
    values = [snr[(annulus == index) & np.isfinite(snr)] for index in ANNULI_FWHM]
    return [(ring**2).sum() for ring in values], [len(ring) for ring in values], len(paco.peaks()), len(paco.sources())


def place(cube, curve, zone, random):
    """A random position in a zone where the limit is finite, and that limit."""
    outermost = min(cube.frames.shape[1:]) / 2 - 8
    for _ in range(20):
        separation = random.uniform(zone[0] * cube.fwhm, min(zone[1] * cube.fwhm, outermost))
        limit = np.interp(separation, curve.separation_px, curve.achievable)
        if np.isfinite(limit):
            return *cube.position(separation, random.uniform(0, 360)), limit
    return None


def recovery_trial(setup, seed, factor, final=False, repeats=1, probability=0.5):
    """For each zone, whether sources `factor` times the limit were found. NaN where there is no limit."""
    cube, random = source_free(*setup, seed), np.random.default_rng([seed, factor])
    curve = cube.paco().contrast(probability=probability)
    outcomes = np.full((repeats, len(ZONES_FWHM)), np.nan)
    for outcome in outcomes:
        for index, zone in enumerate(ZONES_FWHM.values()):
            if spot := place(cube, curve, zone, random):
                x, y, limit = spot
                paco = cube.with_source(x, y, factor * limit).paco()
                outcome[index] = nearest(paco.sources() if final else paco.peaks(), x, y, cube.fwhm) is not None
    return outcomes


def photometry_trial(setup, seed, factor):
    """The S/N, the flux over the true one, the errors of flux, x and y in units of their 1σ, and the ghosts."""
    cube, random = source_free(*setup, seed), np.random.default_rng([seed, 7])
    if not (spot := place(cube, cube.paco().contrast(), (3, 12), random)):
        return [np.nan] * 6
    x, y, flux = spot[0], spot[1], factor * spot[2]
    sources = cube.with_source(x, y, flux).paco().sources()
    if not (found := nearest(sources, x, y, cube.fwhm)):
        return [np.nan] * 6
    pulls = (found.flux - flux) / found.flux_err, (found.x - x) / found.x_err, (found.y - y) / found.y_err
    return [found.snr, found.flux / flux, *pulls, len(sources) - 1]


def sampling_trial(setup, seed):
    """The shares of a faint source's S/N that survive the fast map, and a 1× and a 4× grid at their worst positions."""
    cube = source_free(*setup, seed, shape=(72, 72))
    empty, (x, y) = cube.paco(), np.rint(cube.position(22, 137.5 * seed)).astype(int)
    flux = 0.1 * empty.oracle_map()[y, x]
    ring = np.abs(np.hypot(*(np.indices(cube.frames.shape[1:]) - np.array(cube.center)[::-1, None, None])) - 22) < 4

    def ratio(found):
        return found.b / np.sqrt(found.a)

    def signal(offset, search):
        brighter, fainter = (cube.with_source(x + offset, y + offset, sign * flux).paco() for sign in (1, -1))
        return ratio(search(brighter)) - ratio(search(fainter))

    fast, full = (
        signal(0, search)[y, x] / ratio(search(empty))[ring].std() for search in (Paco.fast_map, Paco.full_map)
    )
    shares = [fast / full]
    for grid in (1, 4):
        fine = signal(0.5 / grid, partial(Paco.full_map, oversample=2 * grid))[2 * grid * y :, 2 * grid * x :]
        shares.append(fine[:3:2, :3:2].mean() / fine[1, 1])
    return shares
