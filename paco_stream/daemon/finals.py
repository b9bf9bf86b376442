"""Runs final passes one at a time in processes of their own, so that they neither delay nor crash the live maps."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from paco_stream.errors import PacoStreamError
from paco_stream.observing.final import final_pass
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.records import Reduction
from paco_stream.store.products import write_products


class FinalPasses:
    """`on_result` is called from another thread, with the reduction or with why there is none."""

    def __init__(self, settings: Settings, on_result: Callable[[Spool, Reduction | str], None]) -> None:
        self._settings, self._on_result = settings, on_result
        self._waiting: dict[str, Spool] = {}
        self._process: BaseProcess | None = None
        self._changed, self._closed = threading.Condition(), False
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
            if self._process:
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
                spool = self._waiting.pop(next(iter(self._waiting)))
                ours, theirs = context.Pipe()
                self._process = process = context.Process(target=_work, args=(theirs,), daemon=True)
                process.start()
                theirs.close()
            with ours:
                try:
                    ours.send((spool, self._settings))
                    result = ours.recv()
                except (EOFError, OSError):
                    process.join()
                    result = f"its process ended with code {process.exitcode}"
            if not self._closed:
                self._on_result(spool, result)
            process.join()
            self._process = None


def _work(parent: Connection) -> None:
    # Ctrl-C reaches the whole process group, and is the daemon's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)
    spool, settings = parent.recv()
    try:
        result = final_pass(spool, settings)
        parent.send(write_products(settings.config.data_dir, result.reduction, result.maps, result.snr))
    except (PacoStreamError, OSError) as error:
        parent.send(str(error))
