"""What a night may bring, against the real process."""

import contextlib
import gzip
import os
import resource
import shutil
import sqlite3
from dataclasses import replace

import ncompress
import numpy as np
import psycopg
import pytest
from astropy.io import fits

from paco_stream.simulate.replay import deliver
from tests import files
from tests.daemons import children_of
from tests.databases import new_database
from tests.scenes import source_free


@pytest.fixture(scope="module")
def cube():
    empty = replace(source_free("white", 24, 60, seed=2, shape=(48, 48)), center=(23.5, 23.5))
    return empty.with_source(*empty.position(14, 300), 1e-3)


@contextlib.contextmanager
def locked_sqlite(daemon, _):
    with contextlib.closing(sqlite3.connect(daemon.folder / "paco-data" / "paco.sqlite", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield "database is locked"


@contextlib.contextmanager
def postgres_down(_, url):
    server, _, name = url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        connection.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
        yield "not currently accepting connections"
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@contextlib.contextmanager
def full_disk(daemon, _):
    """No file of the daemon's can grow."""
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100, before[1]))
    yield "cannot write to data_dir"
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)
    # One that was started meanwhile has inherited the limit.
    for child in children_of(daemon.process):
        resource.prlimit(child, resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("fault", [locked_sqlite, postgres_down, full_disk])
def test_the_maps_go_on_without_storage_and_the_results_are_written_once_it_is_back(daemon, cube, request, fault):
    url = new_database(request.getfixturevalue("postgres")) if fault is postgres_down else None
    daemon.start(f'database_url = "{url}"' if url else "").put(files.psf(cube) + files.frames(cube, np.s_[:6]))
    daemon.expect("map", n_frames=6)
    with fault(daemon, url) as problem:
        daemon.put(files.frames(cube, np.s_[6:]))
        daemon.expect("map", n_frames=24)
        daemon.has_problem(problem)
        daemon.command("finish", "--no-wait")
        daemon.put(files.frames(cube, np.s_[:3], prefix="next", OBJECT="next"))
        daemon.expect("map", n_frames=3)
    assert daemon.expect("sequence", state="finished")["n_frames"] == 24
    daemon.has_problem(problem, present=False)
    assert [row["contrast"] for row in daemon.query("detections")] == [pytest.approx(1e-3, rel=0.1)]
    assert "s3cret" not in daemon.log + str(daemon.received)


def test_it_starts_while_the_database_is_down(daemon, cube, postgres):
    url = new_database(postgres)
    with postgres_down(daemon, url) as problem:
        daemon.start(f'database_url = "{url}"').put(files.frames(cube))
        daemon.expect("map", n_frames=24)
        daemon.has_problem(problem)
    daemon.command("finish")
    assert daemon.query("sequences")[0]["n_frames"] == 24


def test_products_that_cannot_be_written_wait(daemon, cube):
    daemon.start().put(files.frames(cube))
    (obstacle := daemon.folder / "paco-data" / "products").touch()
    daemon.command("finish", "--no-wait")
    daemon.has_problem("cannot write the products")
    obstacle.unlink()
    assert daemon.expect("sequence", state="finished")["n_frames"] == 24


def test_the_folder_vanishes_returns_is_replaced_and_gives_no_events(daemon, cube):
    night, away = files.frames(cube), daemon.folder / "away"
    daemon.start().put(night[:6])
    daemon.expect("map", n_frames=6)
    daemon.raw.rename(away)
    daemon.has_problem("has gone")
    list(deliver(night[6:10], away))
    away.rename(daemon.raw)
    daemon.expect("map", n_frames=10)
    # As after a remount: the same names, with other inodes and times.
    daemon.raw.rename(away)
    shutil.copytree(away, daemon.raw, copy_function=shutil.copy)
    daemon.put(night[10:14])
    daemon.expect("map", n_frames=14)
    # A file that is written behind a link gives no event in the folder.
    (daemon.raw / night[14][0]).symlink_to(away / night[14][0])
    daemon.has_problem("has gone", present=False)
    list(deliver(night[14:15], away))
    daemon.expect("map", n_frames=15)
    assert all(data["accepted"] for topic, data in daemon.received if topic == "frame")


def test_files_come_out_of_order_twice_rewritten_truncated_and_deleted(daemon, cube):
    night = files.frames(cube)
    daemon.start("[watch]\npatience_s = 2").put(files.psf(cube) + night[12:] + night[:11])
    daemon.expect("map", n_frames=23)
    whole = (daemon.raw / night[3][0]).read_bytes()
    (daemon.raw / "again.fits").write_bytes(whole)
    (daemon.raw / "cut.fits").write_bytes(whole[:4000])
    (daemon.raw / os.fsdecode(b"caf\xe9.fits")).write_bytes(whole)
    (daemon.raw / night[5][0]).unlink()
    night[11][1].writeto(daemon.raw / night[0][0], overwrite=True)
    reasons = sorted(daemon.expect("frame", accepted=False)["reason"] for _ in range(3))
    assert [
        word in reason
        for word, reason in zip(
            ("copy", "not UTF-8", "truncated"), sorted(reasons, key=lambda text: "copy" not in text), strict=True
        )
    ] == [True] * 3
    daemon.command("finish")
    assert daemon.sql(
        "SELECT count(*), count(DISTINCT mid_time), min(mid_time) > '2026-11-20 03:00:10' FROM frames WHERE accepted"
    ) == [(23, 23, 1)]


def test_a_hundred_thousand_old_files_do_not_hold_up_tonight_s(daemon, cube):
    for night in range(100):
        (old := daemon.raw / f"old{night}").mkdir()
        files.hdu(cube.frames[0], INSTRUME="OTHER", PARANG=None).writeto(old / "0.fits")
        for number in range(1, 1000):
            os.link(old / "0.fits", old / f"{number}.fits")
    daemon.put(files.frames(cube, np.s_[:12]))
    daemon.start().expect("map", n_frames=12)
    daemon.put(files.frames(cube, np.s_[12:]))
    daemon.expect("map", n_frames=24)
    daemon.skip("status")
    assert daemon.expect("status")["backlog"] > 1000


def test_files_past_the_limits_are_refused_from_their_headers(daemon, cube):
    def header(*shape, **cards):
        sizes = {f"NAXIS{axis}": size for axis, size in enumerate(shape[::-1], 1)}
        return fits.Header({"SIMPLE": True, "BITPIX": -32, "NAXIS": len(shape)} | sizes | cards).tostring().encode()

    zeros = bytes(20 << 20)
    contents = {
        "wide.fits": (header(5000, 5000), "4096 pixels a side"),
        "long.fits": (header(200_000, 32, 32), "100,000 planes"),
        "huge.fits.gz": (gzip.compress(header(2000, 1024, 1024) + zeros, 1), "unpacked it has 7.8 GiB"),
        "huge.fits.Z": (ncompress.compress(header(2000, 1024, 1024) + zeros), "unpacked it has 7.8 GiB"),
        "endless.fits.gz": (gzip.compress(header(32, 32).replace(b"END", b"   ") + zeros, 1), "no END"),
        "padded.fits": (header(32, 32) + zeros, "belong to no extension"),
    }
    daemon.start("[watch]\npatience_s = 600")
    for name, (content, cause) in contents.items():
        (daemon.raw / name).write_bytes(content)
        assert cause in daemon.expect("frame", file=str(daemon.raw / name))["reason"]


def test_a_sequence_that_outgrows_its_memory_is_coadded_further(daemon):
    empty = replace(source_free("white", 100, 60, seed=2, shape=(64, 64)), center=(31.5, 31.5))
    cube = empty.with_source(*empty.position(20, 300), 1e-3)
    daemon.start("[sequence]\nmemory_gb = 0.0026").put(files.psf(cube) + files.frames(cube))
    daemon.has_problem("co-added in groups of 4")
    daemon.command("finish")
    (found,), (sequence,) = daemon.query("detections"), daemon.query("sequences")
    assert (sequence["n_frames"], found["contrast"]) == (100, pytest.approx(1e-3, rel=0.05))
    daemon.put([("big.fits", files.hdu(np.ones((300, 300)), OBJECT="big"))])
    daemon.has_problem("do not fit in sequence.memory_gb")
