"""The star's image and brightness in one channel, from its PSF frames."""

from dataclasses import dataclass

import numpy as np

from paco_stream.paco import Psf
from paco_stream.values import Doubles

_AGREEMENT = 1.5


@dataclass(frozen=True)
class PsfSample:
    """The planes of one file, scaled to the star's flux in one science frame."""

    name: str
    time: float | None
    planes: list[Doubles]


class Star:
    def __init__(self, samples: list[PsfSample]) -> None:
        """Keeps the largest group that agrees in flux. Raises InputError if a sample shows no star."""
        peaks = np.log([Psf(sample.planes).peak for sample in samples])
        # Of equal groups the brighter wins, since clouds and a poor correction only ever dim a PSF.
        groups = (np.abs(peaks - peak) < np.log(_AGREEMENT) for peak in np.sort(peaks)[::-1])
        agreeing = max(groups, key=np.count_nonzero)
        kept = [sample for sample, agrees in zip(samples, agreeing, strict=True) if agrees]
        self.left_out = [sample.name for sample, agrees in zip(samples, agreeing, strict=True) if not agrees]
        self.planes = [plane for sample in kept for plane in sample.planes]
        self.psf = Psf(self.planes)
        self._fluxes = np.exp(peaks[agreeing]) / self.psf.peak if len(kept) > 1 else np.ones(1)
        self._times = np.array([np.nan if sample.time is None else sample.time for sample in kept])

    @property
    def clearest_time(self) -> float:
        """When the brightest PSF was taken. NaN if that is not known."""
        return float(self._times[np.argmax(self._fluxes)])

    def under_a_clear_sky(self, times: Doubles, throughputs: Doubles) -> tuple[Doubles, float]:
        """The star at the frames' times, as a multiple of `psf`, and the relative scatter of the PSFs.

        The brightest PSF is taken to be clear. What a fainter one lacks is put down to cloud as far as the frames next
        to it show cloud, so that no cloud counts twice.
        """
        fluxes = self._fluxes
        if len(fluxes) == 1:
            return np.ones(len(times)), 0.0
        if np.isnan(self._times).any():
            return np.full(len(times), fluxes.mean()), float(fluxes.std(ddof=1) / fluxes.mean())
        beside = [np.median(throughputs[np.argsort(np.abs(times - time))[:3]]) for time in self._times]
        fluxes = fluxes / np.clip(fluxes / fluxes.max(), np.minimum(beside, 1), 1)
        # PSFs with no science between them count as one.
        _, block = np.unique(np.searchsorted(np.sort(times), self._times), return_inverse=True)
        at, level = (np.bincount(block, values) / np.bincount(block) for values in (self._times, fluxes))
        return np.interp(times, at, level), float(fluxes.std(ddof=1) / fluxes.mean())
