"""A reduction's FITS files."""

import secrets
import shutil
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.time import Time

from paco_stream.records import COMBINED, Curve, Reduction, SequenceInfo
from paco_stream.values import FinalMaps, Floats

FORMAT_VERSION = 1
_MAS_PER_DEG = 3.6e6


def write_products(data_dir: Path, reduction: Reduction, maps: dict[str, FinalMaps], snr: Floats) -> Reduction:
    """Into a new folder, which the returned reduction names. Several channels get a folder each inside it."""
    name = reduction.fingerprint or f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(4)}"
    folder = data_dir / "products" / reduction.sequence.sequence_id / name
    # It gets its name once it is whole. If it has that already, a crash came between writing and storing it.
    if not folder.exists():
        shutil.rmtree(unfinished := folder.with_name(f".{name}"), ignore_errors=True)
        if len(maps) > 1:
            _write(unfinished, _header(reduction, COMBINED), "snr", snr, "calibrated detection S/N")
        for channel, each in maps.items():
            _write_channel(unfinished / channel if len(maps) > 1 else unfinished, reduction, channel, each)
        unfinished.rename(folder)
    return reduction.model_copy(update={"products": str(folder.relative_to(data_dir))})


def read_snr(data_dir: Path, products: str | None, channel: str | None = None) -> Floats | None:
    """By default of all channels together. None if it is not in this `data_dir`, as another instrument's is not."""
    folder = Path(data_dir, products or "")
    # An only channel has no folder of its own.
    path = (folder / (channel if channel and (folder / channel).is_dir() else "") / "snr.fits").resolve()
    return (
        np.asarray(fits.getdata(path), np.float32)
        if path.is_relative_to(data_dir.resolve()) and path.is_file()
        else None
    )


def _write(folder: Path, header: fits.Header, name: str, image: Floats, content: str, *more: Any) -> None:
    primary = fits.PrimaryHDU(image, header)
    primary.header["CONTENT"] = content
    folder.mkdir(parents=True, exist_ok=True)
    fits.HDUList([primary, *more]).writeto(folder / f"{name}.fits")


def _write_channel(folder: Path, reduction: Reduction, channel: str, maps: FinalMaps) -> None:
    """Without a measured PSF, only the S/N has a meaning."""
    header, curve = _header(reduction, channel), reduction.curves[channel]
    write = partial(_write, folder, header)
    write("snr", maps.detection.snr, "calibrated detection S/N")
    if not reduction.model_psf:
        write("a", maps.detection.a, "PACO's a: flux is b / a")
        write("b", maps.detection.b, "PACO's b: flux is b / a")
        write(
            "contrast",
            _achievable_map(reduction.sequence, curve),
            "achievable contrast at each separation",
            _curve_table(curve),
        )
        write("oracle", maps.oracle, "oracle contrast: ignores self-subtraction, not reachable")
        bounds = [fits.ImageHDU(image, header, name=name) for name, image in vars(maps.accuracy).items()]
        write(
            "cramer_rao", maps.accuracy.flux_err, "Cramer-Rao bounds; x_err and y_err are in px times flux", *bounds[1:]
        )


def _achievable_map(info: SequenceInfo, curve: Curve) -> Floats:
    rows, columns = np.ogrid[: info.shape[0], : info.shape[1]]
    radius = np.hypot(columns - info.center[0], rows - info.center[1])
    limits = np.array(curve.achievable, float)
    return np.asarray(np.interp(radius, curve.separation_px, limits, np.nan, np.nan), np.float32)


def _curve_table(curve: Curve) -> fits.BinTableHDU:
    units = {"separation_px": "pixel", "separation_mas": "mas"}
    columns = [
        fits.Column(name, "D", units.get(name), array=np.array(values, float))
        for name, values in curve
        if isinstance(values, list)
    ]
    return fits.BinTableHDU.from_columns(columns, name="CURVE")


def _header(reduction: Reduction, channel: str) -> fits.Header:
    info, curve = reduction.sequence, reduction.curve
    cards: dict[str, object] = {
        "ORIGIN": f"paco-stream {reduction.version}",
        "FORMATV": (FORMAT_VERSION, "version of this file's layout"),
        "OBJECT": info.target.encode("unicode_escape").decode(),
        "SEQUENCE": info.sequence_id,
        "CHANNEL": channel,
        "NFRAMES": (reduction.n_frames, "accepted integrations"),
        "ROTATION": (reduction.rotation_deg, "[deg] field rotation"),
        "THRESH": (curve.threshold, "S/N threshold of the limits"),
        "PDETECT": (curve.probability, "detection probability of the limits"),
        "CORRECTD": (curve.corrected, "coronagraph transmission divided out"),
    }
    if info.pixel_scale_mas:
        located = info.ra_deg is not None and info.dec_deg is not None
        cards |= {
            "CTYPE1": "RA---TAN",
            "CTYPE2": "DEC--TAN",
            "CUNIT1": "deg",
            "CUNIT2": "deg",
            "CRPIX1": info.center[0] + 1,
            "CRPIX2": info.center[1] + 1,
            "CRVAL1": (info.ra_deg, "the star") if located else (0.0, "position unknown: offsets from the star"),
            "CRVAL2": info.dec_deg if located else 0.0,
            "CDELT1": -info.pixel_scale_mas / _MAS_PER_DEG,
            "CDELT2": info.pixel_scale_mas / _MAS_PER_DEG,
            "RADESYS": "ICRS",
        }
    if reduction.mjd is not None:
        middle = Time(reduction.mjd, format="mjd", scale="tai")  # Only reformats: TAI needs no table of leap seconds.
        cards |= {"DATE-OBS": (middle.isot, "middle of the sequence (UTC)"), "MJD-OBS": reduction.mjd}
    return fits.Header([(key, *value) if isinstance(value, tuple) else (key, value) for key, value in cards.items()])
