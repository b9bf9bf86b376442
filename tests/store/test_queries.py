import csv
import io
import json
import subprocess
from datetime import UTC, date, datetime, timedelta

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord, get_body_barycentric
from astropy.io import ascii
from astropy.table import Table
from astropy.time import Time

from paco_stream import Archive
from tests.daemons import COMMAND, run
from tests.databases import detection, reduction, store

HOSTILE = "=1+1'; DROP TABLE x;--%é"
RESULTS = [
    reduction(
        "beta Pic",
        "2026-12-30",
        [detection(450, 210, 1e-4, 20, ("H2", "H3"))],
        1e-4,
        ("H2", "H3"),
        instrument="irdis",
        filter="DB_H23",
    ),
    reduction(
        "HR 8799",
        "2026-12-31",
        [detection(950, 330, 2e-5, 8), detection(390, 10, 5e-5, 6)],
        ra_deg=359.99,
        dec_deg=21.1,
    ),
    reduction(HOSTILE, "2026-12-31", depth=1e-2, ra_deg=None, dec_deg=None),
]


def archive_of(config):
    return Archive(data_dir=config.data_dir, database_url=config.database_url)


def test_the_table_of_each_channel_has_its_own_snr(config):
    store(config, RESULTS[0])
    table = run("query", "detections", "--each-channel", "--data-dir", config.data_dir, cwd=config.data_dir)
    assert [line.split()[4] for line in table.splitlines()[1:]] == ["20.0", "10.0"]


def test_each_filter(any_database):
    store(any_database, *RESULTS)
    archive = archive_of(any_database)
    cases = [
        ({}, [450, 950, 390]),
        ({"night": "2026-12-30"}, [450]),
        ({"night": date(2026, 12, 31)}, [950, 390]),
        ({"night": "2026-12-01..2026-12-30"}, [450]),
        ({"night": "2026-12-31.."}, [950, 390]),
        ({"target": " BETA_pic"}, [450]),
        ({"target": "%"}, []),
        ({"cone": "05:47:17,-51:04:00,1arcmin"}, [450]),
        ({"cone": "86.82,-51.07,0"}, [450]),
        ({"cone": (0.01, 21.1, 68 * u.arcsec)}, [950, 390]),
        ({"cone": (0.01, 21.1, 66 * u.arcsec)}, []),
        ({"cone": "0 90 180"}, [450, 950, 390]),
        ({"instrument": "IRDIS", "filter": "db_h23"}, [450]),
        ({"min_snr": 7}, [450, 950]),
        ({"min_separation": "0.4arcsec", "max_separation": 900}, [450]),
        ({"min_contrast": 3e-5, "max_contrast": 6e-5}, [390]),
    ]
    for filters, separations in cases:
        assert list(archive.detections(**filters)["separation_mas"]) == separations, filters
    assert list(archive.sequences(min_snr=10)["target"]) == ["beta Pic"]
    assert list(archive.sequences(target=HOSTILE)["n_detections"]) == [0]
    assert list(archive.detections(target="betapic", each_channel=True)["contrast"]) == [1e-4, 5e-5]
    assert [tuple(row) for row in archive.nights()["night", "n_sequences", "n_detections"]] == [
        ("2026-12-30", 1, 1),
        ("2026-12-31", 2, 2),
    ]


def test_limits_are_interpolated_and_a_non_detection_is_a_result(any_database):
    store(any_database, *RESULTS)
    archive = archive_of(any_database)
    limits = archive.limits(at=[0.5 * u.arcsec, "507mas", 950, 20, "1deg"], target=HOSTILE)
    assert list(limits["contrast"].filled(0)) == pytest.approx([2e-4, 0.3 * 2e-4 + 0.7e-2 / 51, 1e-2 / 95, 0, 0])
    assert (limits["delta_mag"][0], limits["delta_mag"].unit, limits["n_detections"][0]) == (
        pytest.approx(9.247, abs=1e-3),
        "mag",
        0,
    )
    assert list(archive.limits(max_contrast=1e-5)["channel"]) == ["H2", "H3"]
    assert len(archive.curves(target="hr8799", max_separation=200)) == 20


def test_tonight_and_last(config):
    evening = (datetime.now(UTC) + timedelta(hours=-70.4 / 15 - 6)).date()
    store(
        config,
        *(
            reduction(name, str(evening - timedelta(days)))
            for name, days in (("now", 0), ("before", 3), ("long ago", 9))
        ),
    )
    assert [list(archive_of(config).sequences(night=night)["target"]) for night in ("tonight", "LAST")] == [
        ["now"],
        ["before"],
    ]


def test_a_mark_survives_reprocessing_even_through_a_reduction_that_misses_the_source(any_database):
    archive = archive_of(any_database)
    store(any_database, reduction("A", "2027-01-01", [detection(500, 30), detection(530, 35)]))
    archive.mark(1, "background", "seen in 2019")
    archive.mark(2, "companion")
    archive.mark(2, None)
    store(any_database, reduction("A", "2027-01-01"))
    store(
        any_database,
        reduction("A", "2027-01-01", [detection(532, 36), detection(502, 31, snr=9), detection(200, 31, snr=8)]),
    )
    found = archive.detections()
    assert list(found["mark"].filled("")) == ["", "background", ""] and found["note"][1] == "seen in 2019"
    with pytest.raises(ValueError, match="superseded"):
        archive.mark(1, "artefact")


@pytest.fixture
def stored(config):
    store(config, *RESULTS)
    return lambda *words, code=0: run(*words, "--data-dir", config.data_dir, cwd=config.data_dir.parent, code=code)


def test_every_format_has_the_rows_their_units_and_names_as_text(stored, config):
    folder = config.data_dir.parent
    for name in ("a.ecsv", "a.fits", "a.xml"):
        stored("query", "limits", "--at", "0.5arcsec", "--output", name)
        table = Table.read(folder / name)
        assert (len(table), table["separation_mas"].unit, table["contrast"][0]) == (4, "mas", 2e-6)
        assert any(target.startswith(HOSTILE[:-1]) for target in table["target"])
    assert "not replaced" in stored("query", "nights", "--output", "a.fits", code=1)
    assert f"'{HOSTILE}" in [
        row["target"] for row in csv.DictReader(io.StringIO(stored("query", "sequences", "--format", "csv")))
    ]
    (found,) = json.loads(stored("query", "detections", "--target", "betapic", "--format", "json"))
    assert [(flux["channel"], flux["contrast"]) for flux in found["fluxes"]] == [("H2", 1e-4), ("H3", 5e-5)]
    assert stored("query", "nights", "--limit", 1).splitlines()[1].split()[:3] == ["2026-12-31", "2", "2"]


def test_an_empty_result_says_so(stored):
    assert stored("query", "limits", "--target", "nobody") == "No limits.\n"
    assert json.loads(stored("query", "nights", "--night", "1999-01-01", "--format", "json")) == []
    stored("query", "detections", "--min-snr", 99, "--output", "empty.fits")


@pytest.mark.parametrize(
    ("words", "form"),
    [
        (["--night", "31/12/2026"], "2027-01-31"),
        (["--night", "2027-02-01..2027-01-01"], "forwards"),
        (["--cone", "86.8,-51"], "RA,DEC,RADIUS"),
        (["--at", "500 parsec"], "500mas"),
        (["--max-contrast", "12"], "1e-5"),
    ],
)
def test_a_bad_filter_shows_the_right_form(stored, words, form):
    assert form in stored("query", "limits", *words, code=1)


def test_sources_are_linked_compared_with_a_background_star_and_exported(config):
    """The background star's track comes from astropy's vectors."""
    nights, star = ["2024-01-10", "2024-10-01", "2026-03-15"], SkyCoord(86.82, -51.07, unit="deg")
    results = []
    for number, night in enumerate(nights):
        time = Time(f"{night}T00:00", scale="tdb") + 27 * u.hour
        years = (time.mjd - Time(nights[0], scale="tdb").mjd) / 365.25
        seen = SkyCoord(star.cartesian * (10 * u.pc) - get_body_barycentric("earth", time))
        east, north = (
            angle.mas for angle in star.spherical_offsets_to(SkyCoord(seen.spherical.lon, seen.spherical.lat))
        )
        place = complex(-600 + 300 * years - north, 500 - 200 * years - east)
        behind = detection(abs(place), np.degrees(np.angle(place)) % 360, snr=9)
        found = [detection(450 + number, 30), behind, *[detection(900, 300, snr=5.1)] * (number == 1)]
        results.append(reduction("Fast star", night, found, errors=(2.0, 0.02, 0.1)))
    store(config, *results)
    archive = archive_of(config)
    table = archive.history("fast_star", motion=(200, -300, 100))
    assert list(table["source"]) == [1, 1, 1, 2, 2, 2, 3]
    comoving, background = table.meta["comparisons"]
    assert (comoving["conclusion"], background["conclusion"]) == ("comoving", "background") and background[
        "background_chi2"
    ] < 0.1
    archive.mark(table["detection_id"][-1], "artefact")
    archive.mark(table["detection_id"][3], "background")
    words = ["history", "fast star", "--pm-ra", 200, "--pm-dec", -300, "--parallax", 100, "--data-dir", config.data_dir]
    assert "source 2: background" in run(*words, cwd=config.data_dir)
    exported = ascii.read(run(*words, "--format", "orbitize", cwd=config.data_dir))
    assert exported.colnames == ["epoch", "object", "sep", "sep_err", "pa", "pa_err", "seppa_corr", "instrument"]
    command = [COMMAND, *map(str, words), "--format", "orbitize", "--source", "3"]
    assert "artefacts" in subprocess.run(command, capture_output=True, text=True).stderr
    assert list(exported["object"]) == [1, 1, 1] and exported["epoch"][0] == 60320.125
    assert exported["sep_err"][0] == pytest.approx(np.sqrt(1 + 2**2 + (45 * 0.02) ** 2))
    assert exported["pa_err"][0] == pytest.approx(np.sqrt(5 * np.degrees(1 / 450) ** 2 + 0.1**2))
