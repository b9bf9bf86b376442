"""Many nights through `reduce`, and the morning's report."""

import json
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from paco_stream.simulate.observation import Companion, Observation
from paco_stream.simulate.replay import deliver
from tests import files
from tests.daemons import COMMAND, PATIENCE_S, RunningDaemon, final_rows, free_ports, run
from tests.scenes import source_free

TARGETS = ["<img src=x onerror=alert(1)>", "../../escape", "Empty"]


@pytest.fixture(scope="module")
def observed(tmp_path_factory):
    """Three nights through the live daemon. One frame is clouded."""
    daemon = RunningDaemon(tmp_path_factory.mktemp("archive")).start()
    try:
        for day, target in enumerate(TARGETS, 1):
            night = Observation(
                date(2027, 1, day),
                target,
                n_frames=30,
                size=96,
                companions=(Companion(400, 60 * day, 2e-4),) * (day < 3),
                seed=day,
            )
            made = [(f"{day}/{name}", hdu) for name, hdu in night.files()]
            made[20][1].data *= 0.05
            for count, part in {13: made[:14], 17: made[14:18], 29: made[18:]}.items():
                daemon.put(part)
                daemon.expect("verdict", n_frames=count)
            daemon.command("finish")
    finally:
        daemon.close()
    return daemon


def test_a_dask_cluster_that_loses_a_worker_gives_the_daemon_s_rows(observed, tmp_path):
    (port,), dask = free_ports(1), Path(sys.executable).with_name("dask")
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(
                subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        start(dask, "scheduler", "--port", str(port), *local)
        workers = [start(dask, "worker", address, "--nthreads", "1", "--no-nanny", *local) for _ in range(2)]
        reducing, deadline = (
            start(COMMAND, "reduce", observed.raw, "--scheduler", address),
            time.monotonic() + PATIENCE_S,
        )
        # Each task in progress has a folder there.
        while len(list(tmp_path.glob("paco-data/.reduce-*"))) < 2:
            assert time.monotonic() < deadline and reducing.poll() is None
            time.sleep(0.01)
        workers[0].kill()
        assert reducing.wait(PATIENCE_S) == 0
    assert final_rows(tmp_path / "paco-data") == final_rows(observed.folder / "paco-data")
    assert len(final_rows(tmp_path / "paco-data")["current_detections"]) == 2


def test_an_interrupted_run_resumes_and_a_failure_stops_no_other(observed, tmp_path):
    archive = tmp_path / "archive"
    list(deliver([(str(path.relative_to(observed.raw)), path) for path in observed.raw.rglob("*.fits")], archive))
    blank = source_free("white", 3, 10, seed=0, shape=(40, 40))
    list(deliver(files.frames(replace(blank, frames=0 * blank.frames), OBJECT="Blank"), archive))
    with subprocess.Popen(
        [COMMAND, "reduce", archive], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as first:
        next(line for line in first.stdout if "summary.png" in line)
        first.send_signal(signal.SIGKILL)
    printed = run("reduce", archive, cwd=tmp_path, code=1)
    assert "done by the run that was interrupted" in printed and "no frame of Blank is usable" in printed

    def reductions():
        rows = json.loads(run("query", "sequences", "--format", "json", cwd=tmp_path))
        assert [row["target"] for row in rows if row["failure"]] == ["Blank"]
        return sorted(row["reduction_id"] for row in rows if not row["failure"])

    assert reductions() == [1, 2, 3]
    for path in archive.glob("*.fits"):
        path.unlink()
    for _ in range(2):
        run("reduce", archive, cwd=tmp_path)
    assert reductions() == [4, 5, 6]
    assert (
        final_rows(tmp_path / "paco-data")["current_detections"]
        == final_rows(observed.folder / "paco-data")["current_detections"]
    )
    assert {path.name for path in tmp_path.iterdir()} == {"archive", "paco-data"}


def test_the_report_is_one_page_with_every_part(observed, browser):
    path = Path(observed.command("report", "--night", "2027-01-01").strip())
    page, requests = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
    page.goto(path.as_uri())
    assert requests == [path.as_uri()] and page.inner_text("h2") == TARGETS[0]
    pictures = page.eval_on_selector_all(
        "img", "(all) => all.map((each) => [each.alt.split(' ').slice(0, 3).join(' '), each.naturalWidth > 50])"
    )
    assert pictures == [["The S/N map", True], ["The map around", True], ["The contrast limit", True]]
    assert all(text in page.inner_text("body") for text in ("400.", "Keep observing", "frame_00019.fits: clouds"))
    assert "2027-01-03" in observed.command("report") and "No sequences" in observed.command(
        "report", "--night", "2020-01-01"
    )


@pytest.mark.parametrize("longitude", [-70.4, -155.47], ids=["Paranal", "Maunakea"])
def test_a_sequence_that_crosses_utc_midnight_is_one_night(tmp_path, longitude):
    cube = source_free("white", 12, 30, seed=0, shape=(40, 40))
    made = files.frames(cube, OBSGEO_L=longitude, OBSGEO_B=20.0)
    for number, (_, hdu) in enumerate(made):
        hdu.header["DATE-OBS"] = f"2026-11-19T23:5{4 + number}:00" if number < 6 else f"2026-11-20T00:0{number - 6}:00"
    list(deliver(made, tmp_path / "raw"))
    run("reduce", "raw", cwd=tmp_path)
    (row,) = json.loads(run("query", "sequences", "--format", "json", cwd=tmp_path))
    assert (row["night"], row["n_frames"]) == ("2026-11-19", 12)
