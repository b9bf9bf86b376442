"""Puts files into a folder one at a time, as a camera would."""

import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from astropy.io import fits

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.fits_file import image_of, open_fits, read_image
from paco_stream.ingest.folder import fits_files
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.ingest.reader import Reader
from paco_stream.simulate.observation import generic_hdu

File = tuple[str, fits.PrimaryHDU | Path]

_DEFAULT_EXPOSURE_S = 10.0


def deliver(files: Iterable[File], folder: Path, interval_s: float = 0) -> Iterator[Path]:
    """Writes each file whole, and yields its path. Raises InputError instead of replacing a file."""
    due = time.monotonic()
    for name, content in files:
        path = folder / name
        if path.exists():
            raise InputError(f"{path} exists already: choose an empty folder")
        partial = path.with_name(f".{path.name}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, partial)
        else:
            content.writeto(partial, overwrite=True, output_verify="silentfix")
        time.sleep(max(due - time.monotonic(), 0))
        due = max(due, time.monotonic() - interval_s) + interval_s
        yield partial.rename(path)


def files_of_night(source: Path, config: Config) -> list[File]:
    """In order of observation. Unreadable files come first, for the daemon to reject as it would have."""
    reader = Reader(config)

    def order(path: Path) -> tuple[float, Path]:
        try:
            return reader.describe(path).order
        except InputError:
            return 0, path

    paths = sorted(map(Path, fits_files(source, config.data_dir)), key=order)
    if not paths:
        raise InputError(f"{source} holds no FITS files")
    return [(str(path.relative_to(source)), path) for path in paths]


def files_of_cube(
    cube: Path, config: Config, supplied: Supplied, psf: Path | None, exposure_s: float | None
) -> list[File]:
    """One file for each frame. Pixels and angles stay as they are: the daemon's configuration corrects them."""
    uncorrected = config.instrument.model_copy(update={"angle_offset_deg": 0, "angle_sign": 1, "name": "generic"})
    info = Reader(config.model_copy(update={"instrument": uncorrected}), supplied).describe(cube)
    with open_fits(cube) as hdus:
        data = image_of(hdus, but=uncorrected.keywords.angle).data
    exposure_s = exposure_s or info.exposure_s or _DEFAULT_EXPOSURE_S
    start = info.start.timestamp() if info.start else time.time()
    optional = {
        "RA": info.ra_deg,
        "DEC": info.dec_deg,
        "OBSGEO-B": info.latitude_deg,
        "OBSGEO-L": info.longitude_deg,
        "FILTER": info.filter,
        "PIXMAS": info.pixel_scale_mas,
    }
    cards: dict[str, object] = {key: value for key, value in optional.items() if value is not None}
    files: list[File] = []
    if psf:
        files.append(
            (
                "psf.fits",
                generic_hdu(read_image(psf), info.target or "", start, exposure_s, cards | {"IMAGETYP": "psf"}),
            )
        )
    for index, (plane, angle) in enumerate(zip(np.reshape(data, (-1, *info.shape)), info.angles_deg, strict=True)):
        hdu = generic_hdu(plane, info.target or "", start + index * exposure_s, exposure_s, cards | {"PARANG": angle})
        files.append((f"{cube.name.partition('.')[0]}_{index:05d}.fits", hdu))
    return files
