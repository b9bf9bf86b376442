"""Finds the instrument that wrote a file, and reads the file through it."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.config import Config, Rule
from paco_stream.errors import ForeignFileError, IncompleteFileError, InputError
from paco_stream.ingest.exposures import FileInfo, Instrument, RawFile
from paco_stream.ingest.fits_file import image_of, open_fits
from paco_stream.ingest.header import Header
from paco_stream.ingest.instruments import generic, irdis, naco, nirc2

ENTRY_POINTS = "paco_stream.instruments"


class Reader:
    """Its methods raise InputError with the file's name and the cause, or ForeignFileError."""

    def __init__(self, config: Config, supplied: generic.Supplied | None = None) -> None:
        """With `supplied`, a file that no instrument recognises needs no keywords at all."""
        self._config, self._supplied = config, supplied
        known: list[Instrument] = [*(point.load() for point in entry_points(group=ENTRY_POINTS)), irdis, naco, nirc2]
        name, names = config.instrument.name, [each.NAME for each in known] + [generic.NAME]
        if name not in (None, *names):
            raise InputError(f"instrument.name = {name!r} is none of {', '.join(names)}")
        has_angles = supplied is not None and supplied.angles is not None
        self._instruments = [each for each in known if name in (None, each.NAME) and not has_angles]
        self._tries_generic = name in (None, generic.NAME) or has_angles

    def describe(self, path: Path) -> FileInfo:
        if any("\ud800" <= character <= "\udfff" for character in str(path)):
            raise InputError(f"{path.name}: its name is not UTF-8, and cannot be recorded: rename it")
        with self._open(path) as file:
            rule = next((rule for rule in self._config.instrument.rules if _applies(rule, file)), None)
            if rule and rule.kind == "ignore":
                raise ForeignFileError("a rule says to ignore it")
            info = self._describe(replace(file, kind=rule.kind) if rule and rule.kind != "ignore" else file)
        settings, site = self._config.instrument, self._config.site
        if info.latitude_deg is None or info.longitude_deg is None:
            info = replace(info, latitude_deg=site.latitude_deg, longitude_deg=site.longitude_deg)
        return replace(
            info,
            angles_deg=info.angles_deg + settings.angle_offset_deg,
            pixel_scale_mas=settings.pixel_scale_mas or info.pixel_scale_mas,
        )

    def planes(self, info: FileInfo) -> Iterator[NDArray[Any]]:
        """Each integration, with east counter-clockwise from north, and NaN above `instrument.saturation`."""
        settings = self._config.instrument
        with self._open(info.path) as file:
            if file.count < info.count or file.shape != info.shape:
                raise InputError("it changed while it was read")
            for pixels in file.planes(0, info.count):
                if info.details.summed > 1:
                    pixels /= info.details.summed
                if settings.saturation is not None:
                    pixels[pixels >= settings.saturation] = np.nan
                pixels = pixels.astype(np.float32, copy=False) if info.camera.raw else pixels
                yield pixels[:, ::-1].copy() if settings.mirror else pixels

    @contextlib.contextmanager
    def _open(self, path: Path) -> Iterator[RawFile]:
        with open_fits(path) as hdus:
            try:
                image = image_of(hdus, but=self._config.instrument.keywords.angle)
            except IncompleteFileError:
                # Instruments also write tables, such as the telemetry of their adaptive optics.
                if len(hdus) > 1 and (name := _instrument_named(Header(hdus[0].header, path.name))):
                    raise ForeignFileError(f"it is a table from {name}") from None
                raise
            yield RawFile(path, hdus, image, Header(ChainMap(image.header, hdus[0].header), path.name))

    def _describe(self, file: RawFile) -> FileInfo:
        if instrument := next((each for each in self._instruments if each.recognises(file.header)), None):
            return instrument.describe(file, self._config)
        name = _instrument_named(file.header)
        if not self._tries_generic:
            raise ForeignFileError(f"it is from {name or 'no named instrument'}, not {self._config.instrument.name}")
        try:
            return generic.describe(file, self._config, self._supplied)
        except InputError as error:
            keys = self._config.instrument.keywords
            needed = (keys.target, keys.start, keys.exposure, *[keys.angle] * (keys.angle not in file.hdus))
            lacks = not all(map(file.header.text, needed))
            if name and lacks and self._config.instrument.name is None and self._supplied is None:
                raise ForeignFileError(f"it is from {name}, and cannot be read as generic: {error}") from None
            raise


def _instrument_named(header: Header) -> str | None:
    return header.text("INSTRUME") or header.text("CURRINST")


def _applies(rule: Rule, file: RawFile) -> bool:
    def meets(key: str, wanted: bool | float | str | tuple[float, float]) -> bool:
        if isinstance(wanted, bool | str):
            return fnmatch(file.header.word(key), str(wanted).lower())
        value = file.header.number(key)
        low, high = wanted if isinstance(wanted, tuple) else (wanted, wanted)
        return value is not None and low - 1e-6 * abs(low) <= value <= high + 1e-6 * abs(high)

    named = rule.files is None or fnmatch(file.path.name, rule.files)
    return named and all(meets(*condition) for condition in rule.header.items())
