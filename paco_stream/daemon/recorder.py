"""Writes to the database from a thread of its own, so that a slow, locked or absent one does not hold up the maps."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable

from sqlalchemy import Engine

from paco_stream.config import Config
from paco_stream.store import database
from paco_stream.store.database import DatabaseUnavailableError

_log = logging.getLogger(__name__)

_RETRY_S = _LOCKED_S = 2.0


class Recorder:
    """Writes happen in order. While the database is unavailable they wait, and `problem` says so."""

    def __init__(self, config: Config) -> None:
        """Raises DatabaseError for a database that waiting cannot mend, such as one from a newer version."""
        self._config = config
        self._engine: Engine | None = None
        self._writes: deque[Callable[[Engine], None]] = deque()
        self._changed, self._closed = threading.Condition(), threading.Event()
        self.problem: str | None = None
        try:
            self._open()
        except DatabaseUnavailableError as error:
            self._report(error)
            self.submit(lambda engine: None)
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
        if self._engine:
            with contextlib.suppress(database.DatabaseError):
                database.close(self._engine)

    def _open(self) -> Engine:
        self._engine = self._engine or database.open_for_writing(self._config, _LOCKED_S)
        database.let_readers_in(self._engine)
        return self._engine

    def _report(self, error: Exception) -> None:
        if self.problem != (problem := " ".join(str(error).split())):
            _log.error("%s", problem)
        self.problem = problem

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._writes or self._closed.is_set())
            if not self._writes:
                return
            try:
                self._writes[0](self._open())
            except Exception as error:
                if isinstance(error, DatabaseUnavailableError) or self._engine is None:
                    self._report(error)
                    if self._closed.wait(_RETRY_S):
                        return
                    continue
                _log.exception("a write to the database failed, and is skipped")
            self._writes.popleft()
            self.problem = None
