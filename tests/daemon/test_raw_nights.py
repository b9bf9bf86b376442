"""Each instrument's night through `watch`, with no configuration but the sockets' ports."""

import numpy as np
import pytest

from tests import raw_nights
from tests.daemons import run


def observe(daemon, night):
    daemon.start().put(night.files)
    daemon.command("finish")
    return daemon.query("sequences")


def check_against_the_truth(daemon, night, sequence, companions):
    channels = list(night.perfect)
    reduction = sequence["reduction_id"]
    rows = daemon.sql(
        f"SELECT detection_id, separation_px, position_angle_deg FROM detections "
        f"WHERE reduction_id = {reduction} ORDER BY 2"
    )
    assert len(rows) == len(companions)
    for (number, radius, angle), (true_radius, true_angle, *fluxes) in zip(rows, companions, strict=True):
        assert abs(radius * np.exp(1j * np.radians(angle)) - true_radius * np.exp(1j * np.radians(true_angle))) < 0.3
        measured = dict(daemon.sql(f"SELECT channel, contrast FROM fluxes WHERE detection_id = {number}"))
        for channel, flux in zip(channels, fluxes, strict=True):
            assert (
                abs(2.5 * np.log10(measured[channel] / flux)) < 0.15
                if flux
                else abs(measured[channel]) < 0.1 * max(fluxes)
            )
    for channel in channels:
        curve = daemon.sql(
            f"SELECT separation_px, achievable FROM contrast_curves "
            f"WHERE reduction_id = {reduction} AND channel = '{channel}' ORDER BY 1"
        )
        assert abs(night.depth_lost(channel, *zip(*curve, strict=True))) < 0.15


def test_irdis(daemon, real_cube):
    night = raw_nights.irdis_night(flats=True)
    *early, flux, sky = night.files
    daemon.start().put(early)
    status = daemon.expect("status", n_frames=32)
    assert ["no sky or dark" in problem for problem in status["problems"]] == [True]
    maps = {each["channel"]: each for each in (daemon.expect("map", n_frames=32) for _ in range(3))}
    assert list(maps) == ["H2", "H3", "combined"] and maps["combined"]["snr"].shape == (871, 871)
    assert len(daemon.expect("detections", n_frames=32)["detections"]) == 4
    daemon.put([flux, sky])
    daemon.command("finish")
    (sequence,) = daemon.query("sequences")
    assert (sequence["instrument"], sequence["n_frames"], sequence["reason"]) == ("irdis", 32, None)
    assert sorted(row["channel"] for row in daemon.query("detections")) == ["H2", "H2", "H2", "H3"]
    check_against_the_truth(daemon, night, sequence, raw_nights.IRDIS_COMPANIONS)
    products = daemon.folder / "paco-data" / sequence["products"]
    assert all((products / name).is_file() for name in ("snr.fits", "H2/snr.fits", "H3/contrast.fits"))


@pytest.mark.parametrize(
    "options", [{}, {"nod": 70, "size": 400, "flats": True}], ids=["vortex with skies", "saturated and nodded"]
)
def test_naco(daemon, real_cube, options):
    night = raw_nights.naco_night(**options)
    (sequence,) = observe(daemon, night)
    assert (sequence["instrument"], sequence["n_frames"], sequence["n_rejected"]) == ("naco", 16 * 24, 0)
    assert daemon.sql("SELECT DISTINCT integrations FROM frames") == [(6,)]
    check_against_the_truth(daemon, night, sequence, raw_nights.NACO_COMPANIONS)


def test_nirc2(daemon, real_cube):
    night = raw_nights.nirc2_night()
    first, other = observe(daemon, night)
    assert [(each["target"], each["n_frames"], each["n_rejected"]) for each in (first, other)] == [
        ("HD1160", 52, 20),
        ("HD 2", 8, 0),
    ]
    assert all("clouds" in reason for (reason,) in daemon.sql("SELECT reason FROM frames WHERE NOT accepted"))
    assert len(daemon.query("detections")) == 2
    check_against_the_truth(daemon, night, first, raw_nights.NIRC2_COMPANIONS)


@pytest.mark.parametrize(
    ("instrument", "options", "separation_mas", "contrast"),
    [
        ("irdis", ["--frames", 24, "--exposure-s", 120, "--size", 200], 400, 2e-4),
        ("nirc2", ["--size", 160], 400, 2e-4),
        ("naco", ["--frames", 2000, "--exposure-s", 1], 600, 5e-4),
    ],
)
def test_a_simulated_raw_night_gives_its_companion_back(daemon, instrument, options, separation_mas, contrast):
    run("simulate", daemon.raw, "--instrument", instrument, *options, cwd=daemon.folder)
    daemon.start().command("finish")
    (found,), (sequence,) = daemon.query("detections"), daemon.query("sequences")
    assert (found["instrument"], sequence["reason"], sequence["n_rejected"]) == (instrument, None, 0)
    assert (found["separation_mas"], found["contrast"]) == (
        pytest.approx(separation_mas, rel=0.015),
        pytest.approx(contrast, rel=0.12),
    )
    assert found["position_angle_deg"] == pytest.approx(60, abs=0.8)
