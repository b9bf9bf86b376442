"""Runs final passes one at a time in processes of their own, so that they neither delay nor crash the live maps."""

import hashlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from paco_stream.errors import PacoStreamError
from paco_stream.observing.final import final_pass
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.records import Reduction
from paco_stream.store.products import write_products

_RETRY_S = 3.0
_LONGEST_S = 2 * 3600


class FinalPasses:
    """`on_result` is called from another thread, with the reduction or with why there is none."""

    def __init__(self, settings: Settings, on_result: Callable[[Spool, Reduction | str], None]) -> None:
        self._settings, self._on_result = settings, on_result
        self._waiting: dict[str, Spool] = {}
        self._process: BaseProcess | None = None
        self._changed, self._closed = threading.Condition(), False
        self.problem: str | None = None
        """Why the products of the pass in hand cannot be written yet."""
        self._thread = threading.Thread(target=self._run, name="final passes", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        with self._changed:
            return len(self._waiting) + (self._process is not None)

    def submit(self, spool: Spool) -> None:
        """Replaces a pass of the same sequence that has not begun."""
        with self._changed:
            self._waiting[spool.info.sequence_id] = spool
            self._changed.notify()

    def close(self) -> None:
        """Abandons the passes. Their spools stay unreduced, so the next run takes them up."""
        with self._changed:
            self._closed = True
            if self._process and self._process.pid:
                self._process.kill()
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        # A forked child would inherit locks and sockets that other threads hold.
        context = multiprocessing.get_context("spawn")
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                # Tonight's results go before those of a backlog.
                spool = self._waiting.pop(max(self._waiting, key=lambda key: self._waiting[key].last_time))
                ours, theirs = context.Pipe()
                self._process = process = context.Process(target=_work, args=(theirs,), daemon=True)
            with ours, theirs:
                result = self._see_through(process, ours, theirs, spool)
            if not self._closed:
                self._on_result(spool, result)
            with self._changed:
                self._process = self.problem = None

    def _see_through(self, process: BaseProcess, ours: Connection, theirs: Connection, spool: Spool) -> Reduction | str:
        try:
            process.start()
        except OSError as error:
            return f"its process could not start: {error.strerror}"
        try:
            theirs.close()
            ours.send((spool, self._settings))
            while not self._closed and ours.poll(_LONGEST_S):
                answer: Reduction | str | OSError = ours.recv()
                if not isinstance(answer, OSError):
                    return answer
                self.problem = (
                    f"cannot write the products of {spool.info.target} ({answer.strerror or answer}): trying again"
                )
            return f"it did not end within {_LONGEST_S // 3600} hours"
        except (EOFError, OSError):
            process.join()
            return f"its process ended with code {process.exitcode}" + ", perhaps for lack of memory" * (
                process.exitcode == -signal.SIGKILL
            )
        finally:
            process.kill()
            process.join()


def _work(parent: Connection) -> None:
    # These reach the whole process group or service, and are the daemon's to handle.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)
    try:
        spool, settings = parent.recv()
    except (EOFError, OSError):
        return
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    try:
        result = final_pass(spool, settings)
    except Exception as error:
        return parent.send(str(error) if isinstance(error, PacoStreamError | OSError) else repr(error))
    made_of = result.reduction.model_dump_json().encode()
    reduction = result.reduction.model_copy(update={"fingerprint": hashlib.sha256(made_of).hexdigest()[:16]})
    while True:
        try:
            return parent.send(write_products(settings.config.data_dir, reduction, result.maps, result.snr))
        except OSError as error:
            parent.send(error)
            time.sleep(_RETRY_S)


def _die_with(parent: Connection) -> None:
    """A daemon that was killed is started again, and two passes must not write the same products."""
    parent.poll(None)
    os._exit(1)
