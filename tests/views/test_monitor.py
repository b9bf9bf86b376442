import os
import pty
import select
import subprocess
import termios
import time

import pyte

from paco_stream.simulate.observation import Companion, Observation
from tests.daemons import COMMAND, PATIENCE_S, run

TARGET = "[bold]<b>HD 1"
NIGHT = Observation(target=TARGET, n_frames=30, companions=(Companion(450, 60, 2e-4),))


def test_the_monitor_fits_a_terminal_and_prints_plain_lines_into_a_pipe(daemon):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    screen, command = pyte.Screen(80, 24), [COMMAND, "monitor", "--daemon", daemon.publish]
    stream, environment = pyte.ByteStream(screen), {"TERM": "xterm", "LANG": "C.UTF-8"}

    def shows(*texts):
        deadline = time.monotonic() + PATIENCE_S
        while not all(text in " ".join(" ".join(screen.display).split()) for text in texts):
            assert time.monotonic() < deadline, "\n".join(screen.display)
            while select.select([ours], [], [], 0.1)[0]:
                stream.feed(os.read(ours, 1 << 16))
        return "\n".join(screen.display)

    with (
        subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment) as terminal,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as piped,
    ):
        try:
            shows("NO DAEMON", daemon.publish)
            daemon.start()
            shows("WAITING", "first science frame")
            (daemon.raw / "junk.fits").write_text("not FITS")
            daemon.put(NIGHT.files())
            live = shows(
                "KEEP OBSERVING",
                f"target {TARGET}",
                "frames used 30",
                "500 mas",
                "provisional 450 mas",
                "! last rejected",
            )
            assert "rotation 2" in live and live.count(" mag") > 3
            daemon.process.kill()
            assert " mag" not in shows("DAEMON LOST", "Nothing here is live")
            daemon.process.wait()
            daemon.start()
            shows("KEEP OBSERVING", "frames used 30")
        finally:
            terminal.kill()
            piped.kill()
            os.close(ours)
            os.close(theirs)
        printed = piped.stdout.read()
    assert "\x1b" not in printed and printed.count("Daemon lost") == 1
    assert all(
        text in printed for text in ("Keep observing", f"target {TARGET}", "provisional", "problem: last rejected")
    )


def test_the_demo_prints_its_dashboard_reaches_its_goal_and_ends(tmp_path):
    printed = run("demo", "--interval", 0, cwd=tmp_path)
    assert "Dashboard: http://127.0.0.1:" in printed and "Goal reached" in printed
    assert "Simulated star" in printed.partition("Final detections")[2]
