"""The daemon as a process: its signals, its log, and what it tells systemd."""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from paco_stream.config import Config
from paco_stream.errors import printable

_GRACE_S = 3.0
_SYSLOG_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


def run_as_service(folder: Path, config: Config) -> None:
    _set_up_logging()
    notifier, daemon, stopping = _Notifier(), None, threading.Event()

    def stop(*_: object) -> None:
        stopping.set()
        if daemon:
            daemon.stop()

    def end_in_time() -> None:
        """The daemon may be killed at any moment, so it need not finish a long step first."""
        stopping.wait()
        notifier.send("STOPPING=1")
        time.sleep(_GRACE_S if daemon else 0)
        os._exit(0)

    threading.Thread(target=end_in_time, name="stopping", daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    # Imported only now, so that a signal during the import ends it quietly.
    from paco_stream.daemon.daemon import Daemon

    daemon = Daemon(folder, config, notifier.send)
    if stopping.is_set():
        daemon.stop()
    daemon.run()


class _Notifier:
    """systemd's protocol: a datagram to the socket that it names. Without one, nothing is sent."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        self._interval_s, self._next_beat = min(int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6 or 5, 5), 0.0

    def send(self, state: str) -> None:
        if state == "WATCHDOG=1":
            if time.monotonic() < self._next_beat:
                return
            self._next_beat = time.monotonic() + self._interval_s
        if self._address:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)


class _Formatter(logging.Formatter):
    """The journal keeps the time itself, and takes each line's priority from its start."""

    def __init__(self, *, for_journal: bool) -> None:
        super().__init__("%(message)s" if for_journal else "%(asctime)s %(levelname)s %(message)s")
        self._for_journal = for_journal

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_SYSLOG_PRIORITIES.get(record.levelno, 3)}>" if self._for_journal else ""
        return "\n".join(prefix + line for line in super().format(record).split("\n"))


def _set_up_logging() -> None:
    log = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(for_journal=os.environ.get("JOURNAL_STREAM") == f"{log.st_dev}:{log.st_ino}"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("paco_stream").setLevel(logging.INFO)
    # A log on a full disk must not report that to itself.
    logging.raiseExceptions = False
