"""Feeds a sequence's frames to PACO. The live maps and the final pass both go through it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.fits_file import read_image
from paco_stream.ingest.quality import Light, Vetter
from paco_stream.observing.spool import Spool, SpooledFrame
from paco_stream.paco import Paco, Psf, airy_pattern
from paco_stream.records import FrameReport, SequenceInfo
from paco_stream.sky import Pointing
from paco_stream.values import Coronagraph, Doubles

_PSF_AGREEMENT = 1.5


@dataclass(frozen=True)
class Settings:
    """The configuration, with the PSF that it names already read and scaled."""

    config: Config
    psf: Psf | None

    @classmethod
    def load(cls, config: Config) -> "Settings":
        """Raises InputError if the PSF cannot be used."""
        if (path := config.instrument.psf) is None:
            return cls(config, None)
        image = read_image(path) * config.instrument.psf_scale
        return cls(config, measured_psf(image[..., ::-1] if config.instrument.mirror else image, path))


def measured_psf(image: Doubles, path: Path) -> Psf:
    try:
        return Psf(image)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def pointing_of(info: SequenceInfo) -> Pointing | None:
    if info.ra_deg is None or info.dec_deg is None or info.latitude_deg is None or info.longitude_deg is None:
        return None
    return Pointing(info.ra_deg, info.dec_deg, info.latitude_deg, info.longitude_deg)


class Accumulator:
    def __init__(self, spool: Spool, settings: Settings, standard: Light | None = None) -> None:
        config, info = settings.config, spool.info
        self.spool = spool
        psf, self.psf_doubt = (settings.psf, None) if settings.psf else _psf_from_frames(spool, config)
        self.model_psf = psf is None
        self.paco = Paco(
            psf or airy_pattern(config.instrument.fwhm_px),
            info.center,
            config.detection.patch_radius,
            threshold=config.detection.threshold,
            coronagraph=coronagraph_of(config, info.pixel_scale_mas),
        )
        self.reports: list[FrameReport] = []
        self.exposures: list[FrameReport] = []
        """The reports less those of copies, which say nothing about the telescope."""
        self.vetter = Vetter(info.shape, info.center, self.paco.fwhm, standard)
        self._first_seen: dict[str, SpooledFrame] = {}
        self._previous: SpooledFrame | None = None

    def add(self, frame: SpooledFrame, following: SpooledFrame | None) -> FrameReport:
        """`following` is the next frame observed, if it is known."""
        halo = similarity = np.nan
        if (original := self._first_seen.setdefault(frame.array, frame)) is not frame:
            fault: str | None = f"it is a copy of {original.path.name}"
        else:
            pixels = self.spool.load(frame.array)
            quality = self.vetter.judge(pixels)
            halo, similarity, fault = quality.halo, quality.similarity, quality.fault
            if fault is None:
                self.paco.add(pixels, frame.angle_deg, self._smear_deg(frame, following))
            self._previous = frame
        report = FrameReport(
            sequence_id=self.spool.info.sequence_id,
            file=str(frame.path),
            plane=frame.plane,
            mid_time=frame.mid_time,
            angle_deg=frame.angle_deg,
            halo=halo,
            similarity=similarity,
            accepted=fault is None,
            reason=fault and f"{frame.path.name}: {fault}",
        )
        self.reports.append(report)
        if original is frame:
            self.exposures.append(report)
        return report

    def _smear_deg(self, frame: SpooledFrame, following: SpooledFrame | None) -> float:
        """The rotation during the exposure, at the rate measured to the neighbour nearest in time."""
        exposure, rates = self.spool.info.exposure_s, []
        for other in (self._previous, following):
            if exposure and other and other.mid_time and frame.mid_time and other.mid_time != frame.mid_time:
                gap = max(abs((other.mid_time - frame.mid_time).total_seconds()), exposure)
                rates.append((gap, abs((other.angle_deg - frame.angle_deg + 180) % 360 - 180) * exposure / gap))
        return min(rates)[1] if rates else 0.0


def accumulate(
    spool: Spool, settings: Settings, on_frame: Callable[[], None] = lambda: None, standard: Light | None = None
) -> Accumulator:
    """All of a sequence's frames, in order of observation."""
    accumulator, frames = Accumulator(spool, settings, standard), spool.frames()
    for frame, following in zip_longest(frames, frames[1:]):
        accumulator.add(frame, following)
        on_frame()
        if standard := accumulator.vetter.better_standard:
            del accumulator
            return accumulate(spool, settings, on_frame, standard)
    return accumulator


def coronagraph_of(config: Config, pixel_scale_mas: float | None) -> Coronagraph:
    mask = config.coronagraph
    if not (mask.transmission or mask.inner_working_angle_mas):
        return Coronagraph()
    if pixel_scale_mas is None:
        raise InputError("[coronagraph] is in mas, so it needs instrument.pixel_scale_mas")
    separations = tuple(separation / pixel_scale_mas for separation in mask.separation_mas)
    return Coronagraph(separations, mask.transmission, mask.inner_working_angle_mas / pixel_scale_mas)


def _psf_from_frames(spool: Spool, config: Config) -> tuple[Psf | None, str | None]:
    """The mean of the largest group of PSF files that agree in flux, and a note if others do not."""
    stacks: dict[tuple[str, ...], tuple[str, list[np.ndarray]]] = {}
    for file in spool.of_kind("psf"):
        scale = config.instrument.psf_scale
        if "psf_scale" not in config.instrument.model_fields_set and file.exposure_s and spool.info.exposure_s:
            scale = spool.info.exposure_s / file.exposure_s
        if file.arrays:
            stacks[file.arrays] = file.path.name, [spool.load(name) * scale for name in file.arrays]
    if not stacks:
        return None, None
    names, planes = zip(*stacks.values(), strict=True)
    peaks = np.log([Psf(stack).peak for stack in planes])
    # Of equal groups the brighter wins, since clouds and a poor correction only ever dim a PSF.
    agreeing = max(
        (np.abs(peaks - peak) < np.log(_PSF_AGREEMENT) for peak in np.sort(peaks)[::-1]), key=np.count_nonzero
    )
    others = ", ".join(name for name, agrees in zip(names, agreeing, strict=True) if not agrees)
    doubt = f"the PSF files disagree in flux, so contrasts may be wrong: {others} not used" if others else None
    return Psf([plane for stack, agrees in zip(planes, agreeing, strict=True) if agrees for plane in stack]), doubt
