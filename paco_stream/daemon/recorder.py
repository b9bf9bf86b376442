"""Writes to the database from a thread of its own, so that a slow or locked one does not hold up the maps."""

import logging
import threading
from collections import deque
from collections.abc import Callable

from sqlalchemy import Engine

from paco_stream.store.database import DatabaseError, let_readers_in

_log = logging.getLogger(__name__)

_RETRY_S = 2.0


class Recorder:
    """Writes happen in order. One that fails is tried again, and shows in `problem` meanwhile."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writes: deque[Callable[[Engine], None]] = deque()
        self._changed, self._closed = threading.Condition(), threading.Event()
        self.problem: str | None = None
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        return len(self._writes)

    def submit(self, write: Callable[[Engine], None]) -> None:
        with self._changed:
            self._writes.append(write)
            self._changed.notify()

    def close(self) -> None:
        """Waits for the writes that the database will take."""
        with self._changed:
            self._closed.set()
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._writes or self._closed.is_set())
            if not self._writes:
                return
            try:
                let_readers_in(self._engine)
                self._writes[0](self._engine)
            except DatabaseError as error:
                if self.problem != str(error):
                    _log.error("%s", error)
                self.problem = str(error)
                if self._closed.wait(_RETRY_S):
                    return
                continue
            except Exception:
                _log.exception("a write to the database failed, and is skipped")
            self._writes.popleft()
            self.problem = None
