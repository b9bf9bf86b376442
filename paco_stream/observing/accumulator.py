"""Feeds a sequence's frames to PACO. The live maps and the final pass both go through it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.fits_file import read_image
from paco_stream.ingest.quality import Vetter
from paco_stream.observing.spool import Spool, SpooledFrame
from paco_stream.paco import Paco, Psf, airy_pattern
from paco_stream.records import FrameReport, SequenceInfo
from paco_stream.sky import Pointing
from paco_stream.values import Coronagraph, Doubles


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
    def __init__(self, spool: Spool, settings: Settings) -> None:
        config, info = settings.config, spool.info
        self.spool = spool
        psf = settings.psf or _psf_from_frames(spool, config)
        self.model_psf = psf is None
        self.paco = Paco(
            psf or airy_pattern(config.instrument.fwhm_px),
            info.center,
            config.detection.patch_radius,
            threshold=config.detection.threshold,
            coronagraph=coronagraph_of(config, info.pixel_scale_mas),
        )
        self.reports: list[FrameReport] = []
        self._vetter = Vetter(info.shape, info.center, self.paco.fwhm)
        self._first_seen: dict[str, SpooledFrame] = {}
        self._previous: SpooledFrame | None = None

    def add(self, frame: SpooledFrame, following: SpooledFrame | None) -> FrameReport:
        """`following` is the next frame observed, if it is known."""
        halo = similarity = np.nan
        if (original := self._first_seen.setdefault(frame.array, frame)) is not frame:
            fault: str | None = f"it is a copy of {original.path.name}"
        else:
            pixels = self.spool.load(frame.array)
            quality = self._vetter.judge(pixels)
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
        return report

    def _smear_deg(self, frame: SpooledFrame, following: SpooledFrame | None) -> float:
        """The rotation during the exposure, at the rate measured to the neighbour nearest in time."""
        exposure, rates = self.spool.info.exposure_s, []
        for other in (self._previous, following):
            if exposure and other and other.mid_time and frame.mid_time and other.mid_time != frame.mid_time:
                gap = max(abs((other.mid_time - frame.mid_time).total_seconds()), exposure)
                rates.append((gap, abs((other.angle_deg - frame.angle_deg + 180) % 360 - 180) * exposure / gap))
        return min(rates)[1] if rates else 0.0


def coronagraph_of(config: Config, pixel_scale_mas: float | None) -> Coronagraph:
    mask = config.coronagraph
    if not (mask.transmission or mask.inner_working_angle_mas):
        return Coronagraph()
    if pixel_scale_mas is None:
        raise InputError("[coronagraph] is in mas, so it needs instrument.pixel_scale_mas")
    separations = tuple(separation / pixel_scale_mas for separation in mask.separation_mas)
    return Coronagraph(separations, mask.transmission, mask.inner_working_angle_mas / pixel_scale_mas)


def _psf_from_frames(spool: Spool, config: Config) -> Psf | None:
    planes: dict[str, np.ndarray] = {}
    for file in spool.of_kind("psf"):
        scale = config.instrument.psf_scale
        if "psf_scale" not in config.instrument.model_fields_set and file.exposure_s and spool.info.exposure_s:
            scale = spool.info.exposure_s / file.exposure_s
        planes |= {name: spool.load(name) * scale for name in file.arrays}
    return Psf(list(planes.values())) if planes else None
