"""The files of IRDIS, NIRC2 and NaCo, with the keywords that paco-stream reads."""

from dataclasses import replace

import erfa
import numpy as np
from astropy.io import fits

from paco_stream.ingest.exposures import diffraction_px
from paco_stream.ingest.instruments import eso, irdis
from paco_stream.ingest.instruments.irdis_filters import BANDS
from paco_stream.simulate.observation import Companion, Observation, iso_time
from paco_stream.simulate.optics import Conditions
from paco_stream.simulate.raw_night import Format, Take
from paco_stream.sky import OBSERVATORIES, Pointing
from paco_stream.values import Floats

_NACO_OFFSET_DEG, _NIRC2_ROTATOR_DEG = -91.02, 4.43
_NIRC2_COADDS, _NIRC2_SKY_OFFSET_DEG = 10, 10 / 3600
_H23 = BANDS["DB_H23"]


def _hdu(data: np.ndarray, cards: dict[str, object]) -> fits.PrimaryHDU:
    hdu = fits.PrimaryHDU(data)
    for key, value in cards.items():
        text = value.encode("unicode_escape").decode() if isinstance(value, str) else value
        hdu.header[f"HIERARCH {key}" if " " in key else key] = round(text, 9) if isinstance(text, float) else text
    return hdu


def _eso_cards(observation: Observation, take: Take, kind: str) -> dict[str, object]:
    pointing = observation.pointing
    return {
        "DATE-OBS": iso_time(take.start),
        "RA": pointing.ra_deg,
        "DEC": pointing.dec_deg,
        "ESO DPR CATG": "CALIB" if take.kind == "flat" else "SCIENCE",
        "ESO DPR TYPE": kind,
        "ESO DET NDIT": take.count,
        "ESO OBS TARG NAME": observation.target[:40],
        "ESO TEL GEOLAT": pointing.latitude_deg,
        "ESO TEL GEOLON": pointing.longitude_deg,
    }


def _packed(value: float) -> float:
    minutes, seconds = divmod(round(abs(value) * 3600, 4), 60)
    return float(np.copysign(minutes // 60 * 1e4 + minutes % 60 * 100 + seconds, value))


def _irdis(observation: Observation, take: Take, planes: list[Floats], number: int) -> tuple[str, fits.PrimaryHDU]:
    kinds = {"science": "OBJECT", "psf": "OBJECT,FLUX", "center": "OBJECT,CENTER", "sky": "SKY", "flat": "FLAT,LAMP"}
    direction = erfa.s2c(*np.radians([observation.pointing.ra_deg, observation.pointing.dec_deg]))
    ra, dec = np.degrees(erfa.c2s(erfa.pnm00b(2440587.5, take.start / 86400) @ direction))
    # The PSF is moved off the coronagraph by the adaptive optics, not by the dithering stage.
    x, y = take.dither_px if take.kind == "science" else (0, 0)
    cards = _eso_cards(observation, take, kinds[take.kind]) | {
        "INSTRUME": "SPHERE",
        "ESO SEQ ARM": "IRDIS",
        "ESO DPR TECH": "IMAGE,DUAL,CORONOGRAPHY",
        "ESO DET SEQ1 DIT": take.exposure_s,
        "ESO DET FRAM UTC": iso_time(take.end),
        "ESO INS COMB IFLT": "DB_H23",
        "ESO INS COMB ICOR": "N_ALC_YJH_S",
        "ESO INS1 PAC X": x * irdis.PIXEL_UM,
        "ESO INS1 PAC Y": y * irdis.PIXEL_UM,
        "ESO INS4 FILT2 NAME": "ND_1.0" if take.nd else "OPEN",
        "ESO INS4 DROT2 MODE": "ELEV",
        "ESO INS4 DROT2 RA": _packed(ra % 360 / 15),
        "ESO INS4 DROT2 DEC": _packed(dec),
        # These two matter only until July 2016, and then cancel.
        "ESO INS4 DROT2 BEGIN": 30.0,
        "ESO TEL ALT": 60.0,
        "ESO OCS WAFFLE ORIENT": "x",
        "ESO AOS HOLOOP STATE": "CLOSED_LOOP",
    }
    return f"SPHER.{iso_time(take.start)}.fits", _hdu(np.array(planes), cards)


def _naco(observation: Observation, take: Take, planes: list[Floats], number: int) -> tuple[str, fits.PrimaryHDU]:
    first, last = (
        observation.pointing.parallactic_angle_deg([take.start, take.end]) + _NACO_OFFSET_DEG + 180
    ) % 360 - 180
    cards = _eso_cards(observation, take, {"sky": "SKY", "flat": "FLAT,SKY"}.get(take.kind, "OBJECT")) | {
        "INSTRUME": "NAOS+CONICA",
        "ESO DPR TECH": "CORONOGRAPHY,CUBE,PT",
        "ESO DET DIT": take.exposure_s,
        "ESO DET EXP UTC": iso_time(take.end),
        "ESO ADA POSANG": first,
        "ESO ADA POSANG END": last,
        "ESO INS PIXSCALE": observation.pixel_scale_mas / 1000,
        "ESO INS CWLEN": 3.8,
        "ESO INS OPTI1 NAME": "AGPM",
        "ESO INS OPTI3 NAME": "Full",
        "ESO INS OPTI6 NAME": "L_prime",
        "ESO INS OPTI7 NAME": "L27",
    }
    return f"NACO.{iso_time(take.start)}.fits", _hdu(np.array([*planes, np.mean(planes, axis=0)]), cards)


def _nirc2(observation: Observation, take: Take, planes: list[Floats], number: int) -> tuple[str, fits.PrimaryHDU]:
    day, start = iso_time(take.start).split("T")
    offset = take.dither_px[0] * observation.pixel_scale_mas / 3.6e6
    cards: dict[str, object] = {
        "CURRINST": "NIRC2",
        "TARGNAME": observation.target,
        "DATE-OBS": day,
        "EXPSTART": start,
        "EXPSTOP": iso_time(take.start + take.exposure_s).split("T")[1],
        "ITIME": take.exposure_s / _NIRC2_COADDS,
        "COADDS": _NIRC2_COADDS,
        "RA": observation.pointing.ra_deg,
        "DEC": observation.pointing.dec_deg,
        "RAOFF": _NIRC2_SKY_OFFSET_DEG if take.kind == "sky" else offset,
        "DECOFF": 0.0,
        "PARANG": float(observation.pointing.parallactic_angle_deg(take.start)),
        "ROTMODE": "vertical angle",
        "ROTPOSN": _NIRC2_ROTATOR_DEG,
        "INSTANGL": 0.7,
        "CAMNAME": "narrow",
        "FILTER": "Kp + clear",
        "CENWAVE": 2.124,
        "SLITNAME": "corona200",
        "SHRNAME": "open",
        "FLIMAGIN": "on" if take.kind == "flat" else "off",
        "AODMSTAT": "open" if take.kind in ("sky", "flat") else "closed",
    }
    return f"n{number:04d}.fits", _hdu(np.rint(planes[0]).astype(np.int32), cards)


_USUAL = Observation(conditions=Conditions(star_photons=3e7), companions=(Companion(400, 60, 2e-4),))

FORMATS = {
    "irdis": Format(
        replace(_USUAL, n_frames=48, size=irdis.SHAPE[0], conditions=replace(_USUAL.conditions, fwhm_px=3.6)),
        site="paranal",
        write=_irdis,
        angle_offset_deg=irdis.PUPIL_OFFSET_DEG + irdis.TRUE_NORTH_DEG,
        planes_per_file=4,
        channels=2,
        stars=((484.3, 521.6), (485.4, 509.3)),
        spot_radii_px=tuple(
            irdis.SPOT_RADIUS * diffraction_px(band[1], eso.APERTURE_M, irdis.PIXEL_MAS) for band in _H23
        ),
        psf_nd=(_H23[0][2], _H23[1][2]),
        dithers=4,
        anamorphism=irdis.ANAMORPHISM,
    ),
    "nirc2": Format(
        replace(_USUAL, pointing=Pointing(86.8212, 5, *OBSERVATORIES["maunakea"]), size=512, pixel_scale_mas=9.971),
        site="maunakea",
        write=_nirc2,
        angle_offset_deg=_NIRC2_ROTATOR_DEG - 0.7 - 0.262,
        planes_per_file=1,
        sky_every=10,
    ),
    "naco": Format(
        Observation(
            n_frames=6000,
            exposure_s=0.3,
            pixel_scale_mas=27.19,
            companions=(Companion(600, 60, 5e-4),),
            conditions=Conditions(fwhm_px=3.8, star_photons=3e6, sky_photons=5000),
        ),
        site="paranal",
        write=_naco,
        angle_offset_deg=_NACO_OFFSET_DEG,
        planes_per_file=200,
        sky_every=8,
    ),
}
