"""The real daemon, from files to the wire and the database."""

import io
import subprocess
import sys
import time

import numpy as np
import pytest
from astropy.io import fits

from paco_stream import Client
from tests import files
from tests.daemons import ROOT
from tests.scenes import BETA_PIC_MAS, BETA_PIC_OFFSET_DEG, BETA_PIC_SCALE, beta_pic_file, source_free


@pytest.fixture(scope="module")
def cube():
    empty = source_free("white", 24, 50, seed=1, shape=(64, 64))
    empty = type(empty)(empty.frames, empty.angles, empty.psf, (31.5, 31.5), 4.5)
    return empty.with_source(*empty.position(20, 75), 1e-3)


def as_bytes(content):
    buffer = io.BytesIO()
    content.writeto(buffer)
    return buffer.getvalue()


def test_beta_pic_file_by_file_then_in_a_burst_and_through_reduce(daemon, real_cube):
    daemon.start(f"""
        [instrument]
        pixel_scale_mas = {BETA_PIC_MAS}
        center = [51.0, 51.0]
        angle_offset_deg = {BETA_PIC_OFFSET_DEG}
        psf = "{beta_pic_file("psf")}"
        psf_scale = {BETA_PIC_SCALE}
    """)
    staged = daemon.folder / "staged"
    daemon.command(
        "replay",
        beta_pic_file("cube"),
        staged,
        "--angles",
        beta_pic_file("pa"),
        "--target",
        "beta Pic",
        "--interval",
        0,
    )
    paths = sorted(staged.iterdir())
    for count, path in enumerate(paths[:40], 1):
        daemon.put([(path.name, path)])
        assert daemon.expect("map")["n_frames"] == count
    daemon.put((path.name, path) for path in paths[40:])
    last = daemon.expect("map", n_frames=61)
    assert last["rotation_deg"] == pytest.approx(81.4, abs=0.1)
    row, column = np.unravel_index(np.nanargmax(last["snr"]), (101, 101))
    assert (column, row) == pytest.approx(real_cube.position(452 / BETA_PIC_MAS, 211.2), abs=1)
    (candidate,) = daemon.expect("detections", n_frames=61)["detections"]
    assert candidate["provisional"] and len(candidate["snr_history"]) > 2

    daemon.command("finish")
    assert daemon.expect("sequence", state="finished")["n_detections"] == 1
    (live,) = daemon.query("detections")
    assert live["separation_mas"] == pytest.approx(452, abs=15)
    assert live["position_angle_deg"] == pytest.approx(211.2, abs=1.5)

    daemon.command("reduce", beta_pic_file("cube"), "--angles", beta_pic_file("pa"), "--target", "again")
    (again,) = [row for row in daemon.query("detections") if row["target"] == "again"]
    for column in ("separation_mas", "position_angle_deg", "delta_mag", "snr"):
        assert again[column] == pytest.approx(live[column], rel=1e-3)


def test_files_arrive_in_every_way(daemon, cube):
    daemon.put(files.psf(cube) + files.frames(cube, np.s_[:6]))
    daemon.start()
    daemon.expect("map", n_frames=6)

    (name, frame), (other_name, other) = files.frames(cube, np.s_[6:8])
    content = as_bytes(frame)
    for start in range(0, len(content), 8000):
        with (daemon.raw / name).open("ab") as slowly:
            slowly.write(content[start : start + 8000])
        time.sleep(0.6)
    with (daemon.raw / other_name).open("wb", buffering=0) as sized_first:
        content = as_bytes(other)
        sized_first.write(content[:4000].ljust(len(content), b"\0"))
        time.sleep(1.5)
        sized_first.seek(0)
        sized_first.write(content)
    daemon.expect("map", n_frames=8)

    (daemon.raw / "later").mkdir()
    content = as_bytes(files.cube_file(cube, np.s_[8:20]))
    (daemon.raw / "later" / "cube.fits").write_bytes(content[:-5760])
    time.sleep(0.5)
    with (daemon.raw / "later" / "cube.fits").open("ab") as angles_last:
        angles_last.write(content[-5760:])
    daemon.expect("map", n_frames=20)

    before = {path: path.read_bytes() for path in daemon.put(files.frames(cube, np.s_[20:]))}
    assert daemon.ask({"command": "finish"})["ok"]
    assert daemon.expect("sequence", state="finished")["n_frames"] == 24
    assert [data["accepted"] for topic, data in daemon.received if topic == "frame"] == [True] * 24
    (row,) = daemon.query("detections")
    assert (row["separation_mas"], row["position_angle_deg"]) == pytest.approx((200, 75), abs=1.5)
    assert (row["target"], row["night"]) == ("HD 1", "2026-11-19")
    assert before == {path: path.read_bytes() for path in before}


def test_bad_files_are_rejected_with_their_cause_everywhere(daemon, cube):
    daemon.start("[watch]\npatience_s = 1").put(files.psf(cube) + files.frames(cube, np.s_[:12]))
    daemon.expect("map", n_frames=12)
    short = files.cube_file(cube)
    short[1].data = short[1].data[:5]
    bad = {
        "text.fits": (b"not a FITS file" * 400, "not a FITS file"),
        "cut.fits": (as_bytes(files.hdu(cube.frames[0]))[:9000], "truncated"),
        "no_angle.fits": (as_bytes(files.hdu(cube.frames[0], PARANG=None)), "PARANG"),
        "shape.fits": (as_bytes(files.hdu(cube.frames[0, :50])), "shape (50, 64)"),
        "angles.fits": (as_bytes(short), "24 frames, but the PARANG extension has 5 angles"),
        "blank.fits": (as_bytes(files.hdu(np.full((64, 64), np.nan), 12, cube.angles[12])), "blank"),
    }
    for name, (content, cause) in bad.items():
        (daemon.raw / name).write_bytes(content)
        reason = daemon.expect("frame", accepted=False)["reason"]
        assert name in reason and cause in reason and reason in daemon.log
    daemon.put(files.frames(cube, np.s_[12:]))
    daemon.command("finish")
    ledger = [reason for (reason,) in daemon.sql("SELECT reason FROM files UNION SELECT reason FROM frames") if reason]
    assert all(any(name in reason and cause in reason for reason in ledger) for name, (_, cause) in bad.items())
    assert [row["n_frames"] for row in daemon.query("sequences")] == [24]
    assert len(daemon.query("detections")) == 1


def test_a_psf_after_the_end_makes_a_new_reduction(daemon, cube):
    daemon.start("[sequence]\nidle_timeout_s = 0.5").put(files.frames(cube, exposure=0.1))
    assert daemon.expect("contrast", n_frames=24)["reason"].startswith("no PSF")
    daemon.expect("sequence", state="finished")
    assert [row["contrast"] for row in daemon.query("detections")] == [None]
    daemon.put(files.psf(cube, exposure=0.1))
    daemon.expect("sequence", state="finished")
    assert [row["contrast"] for row in daemon.query("detections")] == pytest.approx([1e-3], rel=0.05)
    assert daemon.sql("SELECT is_current FROM reductions ORDER BY reduction_id") == [(0,), (1,)]


def test_a_restart_resumes_and_a_client_follows(daemon, cube):
    daemon.start().put(files.psf(cube) + files.frames(cube, np.s_[:12]))
    first = daemon.expect("map", n_frames=12)
    assert "another daemon" in daemon.command("watch", daemon.raw, code=1)
    with Client(daemon.publish, timeout_s=60) as client:
        joined = next(message for message in client if message.topic == "map")
        np.testing.assert_array_equal(joined.arrays["snr"], first["snr"])
        daemon.stop()
        assert "no daemon answers" in daemon.command("status", code=1)
        daemon.put(files.frames(cube, np.s_[12:]))
        daemon.start()
        resumed = next(message for message in client if message.topic == "map" and message.data["n_frames"] == 24)
    assert resumed.data["sequence_id"] == first["sequence_id"]
    assert "HD 1, 24 frames" in daemon.command("status")
    daemon.command("finish")
    daemon.stop()
    daemon.start()
    assert "no sequence" in daemon.command("finish")
    assert daemon.sql("SELECT n_frames FROM reductions") == [(24,)]


def test_a_script_waits_for_the_goal_that_is_set_in_mid_sequence(daemon, cube):
    daemon.start("[goal]\nseparation_mas = 200\ndelta_mag = 20").put(files.psf(cube) + files.frames(cube, np.s_[:15]))
    daemon.expect("verdict", n_frames=15, state="keep_observing")
    daemon.command("status", "--wait-until-done", "--timeout", 0.3, code=6)
    listener = [sys.executable, ROOT / "services" / "print_verdicts.py", daemon.publish]
    with subprocess.Popen(listener, stdout=subprocess.PIPE, text=True) as example:
        assert "usable range is 50 to 260 mas" in daemon.command(
            "goal", "--separation-mas", 900, "--contrast", 1e-4, code=1
        )
        assert "usable range" in daemon.command("goal", "--separation-mas", 10, "--contrast", 1e-4, code=1)
        daemon.put(files.frames(cube, np.s_[15:]))
        assert "at 200 mas" in example.stdout.readline()
        example.kill()
    daemon.expect("verdict", n_frames=24)
    assert "Out of reach" in daemon.command("status", "--wait-until-done", code=4)
    daemon.command("goal", "--separation-mas", 200, "--delta-mag", 7, "--min-rotation-deg", 45)
    daemon.expect("verdict", state="goal_reached")
    script = [ROOT / "services" / "next_target.sh", "hd_1", "--config", daemon.config]
    path = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
    assert "hd_1: goal reached" in subprocess.run(script, env=path, capture_output=True, text=True, check=True).stdout
    daemon.expect("sequence", state="finished")
    states = [state for (state,) in daemon.sql("SELECT state FROM verdicts ORDER BY verdict_id")]
    assert states[-2:] == ["out_of_reach", "goal_reached"]


def test_products_in_the_watched_folder_are_not_taken_for_frames(daemon, cube):
    daemon.start('data_dir = "raw/results"').put(files.psf(cube) + files.frames(cube))
    daemon.command("finish")
    daemon.command("finish")
    (product,) = daemon.raw.glob("results/products/*/*/snr.fits")
    assert fits.getheader(product)["NFRAMES"] == 24
    assert "rejected" not in daemon.log
