"""A simulated observation through the real daemon."""

import threading
from collections.abc import Generator, Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

from paco_stream.config import Config, Goal, Network
from paco_stream.daemon.daemon import Daemon
from paco_stream.errors import DaemonError
from paco_stream.records import STOP_STATES
from paco_stream.simulate.observation import Companion, Observation
from paco_stream.simulate.replay import deliver
from paco_stream.sky import night_of
from paco_stream.wire.client import Client, request
from paco_stream.wire.messages import Message

PLANET = Companion(separation_mas=350, position_angle_deg=125, contrast=2.5e-5)
GOAL = Goal(separation_mas=350, delta_mag=12.3)
_QUIET_S = 60


def demo_config(config: Config, parent: Path) -> Config:
    """A new folder and free ports, so that a demo never touches real results or a real daemon."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(mkdtemp(prefix="run-", dir=parent.absolute()))
    free = "tcp://127.0.0.1:*"
    network = Network(publish=free, maps=free, control=free)
    goal = GOAL if config.goal == Goal() else config.goal
    return Config(data_dir=folder / "data", network=network, goal=goal, detection=config.detection)


def run_demo(config: Config, interval_s: float) -> Iterator[Message]:
    """Yields the daemon's messages, and stops observing when the verdict says so."""
    night = night_of(datetime.now(UTC), None)
    observation = Observation(night=night, n_frames=120, exposure_s=45, start_minutes=-30, companions=(PLANET,))
    raw = config.data_dir.with_name("raw")
    raw.mkdir()
    daemon = Daemon(raw, config)
    thread = threading.Thread(target=daemon.run, name="daemon")
    thread.start()
    try:
        with Client(daemon.addresses["publish"], timeout_s=_QUIET_S) as client:
            for count, _ in enumerate(deliver(observation.files(), raw, interval_s)):
                if count and (yield from _until_verdict(client)) in STOP_STATES:
                    break
            request(daemon.addresses["control"], {"command": "finish", "wait": True}, timeout_s=None)
    finally:
        daemon.stop()
        thread.join()


def _until_verdict(client: Client) -> Generator[Message, None, str]:
    for message in client:
        yield message
        if message.topic == "verdict":
            return str(message.data["state"])
        if message.topic == "status" and message.data["problems"]:
            raise DaemonError("; ".join(message.data["problems"]))
    raise DaemonError("the demo's daemon has stopped")
