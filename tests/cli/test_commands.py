"""The commands that need no daemon, as a user types them."""

import csv
import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

from tests import files
from tests.daemons import ROOT, run
from tests.scenes import source_free

TARGET = "=cmd|../[bold]'; --"


@pytest.fixture(scope="module")
def reduced(tmp_path_factory):
    """A simulated night, replayed, and reduced twice."""
    folder = tmp_path_factory.mktemp("night")
    (folder / "paco.toml").write_text("[instrument]\ncenter_error_px = 0.2\ntrue_north_error_deg = 0.08")
    run(
        "simulate",
        "night",
        "--frames",
        40,
        "--target",
        TARGET,
        "--night",
        "2027-01-05",
        "--companion",
        "450,250,1e-4",
        cwd=folder,
    )
    run("replay", "night", "copy", "--interval", 0, cwd=folder)
    for name in ("night", "copy"):
        assert "summary.png" in run("reduce", name, "--config", "paco.toml", cwd=folder)
    return folder


def query(folder, *words):
    return json.loads(run("query", *words, "--format", "json", cwd=folder))


def test_the_simulated_companion_comes_back_once(reduced):
    (row,) = query(reduced, "detections")
    assert (row["target"], row["night"], row["reduction_id"]) == (TARGET, "2027-01-05", 2)
    assert (row["separation_mas"], row["position_angle_deg"]) == pytest.approx((450, 250), abs=1.5)
    assert row["contrast"] == pytest.approx(1e-4, rel=0.04)
    assert (row["center_error_mas"], row["true_north_error_deg"], row["pixel_scale_error_mas"]) == (2.45, 0.08, None)
    assert row["mjd"] == pytest.approx(61411.15, abs=0.01)


def test_products_put_the_companion_on_the_sky(reduced):
    (sequence,) = query(reduced, "sequences")
    folder = reduced / "paco-data" / sequence["products"]
    assert {path.name for path in folder.iterdir()} == {"summary.png"} | {
        f"{name}.fits" for name in ("snr", "a", "b", "contrast", "oracle", "cramer_rao")
    }
    with fits.open(folder / "snr.fits") as hdus:
        hdus.verify("exception")
        row, column = np.unravel_index(np.nanargmax(hdus[0].data), hdus[0].shape)
        star, found = SkyCoord(86.8212, -42, unit="deg"), WCS(hdus[0].header).pixel_to_world(column, row)
    assert star.separation(found).mas == pytest.approx(450, abs=15)
    assert star.position_angle(found).deg == pytest.approx(250, abs=2)


def test_every_format_holds_the_same_row_and_text_stays_text(reduced):
    (row,) = query(reduced, "detections")
    (cells,) = csv.DictReader(io.StringIO(run("query", "detections", "--format", "csv", cwd=reduced)))
    assert (cells["target"], float(cells["snr"])) == (f"'{TARGET}", row["snr"])
    table = Table.read(run("query", "detections", "--format", "ecsv", cwd=reduced), format="ascii.ecsv")
    assert (table["target"][0], table["separation_mas"][0], table["separation_mas"].unit) == (
        TARGET,
        row["separation_mas"],
        "mas",
    )
    assert TARGET in run("query", "sequences", "--target", TARGET.upper(), cwd=reduced)
    assert run("query", "detections", "--night", "2027-01-06", cwd=reduced) == "No detections.\n"


def test_queries_and_clients_do_not_import_numba(reduced):
    script = "import sys, paco_stream.cli.main, paco_stream.store.queries; paco_stream.Client;"
    script += "sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_asking_a_daemon_does_not_import_numpy():
    script = "import sys, paco_stream.cli.main, paco_stream.config, paco_stream.wire.client;"
    assert subprocess.run([sys.executable, "-c", f"{script} sys.exit('numpy' in sys.modules)"]).returncode == 0


def test_a_separation_with_no_limit_gets_a_hint_about_its_unit(reduced):
    command = [sys.executable, "-m", "paco_stream", "query", "limits", "--at"]
    hints = [
        subprocess.run([*command, at], cwd=reduced, capture_output=True, text=True).stderr for at in ("0.3", "300")
    ]
    assert "counts as mas" in hints[0] and hints[1] == ""


def test_simulate_never_replaces_a_file(reduced):
    assert "exists already" in run("simulate", "night", cwd=reduced, code=1)


def test_validate_recovers_what_the_limit_promises(reduced):
    printed = run("validate", "night", "--injections", 8, cwd=reduced)
    shares = np.array([re.findall(r"(\d+)%", line) for line in printed.splitlines() if "FWHM" in line], int).mean(
        axis=0
    )
    assert shares[0] < 20 < shares[2] < 80 < shares[-1]
    assert re.search(r"Best patch radius: [2-6]", printed) and list(reduced.glob("paco-data/validation_*.png"))


def test_an_angle_file_of_the_wrong_length_is_an_error(tmp_path):
    fits.writeto(tmp_path / "cube.fits", source_free("white", 10, 0, seed=0, shape=(40, 40)).frames)
    np.savetxt(tmp_path / "angles.txt", np.arange(9))
    assert "10 frames, but the angle file has 9" in run(
        "reduce", "cube.fits", "--angles", "angles.txt", cwd=tmp_path, code=1
    )
    assert "--angles" in run("reduce", "cube.fits", cwd=tmp_path, code=1)
    assert not (tmp_path / "paco-data" / "paco.sqlite").exists()


def test_a_cube_without_a_psf_or_rotation_reduces_to_no_numbers(tmp_path):
    files.cube_file(source_free("white", 10, 0, seed=0, shape=(40, 40))).writeto(tmp_path / "cube.fits")
    printed = run("reduce", "cube.fits", cwd=tmp_path)
    assert "no PSF" in printed and "No detections" in printed


def test_plan_finds_the_window_around_transit(tmp_path):
    star = ["--ra", "05:47:17", "--dec", "-51:03:59", "--site", "Paranal"]
    printed = run("plan", *star, "--night", "2027-01-02", "--separation-mas", 300, "--fwhm-mas", 52.36, cwd=tmp_path)
    # At transit the field turns by 15°/h × cos φ / sin(φ − δ) = 30.7°/h.
    assert re.search(r"transit at 03:(39|40)", printed)
    assert re.search(r"20.0° \(2.0 FWHM at 300 mas\): 40 min from 2027-01-03 03:(19|20)", printed)
    assert (tmp_path / "plan.png").stat().st_size > 10_000
    assert "not observable" in run("plan", "--ra", 10, "--dec", 80, "--site", "paranal", cwd=tmp_path, code=1)


def test_the_readme_s_python_runs_with_nowhere_to_cache_kernels(reduced):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    nowhere = os.environ | {"NUMBA_CACHE_DIR": os.devnull}
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=reduced, env=nowhere, text=True)
    assert [float(word) for word in printed.split()[:2]] == pytest.approx([450 / 12.25, 250], abs=0.3)


def test_one_cube_does_not_supersede_the_rest_of_its_night(tmp_path):
    cube = source_free("white", 20, 40, seed=0, shape=(40, 40))
    (tmp_path / "night").mkdir()
    files.cube_file(cube, np.s_[:12]).writeto(tmp_path / "night" / "first.fits")
    files.cube_file(cube, np.s_[12:]).writeto(tmp_path / "night" / "second.fits")
    for path in ("night", "night/first.fits", "night/first.fits"):
        run("reduce", path, cwd=tmp_path)
    assert sorted(row["n_frames"] for row in query(tmp_path, "sequences")) == [12, 20]
