"""Runs final passes one at a time in processes of their own, so that they neither delay nor crash the live maps."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing import Pipe

from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.records import Reduction

_LONGEST_S = 2 * 3600


class _Worker:
    """A process that makes one pass."""

    def __init__(self) -> None:
        self.pipe, theirs = Pipe()
        # A forked child would inherit other threads' locks, and one that multiprocessing spawns prints a traceback if
        # the daemon dies first. -P keeps the current folder's files from being imported.
        command = [sys.executable, "-P", "-m", "paco_stream.daemon.final_process", str(theirs.fileno())]
        # These reach the whole process group or service, and are the daemon's to handle. The child keeps them blocked.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        try:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
            theirs.close()
        os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + 10)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


class FinalPasses:
    """`on_result` is called from another thread, with the reduction or with why there is none."""

    def __init__(self, settings: Settings, on_result: Callable[[Spool, Reduction | str], None]) -> None:
        self._settings, self._on_result = settings, on_result
        self._waiting: dict[str, Spool] = {}
        self._busy: _Worker | None = None
        self._spare: _Worker | None = None
        self._changed, self._closed, self._is_passing = threading.Condition(), False, False
        self.problem: str | None = None
        """Why the products of the pass in hand cannot be written yet."""
        self._thread = threading.Thread(target=self._run, name="final passes", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        with self._changed:
            return len(self._waiting) + self._is_passing

    def prepare(self) -> None:
        """Starts the next pass's process now, since its imports take longer than the pass over a small sequence."""
        with self._changed, contextlib.suppress(OSError):
            if not (self._spare or self.pending or self._closed):
                self._spare = _Worker()

    def submit(self, spool: Spool) -> None:
        """Replaces a pass of the same sequence that has not begun."""
        with self._changed:
            self._waiting[spool.info.sequence_id] = spool
            self._changed.notify()

    def close(self) -> None:
        """Abandons the passes. Their spools stay unreduced, so the next run takes them up."""
        with self._changed:
            self._closed = True
            if self._busy:
                self._busy.process.kill()
            if self._spare:
                self._spare.end()
                self._spare = None
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                # Tonight's results go before those of a backlog.
                spool = self._waiting.pop(max(self._waiting, key=lambda key: self._waiting[key].last_time))
                self._is_passing = True
            result = self._see_through(spool)
            if not self._closed:
                self._on_result(spool, result)
            with self._changed:
                self._is_passing, self._busy, self.problem = False, None, None

    def _see_through(self, spool: Spool) -> Reduction | str:
        with self._changed:
            spare, self._spare = self._spare, None
            if spare and spare.process.poll() is not None:
                spare.end()
                spare = None
            try:
                self._busy = worker = spare or _Worker()
            except OSError as error:
                return f"its process could not start: {error.strerror}"
        try:
            worker.pipe.send((spool, self._settings))
            while not self._closed and worker.pipe.poll(_LONGEST_S):
                answer: Reduction | str | OSError = worker.pipe.recv()
                if not isinstance(answer, OSError):
                    return answer
                self.problem = (
                    f"cannot write the products of {spool.info.target} ({answer.strerror or answer}): trying again"
                )
            return f"it did not end within {_LONGEST_S // 3600} hours"
        except (EOFError, OSError):
            code = worker.process.wait()
            return f"its process ended with code {code}" + ", perhaps for lack of memory" * (code == -signal.SIGKILL)
        finally:
            worker.end()
