"""The achievable contrast, from sources injected into the statistics."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from paco_stream.paco.field import outermost_ring
from paco_stream.paco.kernels.sampling import bilinear_patches
from paco_stream.paco.kernels.threads import in_parallel
from paco_stream.paco.scene import Scene
from paco_stream.paco.search import BRIGHT_MARGIN, Survey
from paco_stream.paco.track import Track
from paco_stream.values import ContrastCurve, Doubles, Floats, Integers, Mask

_RING_STEP_FWHM, _RING_STEP_FRACTION = 0.6, 0.14
_PER_RING = 10
_AMPLITUDES = 5
_FINE_AMPLITUDES = 160
_GOLDEN = (np.sqrt(5) - 1) / 2
# A source is found at the highest pixel near it, which noise raises by about this many variances over the signal.
_SEARCH_GAIN = 1.45
# What the nearest pixel of the linear map shows of a source that lies between pixels, on average.
_BRIGHT_GRID_SHARE = 0.955


@dataclass(frozen=True)
class _Injection:
    pixel: Integers
    source: Doubles
    amplitudes: Doubles


def oracle_map(scene: Scene, a: Floats, threshold: float, probability: float) -> Floats:
    """Eq. 27."""
    throughput = scene.optics.coronagraph.throughput(scene.rings.separations)
    level = (threshold + ndtri(probability)) / scene.amplitude_of_star / throughput
    return np.asarray(scene.rings.paint(level) / np.sqrt(np.where(a > 0, a, np.nan)))


def unwhitened_limit(scene: Scene, found: Survey, threshold: float) -> Doubles:
    """For each ring, the amplitude that PACO would need if a source entered the mean but not the covariance.

    It has the right shape, and is too low by a factor that changes slowly with separation. Injections measure that.
    """
    level = found.paco_noise.ratio_for(threshold) * found.paco_noise.spread
    return np.asarray(level / np.sqrt(scene.rings.median(found.sums.a, found.quiet) * scene.diversity))


def contrast_curve(scene: Scene, found: Survey, threshold: float, probability: float) -> ContrastCurve:
    rings = scene.rings
    separations, flatten = rings.separations, np.sqrt(scene.diversity)
    with np.errstate(divide="ignore", invalid="ignore"):
        paco_level = found.paco_noise.ratio_for(threshold) * found.paco_noise.spread * flatten
        bright_unit = found.bright_noise.spread * flatten / scene.optics.response.peak(scene.field, separations)
        bright_limit = BRIGHT_MARGIN * found.bright_noise.ratio_for(threshold) * bright_unit / _BRIGHT_GRID_SHARE
    guess = unwhitened_limit(scene, found, threshold)
    usable = np.isfinite(guess) & (bright_limit > 0)
    chosen = _choose_rings(np.flatnonzero(usable), scene.fwhm)

    plans = [_plan(scene, found.quiet, ring, guess[ring], bright_limit[ring]) for ring in chosen]
    responses = iter(
        in_parallel(lambda injection: _respond(scene, injection), [each for plan in plans for each in plan])
    )
    limits = np.full((3, len(separations)), np.nan)
    for ring, plan in zip(chosen, plans, strict=True):
        signal, noise = np.transpose([next(responses) for _ in plan], (1, 0, 2))
        spread = found.paco_noise.spread[ring] * flatten[ring]
        fine = np.geomspace(plan[0].amplitudes[0] / 4, plan[0].amplitudes[-1] * 2, _FINE_AMPLITUDES)
        paco = _paco_chance(plan[0].amplitudes, signal, noise, fine, spread, paco_level[ring])
        bright = ndtr((fine - bright_limit[ring]) / np.hypot(bright_unit[ring], 0.1 * bright_limit[ring]))
        chances = np.maximum(paco, bright)
        by_angle = [_last_crossing(fine, chance, probability) for chance in chances]
        limits[:, ring] = _last_crossing(fine, chances.mean(axis=0), probability), *np.percentile(by_angle, [16, 84])

    if len(chosen):
        ratios = np.log(limits[:, chosen] / guess[chosen])
        limits = np.where(usable, guess, np.nan) * np.exp([np.interp(separations, chosen, ratio) for ratio in ratios])
    achievable, best, worst = scene.contrast(limits, separations)
    oracle = rings.median(oracle_map(scene, found.sums.a, threshold, probability), found.sums.a > 0)
    # Only the far corners lie beyond this.
    keep = slice(1, outermost_ring(scene.rings.index.shape, scene.field.center, scene.optics.radius) + 1)
    return ContrastCurve(
        separations[keep],
        achievable[keep],
        oracle[keep],
        best[keep],
        worst[keep],
        threshold,
        probability,
        scene.optics.coronagraph.corrects,
    )


def relative_limit(scene: Scene, found: Survey, separation: float, position_angle: float) -> float:
    column, row = np.rint(scene.field.cartesian(separation, position_angle)).astype(int)
    if not (0 <= row < found.snr.shape[0] and 0 <= column < found.snr.shape[1] and np.isfinite(found.snr[row, column])):
        return np.nan
    if not found.quiet[row, column]:
        return 1.0
    return float(
        np.sqrt(
            scene.rings.median(found.sums.a, found.quiet)[scene.rings.index[row, column]] / found.sums.a[row, column]
        )
    )


def _choose_rings(usable: Integers, fwhm: float) -> Integers:
    chosen: list[int] = []
    for ring in usable:
        if not chosen or ring - chosen[-1] >= max(_RING_STEP_FWHM * fwhm, _RING_STEP_FRACTION * chosen[-1]):
            chosen.append(ring)
    return np.array(chosen, np.int64)


def _plan(scene: Scene, quiet: Mask, ring: int, guess: float, bright_limit: float) -> list[_Injection]:
    """Sources spread evenly over the quiet part of a ring, and over the fractions of a pixel."""
    pixels = scene.rings.pixels(ring)
    pixels = pixels[quiet[pixels[:, 1], pixels[:, 0]]]
    pixels = pixels[((np.arange(_PER_RING) + ring * _GOLDEN % 1) / _PER_RING * len(pixels)).astype(int)]
    fractions = (np.arange(_PER_RING)[:, None] * (1, 3) + 0.5) % _PER_RING / _PER_RING - 0.5
    # PACO's response peaks and falls, so it is followed up to where the bright search surely takes over.
    amplitudes = np.geomspace(min(guess, bright_limit), max(1.5 * bright_limit, 3 * guess), _AMPLITUDES)
    return [_Injection(pixel, pixel + part, amplitudes) for pixel, part in zip(pixels, fractions, strict=True)]


def _respond(scene: Scene, injection: _Injection) -> Doubles:
    """b/√a at the injection's pixel for each amplitude, split into the source's part and the noise's.

    The noise's part is also given for no source, in front. Injecting both signs separates the two exactly.
    """
    centres, weights = bilinear_patches(scene.field.track(*injection.pixel))
    track = Track(scene, centres, models=1)
    track.set_model(1, scene.optics.psf.stamps(scene.field.arcs(*injection.source), 3 * scene.optics.radius))
    amplitudes = np.concatenate([[0], injection.amplitudes, -injection.amplitudes])
    scores, precision = track.scores(amplitudes)
    ratio = np.einsum("mtp,tp->m", scores, weights) / np.sqrt(precision @ weights.sum(axis=0, dtype=float) + 1e-30)
    plus, minus = ratio[1:].reshape(2, -1)
    return np.array([np.append(0, plus - minus) / 2, np.append(ratio[0], (plus + minus) / 2)])


def _paco_chance(
    amplitudes: Doubles, signal: Doubles, noise: Doubles, fine: Doubles, spread: float, level: float
) -> Doubles:
    """[injection, fine amplitude]: the probability that b/√a reaches `level` near the source."""
    nodes, within = np.log(amplitudes), np.log(fine).clip(*np.log(amplitudes[[0, -1]]))
    # Below the first amplitude the response is linear. Above the last, the bright search decides.
    mean = PchipInterpolator(nodes, signal[:, 1:], axis=1)(within) * np.minimum(fine / amplitudes[0], 1)
    power = (noise**2).mean(axis=0) + 1e-30
    deviation = spread * np.interp(within, nodes, np.sqrt(power[1:] / power[0]).clip(0.3, 1.2))
    return np.asarray(ndtr((mean + _SEARCH_GAIN * deviation**2 / level - level) / deviation))


def _last_crossing(amplitudes: Doubles, chance: Doubles, probability: float) -> float:
    """The amplitude above which the chance stays at `probability` or more."""
    below = np.flatnonzero(chance < probability)
    if len(below) == 0 or below[-1] + 1 == len(chance):
        return float(amplitudes[0 if len(below) == 0 else -1])
    pair = slice(below[-1], below[-1] + 2)
    return float(np.interp(probability, chance[pair], amplitudes[pair]))
