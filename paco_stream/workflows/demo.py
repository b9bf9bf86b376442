"""A simulated observation through the real daemon."""

import subprocess
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

from paco_stream.config import Config, Goal, Network
from paco_stream.daemon.daemon import Daemon
from paco_stream.errors import DaemonError
from paco_stream.records import STOP_STATES
from paco_stream.simulate.observation import Companion, Observation
from paco_stream.simulate.replay import deliver
from paco_stream.sky import night_of
from paco_stream.wire.client import Client, request
from paco_stream.wire.framing import Message

PLANET = Companion(separation_mas=350, position_angle_deg=125, contrast=2.5e-5)
GOAL = Goal(separation_mas=350, delta_mag=12.3)
_QUIET_S = 60


class Demo:
    """A daemon and its dashboard, in a new folder and on free ports, so that they never touch real ones."""

    def __init__(self, config: Config, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        folder, free = Path(mkdtemp(prefix="run-", dir=parent.absolute())), "tcp://127.0.0.1:*"
        self.config = Config(
            data_dir=folder / "data",
            network=Network(publish=free, maps=free, control=free),
            goal=GOAL if config.goal == Goal() else config.goal,
            detection=config.detection,
        )
        self._raw = folder / "raw"
        self._raw.mkdir()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._daemon = Daemon(self._raw, self.config)
            (thread := threading.Thread(target=self._daemon.run, name="daemon")).start()
            stack.callback(thread.join)
            stack.callback(self._daemon.stop)
            options = [
                "--port",
                "0",
                "--daemon",
                self._daemon.addresses["publish"],
                "--data-dir",
                str(self.config.data_dir),
            ]
            command = [sys.executable, "-m", "paco_stream", "dashboard", *options]
            dashboard = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(dashboard.terminate)
            if not (greeting := dashboard.stdout and dashboard.stdout.readline()):
                raise DaemonError("the demo's dashboard did not start")
            self.address, self._running = greeting.split()[-1], stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def observe(self, interval_s: float) -> Iterator[Message]:
        """Yields the daemon's messages, and stops observing when the verdict says so."""
        night = night_of(datetime.now(UTC), None)
        observation = Observation(night=night, n_frames=120, exposure_s=45, start_minutes=-30, companions=(PLANET,))
        with Client(self._daemon.addresses["publish"], timeout_s=_QUIET_S) as client:
            for count, _ in enumerate(deliver(observation.files(), self._raw, interval_s)):
                if count and (yield from _until_verdict(client)) in STOP_STATES:
                    break
        request(self._daemon.addresses["control"], {"command": "finish", "wait": True}, timeout_s=None)


def _until_verdict(client: Client) -> Generator[Message, None, str]:
    for message in client:
        yield message
        if message.topic == "verdict":
            return str(message.data["state"])
        if message.topic == "status" and message.data["problems"]:
            raise DaemonError("; ".join(message.data["problems"]))
    raise DaemonError("the demo's daemon has stopped")
