"""Keck/NIRC2 in imaging. Angles follow pyKLIP, and the kinds of calibration the Keck Observatory Archive."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from paco_stream.calibration.starlight import shows_psf, shows_star
from paco_stream.config import Config, Kind
from paco_stream.errors import ForeignFileError, InputError
from paco_stream.ingest.exposures import Camera, Channel, Details, FileInfo, RawFile, diffraction_px
from paco_stream.ingest.header import Header
from paco_stream.sky import OBSERVATORIES, Pointing, wrapped_deg

NAME = "nirc2"

_APERTURE_M = 10.0
_SERVICED = datetime(2015, 4, 13, tzinfo=UTC)
# Pixel scale in mas and true north in degrees, by Yelda et al. (2010) and, after the servicing, Service et al. (2016).
_NARROW_BEFORE, _NARROW_AFTER = (9.952, -0.252), (9.971, -0.262)
_WIDER = {"medium": (19.829, 0.0), "wide": (39.686, 0.0)}
_LEAST_SKY_OFFSET_MAS = 1000
_NO_MASK = ("", "none", "clear")


def recognises(header: Header) -> bool:
    return "nirc2" in (header.word("CURRINST"), header.word("INSTRUME")) and header.text("ITIME") is not None


def describe(file: RawFile, config: Config) -> FileInfo:
    header = file.header
    start, camera = (
        header.required_time("DATE-OBS", "EXPSTART" if header.text("EXPSTART") else None),
        header.word("CAMNAME"),
    )
    if (camera != "narrow" and camera not in _WIDER) or header.word("GRSNAME") in ("lowres", "medres", "gr1", "gr2"):
        raise ForeignFileError(f"it is from another observing mode: {camera} camera, grism {header.text('GRSNAME')}")
    scale, north_deg = _WIDER.get(camera) or (_NARROW_BEFORE if start < _SERVICED else _NARROW_AFTER)
    integration, coadds = header.required_positive("ITIME"), round(header.required_positive("COADDS"))
    fwhm = 1.05 * diffraction_px(1000 * (header.number("CENWAVE") or 0), _APERTURE_M, scale) or None
    nod_x, nod_y = (3.6e6 * (header.degrees(key) or 0) / scale for key in ("RAOFF", "DECOFF"))
    is_open, masked = header.word("AODMSTAT") == "open", header.word("SLITNAME") not in _NO_MASK
    kind, bare = file.kind or _calibration(header), False
    if kind in (None, "science"):
        image, width = file.preview(), fwhm or config.instrument.fwhm_px
        offset, least = float(np.hypot(nod_x, nod_y)), _LEAST_SKY_OFFSET_MAS / scale if is_open else min(file.shape) / 2
        if kind is None and offset > least and not shows_star(image, width):
            kind = "sky"
        else:
            bare = not is_open and shows_psf(image, width)
    latitude, longitude = OBSERVATORIES["maunakea"]
    on_sky = kind not in ("dark", "flat")
    info = FileInfo(
        path=file.path,
        instrument=NAME,
        kind=kind or ("psf" if bare else "science"),
        start=start,
        exposure_s=integration * coadds,
        shape=file.shape,
        count=1,
        filter=None if kind == "dark" else header.text("FILTER"),
        pixel_scale_mas=scale,
        ra_deg=header.degrees("RA", hours=True),
        dec_deg=header.degrees("DEC", limit=90),
        latitude_deg=latitude,
        longitude_deg=longitude,
        camera=Camera(
            raw=True,
            mode=f"{camera} {header.word('SLITNAME')} {integration:.3g}",
            channels=(Channel(fwhm_px=fwhm),),
            masked=masked,
            needs=("psf", "sky", "flat"),
        ),
        details=Details(
            target=(header.text("TARGNAME") or header.text("OBJECT")) if on_sky else None,
            integration_s=integration,
            summed=coadds,
            nod_px=(nod_x, nod_y),
            shows_psf=bare and not masked,
            fault="an open loop, by its header" if is_open and kind in (None, "science", "psf") else None,
        ),
    )
    if kind not in (None, "science"):
        return info
    if header.word("ROTMODE") != "vertical angle":
        mode = header.text("ROTMODE")
        raise InputError(f"it is not ADI data: ROTMODE = {mode!r} does not track the pupil, as 'vertical angle' does")
    duration = _duration_s(header, start, integration * coadds)
    at_start = sum(
        sign * header.required_number(key, 720) for sign, key in ((1, "PARANG"), (1, "ROTPOSN"), (-1, "INSTANGL"))
    )
    return replace(
        info,
        angles_deg=np.array([at_start + north_deg + _turn_deg(info, start, duration / 2)]),
        mid_times_s=np.array([duration / 2]),
        may_be_science=kind is None,
    )


def _calibration(header: Header) -> Kind | None:
    if header.word("SHRNAME") == "closed":
        return "dark"
    if header.word("OBSFNAME") not in ("", "telescope"):
        raise ForeignFileError(f"its light is from an internal source: OBSFNAME = {header.text('OBSFNAME')}")
    lit = "on" in (header.word("FLIMAGIN"), header.word("FLSPECTR"))
    # With the lamps off, a dome flat shows only by where the telescope is parked.
    parked = header.word("AXESTAT") not in ("", "tracking", "slewing") and abs((header.number("EL") or 0) - 45) < 0.02
    return "flat" if lit or parked else None


def _duration_s(header: Header, start: datetime, exposure_s: float) -> float:
    """Read-outs included."""
    if header.text("EXPSTOP") is None:
        return exposure_s
    seconds = (header.required_time("DATE-OBS", "EXPSTOP") - start).total_seconds() % 86400
    return seconds if seconds < exposure_s + 3600 else exposure_s


def _turn_deg(info: FileInfo, start: datetime, seconds: float) -> float:
    if info.ra_deg is None or info.dec_deg is None:
        raise InputError("RA and DEC are needed to move PARANG to the middle of the exposure")
    pointing = Pointing(info.ra_deg, info.dec_deg, *OBSERVATORIES["maunakea"])
    before, after = pointing.parallactic_angle_deg(start.timestamp() + np.array([0, seconds]))
    return wrapped_deg(after - before)
