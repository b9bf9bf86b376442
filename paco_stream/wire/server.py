"""The daemon's sockets. They have a thread of their own, so that neither they nor the pipeline can delay the other."""

import contextlib
import logging
import socket
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from queue import SimpleQueue
from typing import Any

import zmq
from numpy.typing import NDArray

from paco_stream.config import Network
from paco_stream.errors import DaemonError, InputError
from paco_stream.records import ImageUpdate, Report, Update
from paco_stream.wire.framing import Message, to_json
from paco_stream.wire.gate import Gate
from paco_stream.wire.history import History
from paco_stream.wire.messages import (
    SCHEMA_VERSION,
    TOPICS,
    ArrayInfo,
    Envelope,
    FinishCommand,
    GoalCommand,
    SnapshotCommand,
    Status,
    read_command,
)

_log = logging.getLogger(__name__)

Reply = Callable[[dict[str, Any]], None]

_STATUS_INTERVAL_S = 1.0
_QUEUES = {"publish": 2000, "maps": 8, "control": 8}
_LONGEST_COMMAND = 1 << 16
_TOPIC_OF = {model: topic for topic, model in TOPICS.items()}


def _survive(job: Callable[[], None]) -> None:
    try:
        job()
    except Exception:
        _log.exception("a message could not be sent or answered")


class Server:
    """`status` and `on_command` are called on the sockets' thread, and must return at once.

    `publish`, and the reply function that `on_command` is given, may be called from any thread.
    """

    def __init__(
        self,
        network: Network,
        status: Callable[["Server"], Status],
        on_command: Callable[[GoalCommand | FinishCommand, Reply], None],
    ) -> None:
        """Raises DaemonError if an address is taken, and InputError if keys are missing."""
        if network.is_exposed and network.keys_dir is None:
            raise InputError("an address other than loopback needs network.keys_dir: make it with `paco-stream keys`")
        self._status, self._on_command = status, on_command
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._sockets: dict[str, zmq.Socket[bytes]] = {}
        self._gate = Gate(self._context, network.keys_dir) if network.keys_dir else None
        for name, address in network.addresses.items():
            self._bind(name, address)
        self.addresses = {name: bound.getsockopt_string(zmq.LAST_ENDPOINT) for name, bound in self._sockets.items()}
        self.counters: Counter[str] = Counter()
        self._run_id = uuid.uuid4().hex[:12]
        self._history = History()
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)
        self._running = True
        self._thread = threading.Thread(target=self._serve, name="wire", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._running = False
        self._post(lambda: None)
        if self._thread.is_alive():
            self._thread.join()
        self._close_sockets(linger_ms=300)
        self._bell.close()
        self._ear.close()

    def publish(self, update: Update) -> None:
        """Records that have no topic are left out."""
        report, arrays = (update.report, update.arrays) if isinstance(update, ImageUpdate) else (update, {})
        if type(report) in _TOPIC_OF:
            self._post(partial(self._send, report, arrays))

    def _close_sockets(self, linger_ms: int) -> None:
        # In this order: with no one to ask, a socket would admit any key.
        for bound in self._sockets.values():
            bound.close(linger_ms)
        if self._gate:
            self._gate.close()
        self._context.destroy(linger=0)

    def _bind(self, name: str, address: str) -> None:
        bound = self._sockets[name] = self._context.socket(zmq.ROUTER if name == "control" else zmq.PUB)
        bound.sndhwm, bound.maxmsgsize = _QUEUES[name], 16 * _LONGEST_COMMAND
        if self._gate:
            self._gate.guard(bound)
        try:
            bound.bind(address)
        except zmq.ZMQError as error:
            self._close_sockets(linger_ms=0)
            raise DaemonError(
                f"cannot bind network.{name} = {address}: {error.strerror}. Is another daemon running?"
            ) from None

    def _post(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        # A full buffer already rings.
        with contextlib.suppress(BlockingIOError):
            self._bell.send(b"!")

    def _serve(self) -> None:
        poller, control, due = zmq.Poller(), self._sockets["control"], time.monotonic()
        poller.register(control, zmq.POLLIN)
        poller.register(self._ear.fileno(), zmq.POLLIN)
        while self._running or not self._jobs.empty():
            if time.monotonic() >= due:
                _survive(self._hang_up_on_revoked)
                _survive(lambda: self._send(self._status(self), {}))
                due = time.monotonic() + _STATUS_INTERVAL_S
            ready = dict(poller.poll(max(1, round(1000 * (due - time.monotonic()))) * self._jobs.empty()))
            if self._ear.fileno() in ready:
                self._ear.recv(4096)
            # Never so many that the status is late.
            while not self._jobs.empty() and time.monotonic() < due:
                _survive(self._jobs.get())
            if control in ready:
                *route, request = control.recv_multipart(copy=False)
                right = self._gate.right_of(request) if self._gate else "control"
                _survive(partial(self._answer, [part.bytes for part in route], request.bytes, right))

    def _hang_up_on_revoked(self) -> None:
        """A PUB socket cannot drop one subscriber. It drops all, and those that still have a key come back."""
        if self._gate and self._gate.forget_revoked():
            for name in ("publish", "maps"):
                bound = self._sockets[name]
                with bound.get_monitor_socket(zmq.EVENT_CLOSED) as port_is_free:
                    bound.unbind(self.addresses[name])
                    port_is_free.poll(1000)
                    bound.disable_monitor()
                bound.bind(self.addresses[name])

    def _send(self, report: Report, arrays: dict[str, NDArray[Any]]) -> None:
        topic = _TOPIC_OF[type(report)]
        self.counters[topic] += 1
        envelope = Envelope(
            schema_version=SCHEMA_VERSION,
            run_id=self._run_id,
            counter=self.counters[topic],
            time=datetime.now(UTC),
            arrays=[ArrayInfo(name=name, dtype=array.dtype.name, shape=array.shape) for name, array in arrays.items()],
        )
        message = Message(topic, envelope.model_dump(mode="json") | report.model_dump(mode="json"), arrays)
        self._history.add(message)
        self._sockets["maps" if arrays else "publish"].send_multipart(message.encode(), copy=False)

    def _answer(self, route: list[bytes], request: bytes, right: str | None) -> None:
        def send(answer: dict[str, Any], *buffers: Any) -> None:
            self._sockets["control"].send_multipart([*route, to_json({"ok": "error" not in answer} | answer), *buffers])

        if right is None:
            return send({"error": "this key has been revoked"})
        if len(request) > _LONGEST_COMMAND:
            return send({"error": f"a command may have at most {_LONGEST_COMMAND} bytes"})
        try:
            command = read_command(request)
        except InputError as error:
            return send({"error": str(error)})
        is_question = isinstance(command, GoalCommand) and command.model_fields_set == {"command"}
        if not (right == "control" or is_question or isinstance(command, SnapshotCommand)):
            return send({"error": "this key may watch, but not control"})
        if not isinstance(command, SnapshotCommand):
            return self._on_command(command, lambda answer: self._post(partial(send, answer)))
        self._send(self._status(self), {})
        pick = self._history.all if command.history else self._history.latest
        messages = [message for topic in TOPICS if topic in (command.topics or TOPICS) for message in pick(topic)]
        messages.sort(key=lambda message: datetime.fromisoformat(message.data["time"]))
        listed = [{"topic": message.topic, "data": message.data} for message in messages]
        return send({"messages": listed}, *(buffer for message in messages for buffer in message.buffers()))
