"""20 sequences of 1,000 files through the real daemon, then SIGTERM at its busiest: python -m benchmarks.soak."""

import threading
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import zmq

from benchmarks.table import conclude, seconds, within
from paco_stream import Client
from tests import files
from tests.daemons import RunningDaemon
from tests.scenes import airy

SEQUENCES, FILES, BURST = 20, 1000, 50


def observe(daemon, number, count=FILES, size=48, burst=BURST):
    """Yields after each burst of files."""
    random, cards = np.random.default_rng(number), {"OBJECT": f"HD {number}", "exposure": 1.0}
    psf = files.hdu(1e4 * airy(4.5), number * FILES, IMAGETYP="psf", **cards)
    daemon.put([(f"{number}_psf.fits", psf)])
    for first in range(0, count, burst):
        pixels = {n: random.standard_normal((size, size), np.float32) for n in range(first, first + burst)}
        daemon.put(
            (f"{number}_{n}.fits", files.hdu(each, number * FILES + n, 60 * n / count, **cards))
            for n, each in pixels.items()
        )
        yield first + burst


def usage(pid):
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1e3, int(status["Threads"]), len(list(Path(f"/proc/{pid}/fd").iterdir()))


def come_and_go(address, is_over):
    while not is_over.wait(0.5):
        with Client(address) as client:
            client.receive(2)


def soak(daemon):
    is_over, used, times = threading.Event(), [], []
    with zmq.Context() as context, context.socket(zmq.SUB) as stalled:
        stalled.rcvhwm, stalled.rcvbuf = 1, 4096
        stalled.subscribe("")
        for address in (daemon.publish, daemon.maps):
            stalled.connect(address)
        threading.Thread(target=come_and_go, args=(daemon.publish, is_over), daemon=True).start()
        for number in range(SEQUENCES):
            for count in observe(daemon, number):
                daemon.expect("map", lambda data, count=count: data["n_frames"] == count)
            daemon.ask({"command": "finish"})
            daemon.expect("sequence", state="finished")
            # The least of a few, since a visitor's sockets come and go.
            used.append(np.min([daemon.expect("status") and usage(daemon.process.pid) for _ in range(3)], axis=0))
            daemon.skip("status")
            times += [datetime.fromisoformat(data["time"]) for topic, data in daemon.received if topic == "status"]
            daemon.forget()
            print(f"sequence {number + 1}: {used[-1]}", flush=True)
        is_over.set()
    assert daemon.sql("SELECT count(*), sum(n_frames) FROM current_sequences") == [(SEQUENCES, SEQUENCES * FILES)]
    for (name, slack), second, last in zip(
        {"memory in MB": 0.05 * used[1][0], "threads": 0, "open files": 3}.items(), used[1], used[-1], strict=True
    ):
        figure = f"{second:.0f}, then {last:.0f}"
        yield f"{name} after the second and the last sequence", figure, f"+{slack:.0f}", last <= second + slack
    yield within("the longest wait for `status`", max((b - a).total_seconds() for a, b in pairwise(times)), 2)


def stop_while_busy(daemon):
    """With a final pass running, and a backlog of large frames."""
    list(observe(daemon, SEQUENCES, 96, 1024, 96))
    list(observe(daemon, SEQUENCES + 1, 96, 1024, 96))
    daemon.expect("status", lambda data: data["final_passes"] > 0)
    yield within("SIGTERM during a final pass and a backlog at 1024²", seconds(daemon.stop), 5)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        daemon = RunningDaemon(Path(folder)).start()
        try:
            rows = [*soak(daemon), *stop_while_busy(daemon)]
        finally:
            daemon.close()
    conclude("20,000 files", rows)
