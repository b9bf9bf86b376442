"""What the live views show, kept up to date from a daemon's messages."""

import threading
import time
from datetime import datetime
from typing import Any, Self

from paco_stream.config import Network
from paco_stream.wire.client import Client
from paco_stream.wire.framing import Message
from paco_stream.wire.history import History

Data = dict[str, Any]

# The daemon speaks every second.
_SILENCE_S, _STARTING_S = 3.0, 0.2


class Board:
    """Listens from a thread of its own while it is entered, and may be read from any other."""

    def __init__(self, network: Network) -> None:
        self.address, self._client = network.publish, Client(network.publish, key=network.own_key)
        self._history = History()
        self._heard: float | None = None
        self._finals: dict[str, Data] = {}
        self._provisional: Data | None = None
        self.version = ""
        """Changes with any message but a status."""
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._listen, name="board", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    @property
    def control_address(self) -> str | None:
        return self._client.control_address if self.is_connected else None

    @property
    def silence_s(self) -> float | None:
        """None until the daemon has been heard."""
        return None if self._heard is None else time.monotonic() - self._heard

    @property
    def is_connected(self) -> bool:
        return (silence := self.silence_s) is not None and silence < _SILENCE_S

    @property
    def status(self) -> Data:
        return self._history.data("status") or {}

    @property
    def sequence(self) -> Data | None:
        """The one being observed, or else the last that was."""
        started = [each.data for each in self._history.all("sequence") if each.data["state"] == "started"]
        return started[-1] if started else None

    @property
    def open_id(self) -> str | None:
        """Of the sequence being observed. The status may be a second behind its start."""
        sequence, status = self.sequence, self.status
        is_new = sequence and status and timestamp(sequence["time"]) > timestamp(status["time"]) - _STARTING_S
        return sequence["sequence_id"] if sequence and is_new else status.get("sequence_id")

    def all(self, topic: str) -> list[Message]:
        """Of that sequence."""
        own = self.sequence and self.sequence["sequence_id"]
        return [each for each in self._history.all(topic) if own and each.data["sequence_id"] == own]

    def last(self, topic: str, channel: str | None = None) -> Message | None:
        return next((each for each in reversed(self.all(topic)) if channel in (None, each.data.get("channel"))), None)

    @property
    def detections(self) -> Data | None:
        """The final ones once the sequence has ended and has them, and else the candidates."""
        own = self.sequence["sequence_id"] if self.sequence else None
        provisional = self._provisional if self._provisional and self._provisional["sequence_id"] == own else None
        return provisional if self.open_id else self._finals.get(own or "", provisional)

    @property
    def problems(self) -> list[str]:
        return list(self.status.get("problems", ())) if self.is_connected else []

    @property
    def began(self) -> float | None:
        """By the frames' headers."""
        times = [
            each.data[key]
            for topic, key in (("sequence", "first_mid_time"), ("frame", "mid_time"), ("verdict", "observed_at"))
            for each in self.all(topic)
        ]
        return timestamp(min(filter(None, times))) if any(times) else None

    def _listen(self) -> None:
        with self._client:
            while not self._stopping.is_set():
                if message := self._client.receive(0.2):
                    self._take(message)

    def _take(self, message: Message) -> None:
        data = message.data
        if self.version.partition(" ")[0] != data["run_id"]:
            self._heard = self._heard and min(self._heard, time.monotonic() - _SILENCE_S)
            self._history, self._finals, self._provisional, self.version = History(), {}, None, data["run_id"]
        self._history.add(message)
        if message.topic == "detections" and data["final"]:
            self._finals = (
                {data["sequence_id"]: data}
                if self.sequence and self.sequence["sequence_id"] == data["sequence_id"]
                else self._finals
            )
        elif message.topic == "detections":
            self._provisional, self._finals = data, {}
        if message.topic == "status":
            self._heard = time.monotonic()
        else:
            self.version = f"{data['run_id']} {message.topic} {data['counter']}"


def timestamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
