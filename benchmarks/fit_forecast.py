"""Fits the weights in paco_stream/paco/forecast.py: python -m benchmarks.fit_forecast."""

from dataclasses import replace

import numpy as np

from benchmarks.pool import run_each
from paco_stream import Paco
from paco_stream.paco.forecast import Forecaster
from tests.nights import cube_of, random_night
from tests.scenes import source_free

NIGHTS = 400


def samples(seed):
    """For pairs of moments in one night: the change of the limit's logarithm, and the terms that are to explain it."""
    cube = cube_of(random_night(seed, steady=seed % 16 > 0, frames=(36, 48, 60, 90)))
    count = len(cube.frames)
    if kind := {1: "white", 2: "wind"}.get(seed % 8):
        cube = replace(source_free(kind, count, 0, seed), angles=cube.angles)
    paco, moments = Paco(cube.psf, cube.center), []
    for number, (frame, angle) in enumerate(zip(cube.frames, cube.angles, strict=True), 1):
        paco.add(frame, angle)
        if number in {max(8, count // 6), count // 3, count // 2, 3 * count // 4, count}:
            curve = paco.contrast()
            moments.append((curve, paco.scene.field, Forecaster(paco.scene, paco.survey(), curve)))
    rows = []
    for index, (curve, _, forecaster) in enumerate(moments):
        for later, field, _ in moments[index + 1 :]:
            terms, change = forecaster.terms(field), np.log(later.achievable / curve.achievable)
            known = np.isfinite(change) & (curve.separation_px >= 1.5 * paco.fwhm)
            # The forecast matters most where the decision is made: from early on to the end of the sequence.
            decisive = np.full(len(change), index in (1, 2) and later is moments[-1][0])
            rows.append((change[known], terms.change[:, known], terms.band[:, known], decisive[known]))
    return rows


def quantile_fit(terms, values, quantile, scale):
    weights = 1 / scale
    for _ in range(40):
        fitted = np.linalg.lstsq((terms * np.sqrt(weights)).T, values * np.sqrt(weights))[0]
        misses = values - fitted @ terms
        weights = np.where(misses > 0, quantile, 1 - quantile) / (scale * np.maximum(np.abs(misses), 0.003))
    return fitted


if __name__ == "__main__":
    rows = [row for night in run_each(samples, range(NIGHTS)) for row in night]
    change, terms, band, early = (np.concatenate(part, axis=-1) for part in zip(*rows, strict=True))
    scale = 1 + terms[0] + np.abs(terms[1])
    weights = quantile_fit(terms, change, 0.5, np.where(early, scale / 10, scale))
    print("CHANGE_WEIGHTS", weights.round(3).tolist())
    misses = np.abs(change - weights @ terms)
    print("BAND_WEIGHTS", quantile_fit(band[:, early], misses[early], 0.8, scale[early]).round(3).tolist())
