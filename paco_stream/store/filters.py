"""What a search of the database may ask for, as people write it. A bad value raises InputError with the right form."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any, TypeAlias

import sqlalchemy as sql

from paco_stream.config import Site, target_key
from paco_stream.errors import InputError
from paco_stream.sky import tonight
from paco_stream.store.tables import sequences

Quantity: TypeAlias = float | str | None
"""A bare number, or text with a unit, as an astropy quantity also gives."""

_MAS = {
    "mas": 1.0,
    "arcsec": 1e3,
    "as": 1e3,
    '"': 1e3,
    "″": 1e3,
    "arcmin": 6e4,
    "'": 6e4,
    "′": 6e4,
    "deg": 3.6e6,
    "°": 3.6e6,
}
_NIGHT_FORMS = "tonight, last, 2027-01-31, or a range such as 2027-01-01..2027-01-31"


@dataclass(frozen=True, kw_only=True)
class Filters:
    night: date | str | None = None
    """tonight, last, a date, or FIRST..LAST, of which one may be left out."""
    target: str | None = None
    cone: str | tuple[Quantity, Quantity, Quantity] | None = None
    """RA, Dec and a radius, by default in degrees."""
    instrument: str | None = None
    filter: str | None = None
    sequence_id: str | None = None
    min_snr: float | None = None
    min_separation: Quantity = None
    max_separation: Quantity = None
    """By default in mas."""
    min_contrast: float | None = None
    max_contrast: float | None = None

    def on_sequences(self, connection: sql.Connection, site: Site) -> list[Any]:
        columns = sequences.c
        found: list[Any] = []
        if self.night is not None:
            found.append(columns.night.between(*nights_meant(self.night, connection, site)))
        if self.target is not None:
            found.append(columns.target_key == target_key(_text(self.target)))
        if self.sequence_id is not None:
            found.append(columns.sequence_id == _text(self.sequence_id))
        for column, name in ((columns.instrument, self.instrument), (columns.filter, self.filter)):
            found += [] if name is None else [sql.func.lower(column) == _text(name).strip().lower()]
        return found + ([] if self.cone is None else _within(self.cone))

    def on_sources(self, snr: Any, separation_mas: Any, contrast: Any) -> list[Any]:
        """Conditions on these three columns."""
        ranges = {
            "S/N": (snr, _number(self.min_snr, "min-snr", math.inf), None),
            "separation": (
                separation_mas,
                *(None if at is None else mas(at) for at in (self.min_separation, self.max_separation)),
            ),
            "contrast": (
                contrast,
                _number(self.min_contrast, "min-contrast", 1),
                _number(self.max_contrast, "max-contrast", 1),
            ),
        }
        found = []
        for name, (column, low, high) in ranges.items():
            if low is not None and high is not None and low > high:
                raise InputError(f"the least {name}, {low:g}, is above the greatest, {high:g}")
            found += ([] if low is None else [column >= low]) + ([] if high is None else [column <= high])
        return found


def mas(value: Quantity, unit: str = "mas") -> float:
    """An angle above zero."""
    parts = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?|\d+\.)\s*(\S*)\s*", str(value).lower())
    if not parts or (parts[2] or unit) not in _MAS:
        raise InputError(f"{str(value)!r} is not an angle such as 500mas, 0.5arcsec, 2arcmin or 1deg")
    return float(parts[1]) * _MAS[parts[2] or unit]


def unit_vector(ra_deg: float | None, dec_deg: float | None) -> dict[str, float | None]:
    """As the columns of `sequences`."""
    if ra_deg is None or dec_deg is None:
        return dict.fromkeys(("sky_x", "sky_y", "sky_z"))
    ra, dec = math.radians(ra_deg), math.radians(dec_deg)
    return {"sky_x": math.cos(dec) * math.cos(ra), "sky_y": math.cos(dec) * math.sin(ra), "sky_z": math.sin(dec)}


def nights_meant(night: date | str, connection: sql.Connection, site: Site) -> tuple[date, date]:
    """The first and the last. `last` is the latest night in the database that is over."""
    text = str(night.date() if isinstance(night, datetime) else night).strip().lower()
    if text not in ("tonight", "last"):
        ends = re.split(r"\.\.|:|/(?=\d{4}-)", text)
        try:
            first, last = (
                date.fromisoformat(end.strip()) if end else bound
                for end, bound in zip(ends * (3 - len(ends)), (date.min, date.max), strict=True)
            )
        except ValueError:
            raise InputError(f"the night {str(night)!r} is none of {_NIGHT_FORMS}") from None
        if first > last or not any(ends):
            raise InputError(f"the nights {str(night)!r} do not run forwards: give {_NIGHT_FORMS}")
        return first, last
    from paco_stream.sky import night_of

    dated = (
        sql.select(sequences.c.longitude_deg).where(sequences.c.night.is_not(None)).order_by(sequences.c.night.desc())
    )
    longitude = site.longitude_deg if site.longitude_deg is not None else connection.scalar(dated.limit(1))
    begun, coming = night_of(datetime.now(UTC), longitude), tonight(longitude)
    if text == "tonight":
        return begun, coming
    latest = connection.scalar(sql.select(sql.func.max(sequences.c.night)).where(sequences.c.night < coming))
    return (latest or coming - timedelta(days=1),) * 2


def _within(cone: str | tuple[Quantity, Quantity, Quantity]) -> list[Any]:
    from paco_stream.sky import parse_degrees

    parts = (cone.split(",") if "," in cone else cone.split()) if isinstance(cone, str) else cone
    if len(parts) != 3:
        raise InputError(
            f"the cone {cone!r} is not RA,DEC,RADIUS such as 05:47:17,-51:03:59,2arcmin or 86.82,-51.07,0.1"
        )
    ra, dec = parse_degrees(parts[0], "the cone's RA", hours=True), parse_degrees(parts[1], "the cone's Dec", limit=90)
    radius, center = min(mas(parts[2], "deg") / _MAS["deg"], 180), unit_vector(ra, dec)
    low, high = (math.sin(math.radians(max(min(dec + side * radius, 90), -90))) for side in (-1, 1))
    # The chord keeps its precision at a few mas, where a cosine would not.
    chord = sum((sequences.c[name] - value) * (sequences.c[name] - value) for name, value in center.items())
    return [
        sequences.c.sky_z.between(low - 1e-12, high + 1e-12),
        chord <= (2 * math.sin(math.radians(radius) / 2) + 1e-12) ** 2,
    ]


def _number(value: float | None, name: str, most: float) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 <= value <= most):
        form = "a flux ratio such as 1e-5" if most == 1 else "a number such as 5"
        raise InputError(f"{name} = {value!r} is not {form}")
    return value and float(value)


def _text(value: str) -> str:
    if not str(value).isprintable():
        raise InputError(f"{value!r} holds characters that no name has")
    return str(value)
