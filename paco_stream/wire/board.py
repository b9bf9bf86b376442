"""What the live views show, kept up to date from a daemon's messages."""

import threading
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath
from typing import Any, Self

from paco_stream.config import Network
from paco_stream.phrases import duration
from paco_stream.wire.client import Client
from paco_stream.wire.framing import Message
from paco_stream.wire.history import History

Data = dict[str, Any]

# The daemon speaks every second.
_SILENCE_S, _STARTING_S = 3.0, 0.2
_TITLES = {
    "warming_up": "Warming up",
    "keep_observing": "Keep observing",
    "goal_reached": "Goal reached",
    "diminishing_returns": "Diminishing returns",
    "out_of_reach": "Out of reach",
    "data_problem": "Data problem",
}


@dataclass(frozen=True)
class Headline:
    state: str
    """A verdict's, or absent, lost, waiting or finished."""
    title: str
    reason: str
    to_go: str = ""
    band: str = ""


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
    def is_connected(self) -> bool:
        return self._heard is not None and time.monotonic() - self._heard < _SILENCE_S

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
    def headline(self) -> Headline:
        status, verdict = self.status, self.last("verdict")
        if self._heard is None:
            return Headline(
                "absent", "No daemon", f"Waiting for the daemon at {self.address}. Start it with paco-stream watch DIR."
            )
        if not self.is_connected:
            silent = duration(time.monotonic() - self._heard)
            return Headline(
                "lost", "Daemon lost", f"No word from the daemon at {self.address} for {silent}. Nothing here is live."
            )
        if status["state"] == "starting":
            return Headline("waiting", "Starting", "Waiting for the daemon to load its kernels and take up its folder.")
        if verdict and verdict.data["sequence_id"] == self.open_id:
            return _headline_of(verdict.data)
        if self.open_id:
            return Headline("waiting", "Waiting", "Waiting for the first map.")
        waiting = f"Waiting for the {'next' if self.sequence else 'first'} science frame in {status['folder']}."
        if self.sequence and status["state"] == "finishing":
            return Headline("finished", "Finishing", f"The final pass is running. {waiting}")
        return Headline("finished", "Finished", waiting) if self.sequence else Headline("waiting", "Waiting", waiting)

    @property
    def facts(self) -> dict[str, str]:
        """Empty unless they are live."""
        if not (self.is_connected and self.sequence):
            return {}
        found, verdict = {"target": self.sequence["target"]}, self.last("verdict")
        if verdict:
            data, began = verdict.data, self.began
            transit = data["minutes_to_transit"]
            found["elapsed"] = duration(timestamp(data["observed_at"]) - began) if began else "–"
            found["frames used"] = str(data["n_frames"])
            found["rotation"] = f"{data['rotation_deg']:.1f}°"
            if self.open_id and transit is not None:
                found["transit"] = f"in {transit:.0f} min" if transit >= 0 else f"{-transit:.0f} min ago"
        return found

    @property
    def ages(self) -> dict[str, str]:
        ages = {f"last {name}": self.status.get(f"last_{name}_age_s") for name in ("frame", "map")}
        return {name: f"{duration(age)} ago" for name, age in ages.items() if age is not None and self.is_connected}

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


def file_name(path: str) -> str:
    return PurePath(path).name


def _headline_of(verdict: Data) -> Headline:
    state, minutes, low, high = (verdict[key] for key in ("state", "minutes_to_go", "minutes_low", "minutes_high"))
    reason = verdict["reason"].removeprefix(f"{_TITLES[state]}: ")
    if not minutes or state == "data_problem":
        return Headline(state, _TITLES[state], reason)
    latest = "min or more" if high is None else f"to {max(high, 1):.0f} min"
    band = "" if low in (None, high) else f"{low:.0f} {latest}"
    return Headline(state, _TITLES[state], reason, f"{max(minutes, 1):.0f} min", band)
