"""VLT/SPHERE-IRDIS in dual-band and classical imaging. The conventions are those of vlt-sphere (Vigan 2020)."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from paco_stream.config import Config, Kind
from paco_stream.errors import ForeignFileError, InputError
from paco_stream.ingest.exposures import Camera, Channel, Details, FileInfo, RawFile, diffraction_px
from paco_stream.ingest.header import Header
from paco_stream.ingest.instruments import eso
from paco_stream.ingest.instruments.irdis_filters import BANDS, ND_NAMES
from paco_stream.sky import Pointing, parallactic_angle_of_date_deg, parse_degrees
from paco_stream.values import Doubles

NAME = "irdis"

SHAPE, CENTERS = (1024, 2048), ((485.0, 520.0), (486.0, 508.0))
PIXEL_MAS, PIXEL_UM, ANAMORPHISM = 12.25, 18.0, 1.0062
PUPIL_OFFSET_DEG, TRUE_NORTH_DEG = 135.99, -1.75
SPOT_RADIUS = 13.72  # λ/D
_FIELD_RADIUS_PX = 435
_DEROTATOR_FIXED = datetime(2016, 7, 13, tzinfo=UTC)
_KINDS: dict[str, Kind] = {
    "object": "science",
    "object,flux": "psf",
    "object,center": "center",
    "sky": "sky",
    "dark,background": "sky",
    "dark": "dark",
    "flat,lamp": "flat",
}


def recognises(header: Header) -> bool:
    return eso.is_raw(header, "sphere")


def describe(file: RawFile, config: Config) -> FileInfo:
    header = file.header
    kind, band = file.kind or _kind(header), header.text("ESO INS COMB IFLT")
    if kind != "dark" and band not in BANDS:
        raise ForeignFileError(f"its filter, {band}, is not one for dual-band or classical imaging")
    exposure = header.required_positive("ESO DET SEQ1 DIT")
    nd, mask = header.text("ESO INS4 FILT2 NAME"), header.text("ESO INS COMB ICOR") or ""
    on_sky = kind in ("science", "psf", "center") or header.word("ESO DPR TYPE") == "sky"
    is_open = kind in ("science", "psf", "center") and header.word("ESO AOS HOLOOP STATE") == "open_loop"
    spots_deg = 0.0 if header.word("ESO OCS WAFFLE ORIENT") == "+" else 45.0
    x, y = ((header.number(f"ESO INS1 PAC {axis}") or 0) / PIXEL_UM for axis in "XY")
    info = FileInfo(
        **eso.common_fields(file),
        instrument=NAME,
        kind=kind,
        exposure_s=exposure,
        count=file.count,
        filter=None if kind == "dark" else band,
        pixel_scale_mas=PIXEL_MAS,
        camera=_camera(band or "", file.shape, mode=f"{mask} {nd}", masked=not mask.startswith("N_NC")),
        details=Details(
            target=eso.target(header) if on_sky else None,
            nd=None if nd == "OPEN" else nd,
            dither_px=(x, y),
            spots_deg=spots_deg if header.word("ESO DPR TYPE") == "object,center" or kind == "center" else None,
            fault="an open loop, by its header" if is_open else None,
        ),
    )
    if kind not in ("science", "center"):
        return info
    if (mode := header.text("ESO INS4 DROT2 MODE")) != "ELEV":
        raise InputError(f"it is field-tracking data (INS4 DROT2 MODE = {mode}), and ADI needs pupil tracking (ELEV)")
    interval = eso.seconds_per_integration(header, "ESO DET FRAM UTC", exposure)
    middles = np.arange(file.count) * interval + (header.number("ESO DET DITDELAY") or 0) + exposure / 2
    return replace(info, mid_times_s=middles, angles_deg=_angles(header, info, middles), may_be_science=not file.kind)


def _kind(header: Header) -> Kind:
    if (arm := header.text("ESO SEQ ARM") or header.text("ESO DET NAME")) != "IRDIS":
        raise ForeignFileError(f"it is from SPHERE's {arm or 'other parts'}, not from IRDIS")
    kind, technique = _KINDS.get(header.word("ESO DPR TYPE")), eso.tags(header, "ESO DPR TECH")
    if header.word("ESO DPR CATG") == "acquisition" or header.text("ESO PRO CATG") or kind is None:
        raise ForeignFileError(f"it is of no use here: {header.text('ESO DPR CATG')}, {header.text('ESO DPR TYPE')}")
    if technique & {"spectrum", "polarimetry", "sam"}:
        raise ForeignFileError(f"it is from another observing mode: {header.text('ESO DPR TECH')}")
    return kind


def _camera(band: str, shape: tuple[int, int], mode: str, masked: bool) -> Camera:
    def channel(side: int) -> Channel:
        name, wavelength_nm, *transmissions = BANDS.get(band, BANDS["BB_H"])[side]
        resolution = diffraction_px(wavelength_nm, eso.APERTURE_M, PIXEL_MAS)
        return Channel(
            name=name,
            fwhm_px=1.1 * resolution,
            center=CENTERS[side] if shape == SHAPE else None,
            spot_radius_px=SPOT_RADIUS * resolution,
            nd_transmission=dict(zip(ND_NAMES, transmissions, strict=True)),
        )

    return Camera(
        raw=True,
        mode=mode,
        channels=(channel(0), channel(1)),
        masked=masked,
        anamorphism=ANAMORPHISM,
        field_radius_px=_FIELD_RADIUS_PX if shape == SHAPE else None,
        needs=("psf", "center", "sky", "flat") if masked else ("psf", "sky", "flat"),
        true_north_error_deg=float(np.hypot(0.08, 0.11)),
    )


def _angles(header: Header, info: FileInfo, middles: Doubles) -> Doubles:
    start = header.required_time("DATE-OBS")
    ra, dec = (_unpacked(header, f"ESO INS4 DROT2 {axis}") for axis in ("RA", "DEC"))
    apparent = Pointing(15 * ra, dec, info.latitude_deg or 0, info.longitude_deg or 0)
    angles = parallactic_angle_of_date_deg(start.timestamp() + middles, apparent) + PUPIL_OFFSET_DEG + TRUE_NORTH_DEG
    if start < _DEROTATOR_FIXED:
        lag = header.required_number("ESO TEL ALT", 90) - 2 * header.required_number("ESO INS4 DROT2 BEGIN", 720)
        angles += (lag + 90) % 180 - 90
    return angles


def _unpacked(header: Header, key: str) -> float:
    """From a number such as −352426.76, which stands for −35:24:26.76."""
    if ":" in (text := header.text(key) or ""):
        return parse_degrees(text, key)
    packed = header.required_number(key, 900000)
    whole, rest = divmod(abs(packed), 1e4)
    return float(np.copysign(whole + rest // 100 / 60 + rest % 100 / 3600, packed))
