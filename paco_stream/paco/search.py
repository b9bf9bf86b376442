"""The two searches, PACO's and the one for bright sources, and the calibrated S/N map that they share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from paco_stream.paco.hits import Hit, is_confirmed, persists
from paco_stream.paco.kernels.threads import in_parallel
from paco_stream.paco.maxima import local_maxima, summit
from paco_stream.paco.noise import Noise, Pooling
from paco_stream.paco.scene import Scene
from paco_stream.paco.sums import Sums
from paco_stream.values import Floats, Mask, Search

BRIGHT_MARGIN = 1.8
"""The linear map is not whitened, so its tails are heavier than Student's. Its spread counts this many times."""

_PACO_POOLING = Pooling(reach_fwhm=1.5, reach_fraction=0.1, cell_fwhm2=0.9)
_BRIGHT_POOLING = Pooling(reach_fwhm=1.0, reach_fraction=0.04, cell_fwhm2=0.7)
# Peaks this many robust spreads high are kept out of the noise, whether or not they turn out significant.
_SUSPECT_PACO, _SUSPECT_BRIGHT = 4.0, 4.5
_BRIGHT_ROUNDS = 4
# The share of a source's envelope that may show up as a ghost: beside its subtracted response, and in PACO's map.
_GHOST_BRIGHT, _GHOST_PACO = 0.15, 0.5
_EDGE_MARGIN, _MOST_AT_EDGE = 3, 20
# Where a source may add this many spreads to PACO's map, the map is left out of the noise.
_MASK_LEVEL = 1.0


@dataclass(frozen=True)
class Removed:
    """A source already taken out of the frames, and the share of its core and of its trail that may be left."""

    x: float
    y: float
    amplitude: float
    leftover: tuple[float, float]


@dataclass(frozen=True)
class Survey:
    """The outcome of searching a scene."""

    sums: Sums
    snr: Floats
    hits: list[Hit]
    paco_noise: Noise
    """Of b/√a, divided by the root of the ring's diversity."""
    bright_noise: Noise
    """Of the linear map, likewise."""
    quiet: Mask
    """Where the S/N is known and no source disturbs it."""
    image: Floats
    """What `paco_noise` describes."""
    sensitivity: Floats
    """Turns an amplitude into the units of `image`."""
    glare: Floats
    """The amplitude that removed sources, and stars at the edge, may leave at each position."""


def survey(scene: Scene, sums: Sums, threshold: float, removed: Sequence[Removed] = ()) -> Survey:
    rings, count, a, b = scene.rings, scene.statistics.count, sums.a, sums.b
    enough = scene.searchable(scene.diversity, count)
    # The frames that miss a position also feed its mean. The less the field turns, the more that changes its noise.
    valid = (a > 0) & (sums.frames >= rings.paint(np.where(enough, count * (1 - scene.diversity / 2), np.inf)))
    flatten = rings.paint(np.maximum(scene.diversity, 1e-3) ** -0.5)

    glare = np.zeros(a.shape, np.float32)
    draw = partial(scene.optics.response.draw, scene.field, a.shape)
    drawn = in_parallel(lambda source: draw(source.x, source.y, 0, source.leftover), removed)
    for source, (there, _, envelope) in zip(removed, drawn, strict=True):
        glare[there] += source.amplitude * envelope
    bright = _BrightSearch(scene, sums, flatten, glare)
    bright_hits = bright.run(threshold) if enough.any() else []
    at_edge = [hit for hit in bright_hits if sums.frames[hit.pixel] < count - 0.5 and not valid[hit.pixel]]
    for hit in at_edge[:_MOST_AT_EDGE]:
        # A star that is mostly off the frame cannot be modelled, but its diffraction rings reach into the map.
        amplitude = scene.statistics.largest_deviation(scene.field.track(hit.x, hit.y), round(3 * scene.fwhm))
        there, _, envelope = draw(hit.x, hit.y, 0, (1, 1))
        glare[there] += _EDGE_MARGIN * amplitude * envelope
    bright_hits = [
        hit
        for hit in bright_hits
        if (not at_edge or hit.amplitude > _GHOST_PACO * glare[hit.pixel])
        and is_confirmed(scene, hit)
        # A flash must cast no glare, or it would hide the real sources on its ring.
        and (not valid[hit.pixel] or persists(scene, hit))
    ]

    sensitivity = np.sqrt(np.where(valid, a, np.nan)) * flatten
    image = b * flatten**2 / sensitivity
    paco = _PacoSearch(scene, image, sensitivity, glare)
    snr, paco_hits = paco.run(threshold, bright_hits)

    hits = [bright.mark(snr, hit) for hit in bright_hits if valid[hit.pixel]]
    hits += [hit for hit in paco_hits if persists(scene, hit)]
    return Survey(
        sums, snr, hits, paco.noise, bright.noise, np.isfinite(snr) & ~paco.disturbed, image, sensitivity, glare
    )


def joint_search(
    scenes: Sequence[Scene], surveys: Sequence[Survey], threshold: float, known: Sequence[tuple[float, float]] = ()
) -> tuple[Floats, list[Hit]]:
    """The S/N of the sum of several channels, and the peaks that neither they nor `known` account for.

    Each channel counts in units of its own noise. The sum's noise is measured afresh, so whatever the channels have in
    common is allowed for. The hits' amplitudes mean nothing.
    """
    image, glare = np.zeros((2, *surveys[0].snr.shape), np.float32)
    hits = [hit for found in surveys for hit in found.hits]
    for scene, found in zip(scenes, surveys, strict=True):
        own, spread = found.glare.copy(), scene.rings.paint(found.paco_noise.spread)
        for hit in found.hits:
            there, _, envelope = scene.optics.response.draw(scene.field, own.shape, hit.x, hit.y, 0, (1, 1))
            own[there] += np.float32(hit.amplitude) * envelope
        image += found.image / spread
        glare += own * found.sensitivity / spread
    search = _PacoSearch(scenes[0], image, np.ones_like(image), np.nan_to_num(glare))
    snr, new = search.run(threshold, [], [*known, *((hit.x, hit.y) for hit in hits)])
    for found in surveys:
        # A source that whitens itself away shows only through the marks of the bright search.
        for hit in (hit for hit in found.hits if hit.search == "bright"):
            core = _core(hit, scenes[0].fwhm)
            np.maximum(snr[core], found.snr[core], out=snr[core])
    return snr, [hit for hit in new if any(persists(scene, hit) for scene in scenes)]


class _BrightSearch:
    """Looks in a map that is linear in the frames, so that no source can whiten itself away.

    Each suspect's response is subtracted before the noise is measured, brightest first.
    """

    def __init__(self, scene: Scene, sums: Sums, flatten: Floats, glare: Floats) -> None:
        self._scene, self._glare = scene, glare
        seen = np.where(sums.frames >= max(scene.statistics.count / 8, 1), sums.frames, np.nan)
        # Turns a mean over the frames that saw a position into a value whose noise depends on separation alone.
        self._weight = np.sqrt(seen / scene.statistics.count) * flatten
        self._image = np.asarray(sums.linear / seen * self._weight, np.float32)
        unknown = np.full(len(scene.rings.separations), np.nan)
        self.noise = Noise(unknown, unknown)

    def run(self, threshold: float) -> list[Hit]:
        scene, rings, response = self._scene, self._scene.rings, self._scene.optics.response
        residual, gain = self._image.copy(), response.gain
        ghosts = self._glare * self._weight * np.float32(gain)
        suspects: list[tuple[float, float, float, float, np.ndarray]] = []
        for _ in range(_BRIGHT_ROUNDS):
            floor = rings.paint(_SUSPECT_BRIGHT * rings.noise(residual, _BRIGHT_POOLING, robust=True).spread)
            known = len(suspects)
            for row, column in local_maxima(residual, residual > floor + ghosts):
                height = float(residual[row, column] - ghosts[row, column])
                if height <= floor[row, column]:
                    continue
                x, y, top = summit(residual, row, column)
                unit = float(response.peak(scene.field, scene.field.polar(x, y)[0]) * self._weight[row, column])
                if unit <= 0:
                    continue
                faintest = 0.05 * float(floor[row, column]) / top
                there, image, envelope = response.draw(scene.field, residual.shape, x, y, faintest, (1, 1))
                weight = self._weight[there] * np.float32(top / unit)
                residual[there] -= image * weight
                ghosts[there] += envelope * weight * np.float32(_GHOST_BRIGHT * gain)
                suspects.append((x, y, top / unit, height, rings.index[row, column]))
            if len(suspects) == known:
                break
        self.noise = _final_noise(scene, residual, _BRIGHT_POOLING)
        hits = [Hit(x, y, size, float(self._snr(height, ring)), "bright") for x, y, size, height, ring in suspects]
        return [hit for hit in hits if hit.snr >= threshold]

    def mark(self, snr: Floats, hit: Hit) -> Hit:
        """Raises the map to this search's S/N on the source's core, and returns the hit with the higher of the two."""
        rows, columns = _core(hit, self._scene.fwhm)
        core, own = snr[rows, columns], self._snr(self._image[rows, columns], self._scene.rings.index[rows, columns])
        search: Search = "paco" if np.any(core > hit.snr) else "bright"
        np.maximum(core, np.nan_to_num(np.minimum(own, hit.snr), nan=-np.inf), out=core)
        return Hit(hit.x, hit.y, hit.amplitude, float(np.fmax.reduce(core, axis=None, initial=hit.snr)), search)

    def _snr(self, value: Floats | float, ring: np.ndarray) -> Floats:
        return self.noise.significance(value / (BRIGHT_MARGIN * self.noise.spread[ring]), ring)


class _PacoSearch:
    """Calibrates b/√a on the parts of each ring that no source disturbs."""

    def __init__(self, scene: Scene, image: Floats, sensitivity: Floats, glare: Floats) -> None:
        """`sensitivity` turns an amplitude into the units of `image`."""
        self._scene, self._image, self._sensitivity = scene, image, sensitivity
        self._glare = glare * sensitivity
        self.noise = scene.rings.noise(image, _PACO_POOLING, robust=True)
        self.disturbed = np.zeros(image.shape, bool)

    def run(
        self, threshold: float, bright: list[Hit], known: Sequence[tuple[float, float]] = ()
    ) -> tuple[Floats, list[Hit]]:
        scene, rings, image = self._scene, self._scene.rings, self._image
        for hit in bright:
            self._add_glare(hit.x, hit.y, hit.amplitude, 0)
        spread = rings.paint(self.noise.spread)
        if self._glare.any():
            spread = rings.paint(rings.noise(image, _PACO_POOLING, robust=True, masked=self._glare > spread).spread)
        suspects: list[tuple[float, float, float, float, np.ndarray]] = []
        for row, column in local_maxima(image, image > min(_SUSPECT_PACO, threshold) * spread, rank=image / spread):
            height = float(image[row, column] - _GHOST_PACO * self._glare[row, column])
            x, y, top = summit(image, row, column)
            taken = [*known, *((hit.x, hit.y) for hit in bright), *(suspect[:2] for suspect in suspects)]
            if height < min(_SUSPECT_PACO, threshold) * spread[row, column] or _near(x, y, taken, scene.fwhm):
                continue
            ring = rings.index[row, column]
            amplitude = top / float(self._sensitivity[row, column] * scene.diversity[ring])
            self._add_glare(x, y, amplitude, 0.1 * float(spread[row, column]) / top)
            suspects.append((x, y, amplitude, height, np.array([row, column])))
        self.disturbed = self._glare > _MASK_LEVEL * spread
        usual, self.noise = self.noise, _final_noise(scene, image, _PACO_POOLING, self.disturbed)
        # Where glare leaves nothing to measure the noise on, the S/N counts it as noise. No limit may rest on that.
        self.disturbed |= np.isnan(spread) & (self._glare > _MASK_LEVEL * rings.paint(usual.spread))
        snr = self.noise.significance(image / rings.paint(self.noise.spread), rings.index)
        needed = self.noise.ratio_for(threshold) * self.noise.spread
        return snr, [
            Hit(x, y, amplitude, float(snr[tuple(pixel)]), "paco")
            for x, y, amplitude, height, pixel in suspects
            if height >= needed[rings.index[tuple(pixel)]]
        ]

    def _add_glare(self, x: float, y: float, amplitude: float, faintest: float) -> None:
        scene = self._scene
        there, _, envelope = scene.optics.response.draw(scene.field, self._image.shape, x, y, faintest, (1, 1))
        self._glare[there] += np.float32(amplitude) * envelope * self._sensitivity[there]


def _final_noise(scene: Scene, image: Floats, pooling: Pooling, masked: Mask | None = None) -> Noise:
    noise = scene.rings.noise(image, pooling, robust=False, masked=masked)
    return noise.with_uneven_rings(scene.diversity, scene.statistics.count)


def _core(hit: Hit, fwhm: float) -> tuple[slice, ...]:
    return tuple(slice(max(round(at - fwhm / 2), 0), round(at + fwhm / 2) + 1) for at in (hit.y, hit.x))


def _near(x: float, y: float, others: Sequence[tuple[float, ...]], distance: float) -> bool:
    return any(np.hypot(x - other[0], y - other[1]) < distance for other in others)
