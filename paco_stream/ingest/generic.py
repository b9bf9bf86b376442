"""Any camera that writes reduced, centred frames with an angle in the header."""

import logging
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from numpy.typing import NDArray

from paco_stream import config
from paco_stream.errors import IncompleteFileError, InputError
from paco_stream.ingest.exposures import FileInfo
from paco_stream.ingest.fits_file import image_of, numbers_in, open_fits
from paco_stream.records import Kind
from paco_stream.sky import parse_degrees
from paco_stream.values import Doubles

_log = logging.getLogger(__name__)

_KIND_SYNONYMS = {"": "science", "object": "science", "light": "science", "bias": "dark", "centre": "center"}
_LARGEST_SIDE = 4096
_LARGEST_ANGLE_DEG = 720


@dataclass(frozen=True)
class Supplied:
    """What the user says of a finished cube. Such a cube needs no keywords at all."""

    angles: Doubles | None = None
    target: str | None = None
    start: datetime | None = None


class Generic:
    name = "generic"

    def __init__(self, settings: config.Instrument, site: config.Site, supplied: Supplied | None = None) -> None:
        self._settings, self._keys, self._site, self._supplied = settings, settings.keywords, site, supplied

    def describe(self, path: Path) -> FileInfo:
        keys, supplied = self._keys, self._supplied or Supplied()
        with open_fits(path) as hdus:
            image = image_of(hdus, but=keys.angle)
            header = _Header(ChainMap(image.header, hdus[0].header), path)
            count, is_given = _count_planes(image.shape), self._supplied is not None
            kind = "science" if is_given else _kind(header.text(keys.kind), keys.kind)
            if kind == "science" and not is_given:
                header.require(keys.target, keys.start, keys.exposure)
            latitude, longitude = header.degrees(keys.latitude, limit=90), header.degrees(keys.longitude)
            if latitude is None or longitude is None:
                latitude, longitude = self._site.latitude_deg, self._site.longitude_deg
            return FileInfo(
                path=path,
                kind=kind,
                target=supplied.target or header.text(keys.target) or (path.stem if is_given else None),
                start=supplied.start or header.time(keys.start, optional=is_given),
                exposure_s=header.positive(keys.exposure) if kind in ("science", "psf") else None,
                shape=image.shape[-2:],
                angles_deg=self._angles(hdus, header, count) if kind == "science" else np.empty(0),
                filter=header.text(keys.filter),
                pixel_scale_mas=self._settings.pixel_scale_mas or header.positive(keys.pixel_scale_mas),
                ra_deg=header.degrees(keys.ra, hours=True),
                dec_deg=header.degrees(keys.dec, limit=90),
                latitude_deg=latitude,
                longitude_deg=longitude,
                planned_end=header.time(keys.planned_end, optional=True),
            )

    def planes(self, path: Path) -> Iterator[NDArray[Any]]:
        with open_fits(path) as hdus:
            data = image_of(hdus, but=self._keys.angle).data
        for plane in data.reshape(-1, *data.shape[-2:]):
            # float32 wherever that loses nothing.
            pixels = plane.astype(np.result_type(plane.dtype, np.float32))
            if self._settings.saturation is not None:
                pixels[pixels >= self._settings.saturation] = np.nan
            yield pixels[:, ::-1].copy() if self._settings.mirror else pixels

    def center(self, shape: tuple[int, int]) -> tuple[float, float]:
        x, y = self._settings.center or ((shape[1] - 1) / 2, (shape[0] - 1) / 2)
        return shape[1] - 1 - x if self._settings.mirror else x, y

    def _angles(self, hdus: Any, header: "_Header", count: int) -> Doubles:
        key = self._keys.angle
        if self._supplied and self._supplied.angles is not None:
            angles, origin = self._supplied.angles, "the angle file"
        elif key in hdus:
            angles, origin = numbers_in(hdus[key]), f"the {key} extension"
        elif count > 1:
            hint = ": give them with --angles" if self._supplied else ""
            raise IncompleteFileError(f"the cube has no {key} extension with its angles{hint}")
        else:
            header.require(key)
            angles, origin = np.array([header.number(key)]), key
        if len(angles) != count:
            raise InputError(f"it has {count} frames, but {origin} has {len(angles)} angles")
        # Control systems write values such as −999 for an angle that they do not know.
        if (wild := angles[~(np.abs(angles) <= _LARGEST_ANGLE_DEG)]).size:
            raise InputError(f"{origin} has an angle of {wild[0]:g}, which is not within ±{_LARGEST_ANGLE_DEG}°")
        return np.asarray(self._settings.angle_sign * angles + self._settings.angle_offset_deg)


class _Header:
    """Typed values by keyword. One that is absent or blank is None."""

    def __init__(self, cards: Mapping[str, Any], path: Path) -> None:
        self._cards, self._path = cards, path

    def text(self, key: str) -> str | None:
        value = self._cards.get(key)
        return None if value is None else str(value).strip() or None

    def require(self, *keys: str) -> None:
        if missing := [key for key in keys if self.text(key) is None]:
            raise InputError(f"the header has no {', '.join(missing)} keyword")

    def number(self, key: str) -> float | None:
        text = self.text(key)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise InputError(f"{key} = {text!r} is not a number") from None

    def positive(self, key: str) -> float | None:
        value = self.number(key)
        if value is not None and not 0 < value < 1e6:
            raise InputError(f"{key} = {value} must be above 0 and below a million")
        return value

    def time(self, key: str, *, optional: bool) -> datetime | None:
        if (text := self.text(key)) is None:
            return None
        if key == "DATE-OBS" and ":" not in text and (clock := self.text("TIME-OBS")):
            text = f"{text}T{clock}"
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            time = None
        if time is None or ":" not in text:
            fault = InputError(f"{key} = {text!r} is not a date and time such as 2027-01-31T02:30:00")
            if not optional:
                raise fault
            self._leave_out(fault)
            return None
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)

    def degrees(self, key: str, *, limit: float = 360, hours: bool = False) -> float | None:
        """Coordinates are optional, so a bad one does not cost the frame."""
        text = self.text(key)
        try:
            return None if text is None else parse_degrees(text, key, limit=limit, hours=hours)
        except InputError as error:
            self._leave_out(error)
            return None

    def _leave_out(self, fault: InputError) -> None:
        _log.warning("%s: %s, and is left out", self._path.name, fault)


def _kind(value: str | None, key: str) -> Kind:
    word = (value or "").lower().removesuffix(" frame").removesuffix(" field")
    word = _KIND_SYNONYMS.get(word, word)
    if word not in get_args(Kind):
        raise InputError(f"{key} = {value!r} is none of {', '.join(get_args(Kind))}")
    return cast(Kind, word)


def _count_planes(shape: tuple[int, ...]) -> int:
    if len(shape) < 2 or 0 in shape or sum(size > 1 for size in shape[:-2]) > 1:
        raise InputError(f"its data has shape {shape}, which is neither a frame nor a cube of frames")
    if max(shape[-2:]) > _LARGEST_SIDE:
        raise InputError(f"its frames have shape {shape[-2:]}, beyond the limit of {_LARGEST_SIDE} pixels a side")
    return math.prod(shape[:-2])
