"""PACO_STREAM_KILLS=50 runs the long version."""

import hashlib
import os
import select
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from paco_stream.simulate.observation import Companion, Observation
from tests import files
from tests.daemons import PATIENCE_S, RunningDaemon, children_of, final_rows
from tests.scenes import source_free

NIGHT = list(Observation(n_frames=24, exposure_s=120, size=96, companions=(Companion(400, 60, 2e-4),)).files())
MOMENTS = ("ingest", "refresh", "final pass", "final write")


def outcome(daemon):
    """The rows, the number of reductions, and the content of every product."""
    data_dir = daemon.folder / "paco-data"
    products = {
        str(path.relative_to(data_dir)): hashlib.sha1(path.read_bytes()).hexdigest()
        for path in data_dir.glob("products/**/*.fits")
    }
    return final_rows(data_dir, ("reduced_at", "seen_at")), daemon.sql("SELECT count(*) FROM reductions"), products


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    daemon = RunningDaemon(tmp_path_factory.mktemp("recovery"))
    try:
        daemon.start().put(NIGHT)
        daemon.command("finish")
    finally:
        daemon.close()
    return daemon.folder, outcome(daemon)


@pytest.mark.parametrize("trial", range(int(os.environ.get("PACO_STREAM_KILLS", 4))))
def test_a_kill_at_any_moment_changes_no_result(uninterrupted, trial):
    # In the same folder, since the rows have the files' paths.
    (folder, expected), random, moment = uninterrupted, np.random.default_rng(trial), MOMENTS[trial % 4]
    for name in ("raw", "paco-data"):
        shutil.rmtree(folder / name)
    (folder / "log").unlink()
    daemon, seen = RunningDaemon(folder), len(NIGHT) if "final" in moment else random.integers(2, len(NIGHT))
    try:
        daemon.start().put(NIGHT[:seen])
        if moment == "refresh":
            daemon.expect("frame")
        elif "final" in moment:
            daemon.ask({"command": "finish"})
        deadline = time.monotonic() + PATIENCE_S
        while moment == "final write" and not list(folder.glob("paco-data/products/*/*")):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        time.sleep(random.uniform(0, {"ingest": 0.06, "refresh": 0.1, "final pass": 2.0, "final write": 0.1}[moment]))
        daemon.kill()
        daemon.put(NIGHT[seen:])
        daemon.start().command("finish")
    finally:
        daemon.close()
    assert outcome(daemon) == expected and len(expected[2]) == 6


def final_pass_of(daemon):
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        for pid in children_of(daemon.process):
            if b"final_process" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
    raise AssertionError("no final pass began")


def test_sigterm_in_a_burst_leaves_the_sequence_and_its_goal_resumable_and_a_second_daemon_is_refused(daemon):
    daemon.start().put(NIGHT[:10])
    sequence_id = daemon.expect("verdict", n_frames=9)["sequence_id"]
    daemon.command("goal", "--min-rotation-deg", 77)
    assert "another daemon is using" in daemon.command("watch", daemon.raw, code=1)
    daemon.put(NIGHT[10:])
    daemon.stop()
    daemon.start()
    verdict = daemon.expect("verdict", n_frames=24)
    assert (verdict["sequence_id"], verdict["goal"]["min_rotation_deg"]) == (sequence_id, 77)
    assert daemon.sql("SELECT count(*) FROM reductions") == [(0,)]
    first_frame, resumed = daemon.expect("frame"), daemon.ask({"command": "snapshot", "topics": ["sequence"]})
    assert resumed["messages"][-1]["data"]["first_mid_time"] == first_frame["mid_time"]


def test_frames_that_reduce_left_out_stay_out_when_a_late_file_reopens_their_sequence(daemon):
    daemon.start().put(NIGHT[:-1])
    daemon.command("finish")
    assert "names no science frame" in daemon.command("reduce", daemon.raw, "--exclude", "typo*", code=1)
    daemon.command("reduce", daemon.raw, "--exclude", NIGHT[3][0])
    daemon.put(NIGHT[-1:])
    daemon.command("finish")
    assert daemon.sql("SELECT n_frames, n_rejected FROM current_sequences") == [(23, 1)]


def test_sigterm_stops_a_daemon_that_is_stuck_on_a_file(daemon):
    daemon.start()
    # Opening a pipe waits for a writer, as a read waits on a file server that has gone.
    os.mkfifo(daemon.raw / "stuck.fits")
    daemon.expect("status", backlog=1)
    time.sleep(2)
    daemon.stop()


def test_after_a_pause_the_sequence_being_observed_goes_first(daemon):
    cube = source_free("white", 40, 60, seed=0, shape=(48, 48))
    daemon.start().put(files.frames(cube, np.s_[:5], OBJECT="first"))
    daemon.expect("verdict", n_frames=5)
    daemon.kill()
    daemon.put(
        files.frames(cube, np.s_[30:], OBJECT="now")
        + files.frames(cube, np.s_[5:15], OBJECT="first")
        + files.frames(cube, np.s_[15:30], OBJECT="second")
    )
    daemon.start()
    finished = [daemon.expect("sequence", state="finished") for _ in range(2)]
    assert sorted((each["target"], each["n_frames"]) for each in finished) == [("first", 15), ("second", 15)]
    after = [(topic, data) for topic, data in daemon.received if data["run_id"] == finished[0]["run_id"]]
    assert next((data["target"], data["state"]) for topic, data in after if topic == "sequence") == ("now", "started")
    assert {data["n_frames"] for topic, data in after if topic == "verdict"} == {10}
    assert daemon.sql("SELECT count(*) FROM reductions") == [(2,)]


def test_the_process_that_waits_for_the_final_pass_is_replaced_if_it_dies_and_ends_with_the_daemon(daemon):
    daemon.start().put(NIGHT[:12])
    os.kill(final_pass_of(daemon), signal.SIGKILL)
    daemon.expect("verdict", n_frames=11)
    daemon.command("finish")
    assert [(row["failure"], row["n_frames"]) for row in daemon.query("sequences")] == [(None, 11)]
    daemon.put(NIGHT[12:])
    waiting = os.pidfd_open(final_pass_of(daemon))
    daemon.skip("status")
    daemon.expect("status")
    daemon.kill()
    assert select.select([waiting], [], [], PATIENCE_S)[0]
    os.close(waiting)


def test_a_kill_just_as_that_process_starts_leaves_no_traceback(daemon):
    daemon.start().put(NIGHT[:2])
    waiting = os.pidfd_open(final_pass_of(daemon))
    daemon.kill()
    assert select.select([waiting], [], [], PATIENCE_S)[0] and "Traceback" not in daemon.log
    os.close(waiting)


def test_ctrl_c_stops_the_daemon_quietly_while_that_process_starts(daemon):
    daemon.start(process_group=0).put(NIGHT[:12])
    final_pass_of(daemon)
    time.sleep(0.3)
    os.killpg(daemon.process.pid, signal.SIGINT)
    assert daemon.process.wait(5) == 0 and "KeyboardInterrupt" not in daemon.log


def test_a_final_pass_that_hangs_and_dies_is_recorded_and_leaves_the_next_sequence_alone(daemon):
    cube = source_free("white", 24, 60, seed=0, shape=(48, 48))
    daemon.start().put(files.frames(cube, np.s_[:12], OBJECT="doomed"))
    daemon.ask({"command": "finish"})
    os.kill(hanging := final_pass_of(daemon), signal.SIGSTOP)
    daemon.put(files.frames(cube, np.s_[12:], OBJECT="next"))
    daemon.expect("map", lambda data: "next" in data["sequence_id"], n_frames=12)
    os.kill(hanging, signal.SIGKILL)
    daemon.has_problem("lack of memory")
    daemon.command("finish")
    doomed, following = sorted(daemon.query("sequences"), key=lambda row: row["target"])
    assert (
        "ended with code -9" in doomed["failure"],
        doomed["n_frames"],
        following["failure"],
        following["n_frames"],
    ) == (True, None, None, 12)
    daemon.stop()
    daemon.start().command("finish")
    assert [(row["failure"], row["n_frames"]) for row in daemon.query("sequences")] == [(None, 12)] * 2
