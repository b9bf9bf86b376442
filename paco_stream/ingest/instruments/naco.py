"""VLT/NaCo in imaging and coronagraphy."""

from dataclasses import replace

import numpy as np

from paco_stream.calibration.starlight import shows_psf
from paco_stream.config import Config, Kind
from paco_stream.errors import ForeignFileError, InputError
from paco_stream.ingest.exposures import Camera, Channel, Details, FileInfo, RawFile, diffraction_px
from paco_stream.ingest.header import Header
from paco_stream.ingest.instruments import eso
from paco_stream.sky import wrapped_deg

NAME = "naco"

_OTHER_MODES = {"spectrum", "polarimetry", "differential", "sam", "interferometry", "fabry-perot", "chopping"}
_EMPTY = ("", "empty", "open", "full")
# An unsaturated star in a file this long is the observation itself, and in a shorter one may be its PSF.
_SCIENCE_INTEGRATION_S, _SCIENCE_FILE_S = 0.1, 20


def recognises(header: Header) -> bool:
    return eso.is_raw(header, "naos+conica")


def describe(file: RawFile, config: Config) -> FileInfo:
    header = file.header
    kind, technique = file.kind or _kind(header), eso.tags(header, "ESO DPR TECH")
    integration, ndit = header.required_positive("ESO DET DIT"), round(header.required_positive("ESO DET NDIT"))
    is_cube = len(file.image.shape) > 2
    scale = round(1000 * (header.positive("ESO INS PIXSCALE") or 0), 6) or config.instrument.pixel_scale_mas
    wavelength_nm = 1000 * (header.number("ESO INS CWLEN") or 0)
    fwhm = 1.1 * diffraction_px(wavelength_nm, eso.APERTURE_M, scale) if scale and wavelength_nm > 0 else None
    mask, stop, *wheels = (header.text(f"ESO INS OPTI{number} NAME") or "" for number in (1, 3, 4, 5, 6))
    masked = mask.lower() not in _EMPTY and not mask.upper().startswith("FLM")
    nd = stop if stop.upper().startswith("ND") else None
    bands = "+".join(wheel for wheel in wheels if wheel.lower() not in _EMPTY) or None
    on_sky = kind not in ("dark", "flat")
    is_open = kind in ("science", "psf") and header.word("ESO AOS RTC DET ADAO ST") == "false"
    bare = kind == "science" and shows_psf(file.preview(), fwhm or config.instrument.fwhm_px)
    brief = integration < _SCIENCE_INTEGRATION_S or integration * ndit < _SCIENCE_FILE_S
    doubtful = bare and not file.kind and (masked or brief or nd is not None)
    first = header.number("ESO DET WIN STARTX"), header.number("ESO DET WIN STARTY")
    window = header.number("ESO DET WIN NY"), header.number("ESO DET WIN NX")
    info = FileInfo(
        **eso.common_fields(file),
        instrument=NAME,
        kind="psf" if doubtful else kind,
        exposure_s=integration if is_cube else integration * ndit,
        count=_integrations(file, ndit),
        filter=None if kind == "dark" else bands,
        pixel_scale_mas=scale,
        camera=Camera(
            raw=True,
            mode=f"{mask} {stop} {header.text('ESO INS OPTI7 NAME')}",
            channels=(Channel(fwhm_px=fwhm),),
            masked=masked,
            needs=("psf", "sky", "flat"),
        ),
        details=Details(
            target=eso.target(header) if on_sky else None,
            integration_s=integration,
            nd=nd,
            origin=(round(first[0]) - 1, round(first[1]) - 1)
            if first[0] and first[1] and window == file.shape
            else None,
            nod_px=(header.number("ESO SEQ CUMOFFSETX") or 0, header.number("ESO SEQ CUMOFFSETY") or 0),
            shows_psf=bare and not masked,
            fault="an open loop, by its header" if is_open else None,
        ),
    )
    if kind != "science" or (doubtful and "pt" not in technique):
        return info
    if "pt" not in technique:
        named = header.text("ESO DPR TECH")
        raise InputError(f"it is field-tracking data (DPR TECH = {named}), and ADI needs pupil tracking (PT)")
    first_deg, last_deg = (header.required_number(key, 720) for key in ("ESO ADA POSANG", "ESO ADA POSANG END"))
    # Lost frames leave no trace of when they were lost, so the others are spread evenly.
    shares = (np.arange(info.count) + 0.5) / info.count
    return replace(
        info,
        angles_deg=first_deg + shares * wrapped_deg(last_deg - first_deg),
        mid_times_s=shares * ndit * eso.seconds_per_integration(header, "ESO DET EXP UTC", integration),
        may_be_science=doubtful,
    )


def _kind(header: Header) -> Kind:
    types, technique = eso.tags(header, "ESO DPR TYPE"), eso.tags(header, "ESO DPR TECH")
    if technique & _OTHER_MODES:
        raise ForeignFileError(f"it is from another observing mode: {header.text('ESO DPR TECH')}")
    if header.word("ESO DPR CATG") != "acquisition" and not header.text("ESO PRO CATG"):
        if types & {"psf-calibrator", "psf", "flux"}:
            return "psf"
        if "flat" in types:
            return "flat"
        if types == {"dark"}:
            return "dark"
        if types in ({"sky"}, {"object"}):
            return "sky" if "sky" in types else "science"
    raise ForeignFileError(f"it is of no use here: {header.text('ESO DPR CATG')}, {header.text('ESO DPR TYPE')}")


def _integrations(file: RawFile, ndit: int) -> int:
    """A whole cube ends with the mean of its planes. If one that lost frames does, that plane is less noisy."""
    if file.count > ndit:
        return file.count - 1
    if file.count < 3:
        return file.count
    one, other, last = file.planes(file.count - 3, file.count)
    return file.count - int(np.median(np.abs(last - other)) < 0.85 * np.median(np.abs(other - one)))
