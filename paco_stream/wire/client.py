"""Listens to a daemon, and sends it commands."""

import json
import math
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import zmq

from paco_stream.errors import DaemonError, InputError
from paco_stream.wire.framing import Message, to_json
from paco_stream.wire.keys import connect

_ANSWER_S = 5.0
PIPELINE_S = 600
"""How long to wait for a command that the pipeline answers between its refreshes."""
# A map travels on its own socket, and may still be on its way when a status counts it.
_IN_FLIGHT_S = 0.5


def request(
    address: str, command: dict[str, Any], timeout_s: float | None = _ANSWER_S, key: Path | None = None
) -> tuple[dict[str, Any], list[bytes]]:
    """The reply of a control socket, and its buffers. Raises DaemonError if there is none, or if it is an error."""
    control: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REQ)
    with control:
        # `immediate` keeps a command for an absent daemon from reaching one that starts later.
        control.linger, control.immediate, control.sndtimeo = 0, 1, 2000
        with control.get_monitor_socket(zmq.EVENT_DISCONNECTED) as hang_up:
            try:
                connect(control, address, key)
                control.send(to_json(command))
                ready = zmq.select([control, hang_up], [], [], timeout_s)[0]
                # The last reply of a daemon may come together with its hang-up.
                parts = control.recv_multipart() if ready and control.poll(100) else None
            except zmq.ZMQError:
                parts = None
            finally:
                control.disable_monitor()
    if parts is None:
        raise DaemonError(
            f"no daemon answers at {address}: start one with `paco-stream watch DIR`. "
            f"One that is running {'does not know this key, or uses none' if key else 'may need a key'}."
        )
    answer = json.loads(parts[0])
    if not answer["ok"]:
        raise DaemonError(answer["error"])
    return answer, parts[1:]


def snapshot(address: str, key: Path | None = None, **options: Any) -> list[Message]:
    answer, buffers = request(address, {"command": "snapshot", **options}, key=key)
    remaining = iter(buffers)
    return [Message.assemble(each["topic"], each["data"], remaining) for each in answer["messages"]]


def status_and_verdict(address: str, key: Path | None) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The latest verdict may be of a sequence that has ended."""
    latest = {each.topic: each.data for each in snapshot(address, key, topics=["status", "verdict"], history=False)}
    return latest["status"], latest.get("verdict")


class Client:
    """Yields a daemon's messages, each once and in order within its topic, starting with its snapshot.

    `address` is the daemon's publish socket. The client waits for a daemon to start, follows a restart, and fetches
    what it misses. Iteration ends only after `timeout_s` without a message. `key` is a file from `paco-stream keys`.
    """

    def __init__(
        self, address: str = "tcp://127.0.0.1:5555", timeout_s: float | None = None, *, key: str | Path | None = None
    ) -> None:
        self._address, self._timeout_s, self._key = address, timeout_s, Path(key) if key else None
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.RCVHWM, 16)
        self._socket.subscribe(b"")
        try:
            connect(self._socket, address, self._key)
        except InputError:
            self.close()
            raise
        except zmq.ZMQError:
            self.close()
            raise DaemonError(f"{address!r} is not an address such as tcp://127.0.0.1:5555") from None
        self._run_id = self._maps = self._control = ""
        self._counters: dict[str, int] = {}
        self._ready: deque[Message] = deque()
        self._promised: tuple[float, dict[str, int]] = (math.inf, {})

    def __iter__(self) -> Iterator[Message]:
        return iter(lambda: self.receive(self._timeout_s), None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def control_address(self) -> str | None:
        """Known once the daemon has been heard."""
        return self._control or None

    def close(self) -> None:
        self._socket.close()

    def receive(self, timeout_s: float | None = None) -> Message | None:
        """The next message, or None if none comes in time."""
        deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        while not self._ready:
            if self._socket.poll(round(1000 * max(min(deadline - time.monotonic(), _IN_FLIGHT_S), 0))):
                self._accept(Message.decode(self._socket.recv_multipart()))
            elif time.monotonic() >= self._promised[0]:
                self._catch_up()
            elif time.monotonic() >= deadline:
                return None
        return self._ready.popleft()

    def _accept(self, message: Message) -> None:
        data = message.data
        if data["run_id"] != self._run_id:
            if message.topic == "status":
                self._join(data)
            return
        if data["counter"] > self._counters.get(message.topic, 0) + 1:
            self._catch_up()
        self._keep(message)
        if message.topic == "status" and self._promised[0] == math.inf:
            self._promised = (time.monotonic() + _IN_FLIGHT_S, data["counters"])
        if all(self._counters.get(topic, 0) >= count for topic, count in self._promised[1].items()):
            self._promised = (math.inf, {})

    def _join(self, status: dict[str, Any]) -> None:
        host = self._address.rpartition(":")[0].replace("0.0.0.0", "127.0.0.1")
        maps, self._control = (
            f"{host}:{status['ports'][name]}"
            if status["ports"][name] and host.startswith("tcp")
            else status["addresses"][name]
            for name in ("maps", "control")
        )
        if maps != self._maps:
            if self._maps:
                self._socket.disconnect(self._maps)
            connect(self._socket, maps, self._key)
        self._run_id, self._maps, self._counters = status["run_id"], maps, {}
        self._catch_up()

    def _catch_up(self) -> None:
        self._promised = (math.inf, {})
        try:
            messages = [
                message for message in snapshot(self._control, self._key) if message.data["run_id"] == self._run_id
            ]
        except DaemonError:
            # The daemon has gone. Its next status, if there is one, brings the client back here.
            return
        for message in messages:
            self._keep(message)
        for message in messages:
            if message.topic == "status":
                # What the snapshot no longer holds cannot be had by asking again.
                self._counters |= message.data["counters"] | {"status": message.data["counter"]}

    def _keep(self, message: Message) -> None:
        if message.data["counter"] > self._counters.get(message.topic, 0):
            self._counters[message.topic] = message.data["counter"]
            self._ready.append(message)
