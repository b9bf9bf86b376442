from datetime import UTC, date, datetime

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import AltAz, EarthLocation, HADec, SkyCoord, get_sun
from astropy.time import Time
from astropy.utils import iers

from paco_stream.sky import OBSERVATORIES, Pointing, night_of


@pytest.mark.parametrize(("site", "dec"), [("paranal", -51.07), ("paranal", -10), ("maunakea", 21.13)])
def test_angles_agree_with_astropy(site, dec):
    (latitude, longitude), times = OBSERVATORIES[site], Time("2020-01-05T02:00") + np.arange(0, 24, 2) * units.hour
    place = {"obstime": times, "location": EarthLocation.from_geodetic(longitude, latitude)}
    with iers.conf.set_temp("auto_download", False):
        local, sun = (
            SkyCoord(86.82, dec, unit="deg").transform_to(HADec(**place)),
            get_sun(times).transform_to(AltAz(**place)),
        )
    below = np.tan(np.radians(latitude)) * np.cos(local.dec.rad) - np.sin(local.dec.rad) * np.cos(local.ha.rad)
    pointing = Pointing(86.82, dec, latitude, longitude)
    np.testing.assert_allclose(
        pointing.parallactic_angle_deg(times.unix), np.degrees(np.arctan2(np.sin(local.ha.rad), below)), atol=0.05
    )
    np.testing.assert_allclose(pointing.sun_altitude_deg(times.unix), sun.alt.deg, atol=0.05)


@pytest.mark.parametrize("year", [1985, 2090, 2150])
def test_any_date_works_without_tables(year):
    pointing = Pointing(10, 0, *OBSERVATORIES["paranal"])
    transit = pointing.nearest_transit(datetime(year, 6, 1, tzinfo=UTC).timestamp())
    assert pointing.parallactic_angle_deg(transit) % 360 == pytest.approx(180, abs=0.01)
    assert np.isfinite(pointing.sun_altitude_deg([transit]))


@pytest.mark.parametrize(
    ("longitude", "hours"), [(-70.4, (23, 33)), (-155.5, (28, 40)), (204.5, (28, 40)), (None, (13, 35))]
)
def test_a_night_is_the_date_of_its_evening(longitude, hours):
    midnight = datetime(2027, 3, 1, tzinfo=UTC).timestamp()
    assert {night_of(datetime.fromtimestamp(midnight + 3600 * hour, UTC), longitude) for hour in hours} == {
        date(2027, 3, 1)
    }
