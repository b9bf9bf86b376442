"""Where a target and the Sun stand. Needs no network and no Earth-orientation tables, at any date.

Times are POSIX seconds. UTC stands in for UT1, which it follows within 0.9 s, or 0.004° of hour angle.
"""

from dataclasses import astuple, dataclass
from datetime import UTC, date, datetime, timedelta

import erfa
import numpy as np
from numpy.typing import ArrayLike

from paco_stream.errors import InputError
from paco_stream.values import Doubles

EARTH_RAD_PER_S = 7.292115e-5
_EPOCH_JD, _DAY_S = 2440587.5, 86400.0

OBSERVATORIES = {
    "paranal": (-24.6272, -70.4048),
    "lasilla": (-29.2584, -70.7345),
    "lascampanas": (-29.0146, -70.6926),
    "cerropachon": (-30.2408, -70.7367),
    "maunakea": (19.82525, -155.468889),
    "mountgraham": (32.7013, -109.8891),
    "palomar": (33.3563, -116.8650),
    "lapalma": (28.7606, -17.8816),
}
"""Latitude and east longitude in degrees."""


@dataclass(frozen=True)
class Pointing:
    """A target (ICRS) seen from a site (longitude positive east), in degrees."""

    ra_deg: float
    dec_deg: float
    latitude_deg: float
    longitude_deg: float

    def parallactic_angle_deg(self, times: ArrayLike) -> Doubles:
        return np.asarray(np.degrees(erfa.hd2pa(*self._target(times), np.radians(self.latitude_deg))))

    def altitude_deg(self, times: ArrayLike) -> Doubles:
        return self._altitude_deg(*self._target(times))

    def sun_altitude_deg(self, times: ArrayLike) -> Doubles:
        days = np.asarray(times, float) / _DAY_S
        # The raw function does not warn outside 1900 to 2100, where it is still far better than twilight needs.
        earth, _, _ = erfa.ufunc.epv00(_EPOCH_JD, days.mean())
        return self._altitude_deg(*self._of_date(-earth["p"] - earth["v"] * (days - days.mean())[..., None], days))

    def nearest_transit(self, time: float) -> float:
        return time - float(erfa.anpm(self._target(time)[0])) / EARTH_RAD_PER_S

    def _target(self, times: ArrayLike) -> tuple[Doubles, Doubles]:
        return self._of_date(erfa.s2c(*np.radians([self.ra_deg, self.dec_deg])), np.asarray(times, float) / _DAY_S)

    def _of_date(self, direction: Doubles, days: Doubles) -> tuple[Doubles, Doubles]:
        """Hour angle and declination, after precession and nutation."""
        ra, dec = erfa.c2s(direction @ erfa.c2i00b(_EPOCH_JD, days.mean()).T)
        return erfa.era00(_EPOCH_JD, days) + np.radians(self.longitude_deg) - ra, dec

    def _altitude_deg(self, hour_angle: Doubles, dec: Doubles) -> Doubles:
        return np.asarray(np.degrees(erfa.hd2ae(hour_angle, dec, np.radians(self.latitude_deg))[1]))


def parallactic_angle_of_date_deg(times: Doubles, apparent: Pointing) -> Doubles:
    """For coordinates that refer to the equinox of the date, as a telescope's own do."""
    sidereal = erfa.gst00b(_EPOCH_JD, times / _DAY_S)
    ra, dec, latitude, longitude = np.radians(astuple(apparent))
    return np.asarray(np.degrees(erfa.hd2pa(sidereal + longitude - ra, dec, latitude)))


def wrapped_deg(angle: float) -> float:
    """From −180 to 180."""
    return float((angle + 180) % 360 - 180)


def night_of(time: datetime, longitude_deg: float | None) -> date:
    """The date of the local evening."""
    east = wrapped_deg(longitude_deg or 0)
    return (time.astimezone(UTC) + timedelta(hours=east / 15 - 12)).date()


def tonight(longitude_deg: float | None) -> date:
    """The night in progress or, from 6 in the morning, the coming one."""
    return night_of(datetime.now(UTC) + timedelta(hours=6), longitude_deg)


def local_midnight(night: date, longitude_deg: float) -> float:
    east = wrapped_deg(longitude_deg)
    return datetime(night.year, night.month, night.day, tzinfo=UTC).timestamp() + _DAY_S * (1 - east / 360)


def modified_julian_date(time: datetime) -> float:
    return time.timestamp() / _DAY_S + _EPOCH_JD - 2400000.5


def parse_degrees(value: object, name: str, *, limit: float = 360, hours: bool = False) -> float:
    """Decimal degrees, or sexagesimal text, which counts in hours if `hours`."""
    try:
        degrees = float(str(value))
    except ValueError:
        from astropy.coordinates import Angle

        try:
            degrees = float(Angle(str(value), unit="hourangle" if hours else "deg").deg)
        except ValueError:
            raise InputError(f"{name} = {value!r} is neither decimal degrees nor sexagesimal") from None
    if not abs(degrees) <= limit:
        raise InputError(f"{name} = {value!r} lies beyond ±{limit:g}°")
    return degrees


def observatory(name: str) -> tuple[float, float]:
    try:
        return OBSERVATORIES["".join(filter(str.isalpha, name.lower()))]
    except KeyError:
        raise InputError(
            f"unknown site {name!r}: give latitude and longitude, or one of {', '.join(OBSERVATORIES)}"
        ) from None
