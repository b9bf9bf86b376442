"""Everything that an analysis reads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paco_stream.paco.field import Field
from paco_stream.paco.kernels.layout import disk
from paco_stream.paco.noise import Rings
from paco_stream.paco.psf import Psf, Stamps
from paco_stream.paco.response import Response
from paco_stream.paco.statistics import RunningStatistics
from paco_stream.paco.sums import Sums, fast_sums, full_sums
from paco_stream.paco.templates import SubpixelBasis, centred_templates, subpixel_basis
from paco_stream.values import Coronagraph, Doubles, Mask

LEAST_FRAMES = 8
LEAST_DIVERSITY = 0.08
"""Below this the source has moved by less than about half its width, and cannot be told from a speckle."""


class Optics:
    """What follows from the PSF and the patch, and holds for the whole sequence."""

    def __init__(self, psf: Psf, radius: int, coronagraph: Coronagraph) -> None:
        self.psf, self.radius, self.coronagraph = psf, radius, coronagraph
        self.offsets = disk(radius)
        self.templates = centred_templates(psf, self.offsets)
        self.response = Response(psf, self.offsets, self.templates.fixed)

    @cached_property
    def basis(self) -> SubpixelBasis:
        return subpixel_basis(self.psf, self.offsets)

    @cached_property
    def narrower_and_wider(self) -> tuple[Psf, Psf]:
        return self.psf.scaled(0.98), self.psf.scaled(1.02)


@dataclass(frozen=True)
class Scene:
    """A sequence so far. A source's *amplitude* is its peak in the statistics' own units."""

    statistics: RunningStatistics
    field: Field
    optics: Optics
    rings: Rings
    brightness: float = 1.0

    @property
    def fwhm(self) -> float:
        return self.optics.psf.fwhm

    @property
    def amplitude_of_star(self) -> float:
        return self.brightness * self.optics.psf.peak * (self.statistics.scale or 1.0)

    def contrast(self, amplitude: Doubles | float, separation: Doubles | float) -> Doubles:
        return np.asarray(amplitude / self.amplitude_of_star / self.optics.coronagraph.throughput(separation))

    @cached_property
    def diversity(self) -> Doubles:
        """For each ring."""
        return self.field.diversity(self.rings.separations, self.fwhm)

    def searchable(self, diversity: Doubles, count: int) -> Mask:
        """The rings where this diversity and this many frames allow an S/N."""
        separations = self.rings.separations
        unmasked = np.isfinite(self.optics.coronagraph.throughput(separations)) & (separations >= self.fwhm)
        return unmasked & (diversity >= LEAST_DIVERSITY) & (count >= LEAST_FRAMES)

    def sums(self, *, full: bool, out_to: float = np.inf) -> Sums:
        """By Algorithm 2, or with a and b by Algorithm 1 if `full`. They hold out to that separation."""
        sums = fast_sums(self.statistics, self.field, self.optics.templates, not full, out_to)
        if not full:
            return sums
        a, b = full_sums(self.statistics, self.field, self.optics.basis, 1, out_to)
        return replace(sums, a=a, b=b)

    def clone(self) -> "Scene":
        """With frames of its own, which sources can be added to or taken out of."""
        return replace(self, statistics=self.statistics.clone())

    def source_stamps(self, x: float, y: float) -> Stamps:
        """A source of unit amplitude at a map position, smeared along its arc, with all of its wings."""
        arcs = self.field.arcs(x, y)
        return self.optics.psf.stamps(arcs, self.optics.psf.reach + int(np.ptp(arcs, axis=1).max() / 2) + 3)
