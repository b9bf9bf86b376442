"""FITS files as a generic camera writes them, made without the product."""

from datetime import datetime, timedelta

import numpy as np
from astropy.io import fits

START = datetime.fromisoformat("2026-11-20T03:00:00")


def hdu(pixels, index=0, angle=0.0, exposure=10.0, **cards):
    """A card set to None is left out."""
    header = {
        "OBJECT": "HD 1",
        "DATE-OBS": (START + timedelta(seconds=exposure * index)).isoformat(),
        "EXPTIME": exposure,
        "PARANG": float(angle),
        "PIXMAS": 10.0,
    } | {key.replace("_", "-"): value for key, value in cards.items()}
    return fits.PrimaryHDU(pixels, fits.Header({key: value for key, value in header.items() if value is not None}))


def frames(cube, part=slice(None), prefix="frame", **cards):
    return [
        (f"{prefix}_{index:03d}.fits", hdu(np.float32(cube.frames[index]), index, cube.angles[index], **cards))
        for index in range(len(cube.frames))[part]
    ]


def psf(cube, **cards):
    return [("psf.fits", hdu(cube.psf, IMAGETYP="psf", PARANG=None, **cards))]


def cube_file(cube, part=slice(None), **cards):
    first = range(len(cube.frames))[part][0]
    primary = hdu(np.float32(cube.frames[part]), first, PARANG=None, **cards)
    return fits.HDUList([primary, fits.ImageHDU(cube.angles[part], name="PARANG")])
