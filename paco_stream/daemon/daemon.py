"""The daemon's main loop."""

import contextlib
import fcntl
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Literal

from paco_stream.calibration.warmup import compile_calibration
from paco_stream.config import Config, Goal
from paco_stream.daemon.intake import Intake
from paco_stream.daemon.results import Results
from paco_stream.errors import DaemonError, InputError, printable
from paco_stream.ingest.folder import FolderWatcher, folders_to_read
from paco_stream.ingest.reader import Reader
from paco_stream.observing.goals import check_configured_goals
from paco_stream.observing.night import Night
from paco_stream.observing.settings import Settings
from paco_stream.paco import compile_kernels
from paco_stream.wire.messages import FinishCommand, GoalCommand, Status
from paco_stream.wire.server import Reply, Server

_log = logging.getLogger(__name__)

_TICK_S = 0.1
_STUCK_S = 60
_STORING_PATIENCE_S = 30
_MOST_REQUESTS = 100


def checked_folders(folder: Path, config: Config) -> list[Path]:
    """Raises InputError for what can be refused before anything is opened."""
    folders = folders_to_read(folder, config)
    if folders[0].is_relative_to(config.data_dir.resolve()):
        raise InputError(f"the watched folder lies in data_dir, {config.data_dir}: keep raw files apart from products")
    check_configured_goals(config)
    return folders


class Daemon:
    """Takes its folders, database and sockets when it is made, and gives them back when `run` returns."""

    def __init__(self, folder: Path, config: Config, notify: Callable[[str], None] = lambda state: None) -> None:
        """Raises PacoStreamError if one of them cannot be had. `notify` is told what systemd wants to know."""
        folders, reader, settings = checked_folders(folder, config), Reader(config), Settings.load(config)
        self._folder, self._notify = folders[0], notify
        self._requests: SimpleQueue[tuple[GoalCommand | FinishCommand, Reply]] = SimpleQueue()
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._finishing: list[tuple[str | None, Reply]] = []
        self._ready = self._stopping = False
        self._alive_at = self._untroubled_at = time.monotonic()
        self._faults: dict[str, str] = {}
        with contextlib.ExitStack() as stack:
            stack.enter_context(_sole_use_of(config.data_dir))
            self._server = Server(config.network, self._status, self._queue)
            stack.callback(self._server.close)
            self._results = stack.enter_context(contextlib.closing(Results(settings, self._server.publish)))
            self._night = Night(settings, reader, self._results.emit, self._results.reduce, pulse=self._beat)
            self._watcher = FolderWatcher(folders, config.data_dir.resolve(), config.watch, self._wake)
            stack.callback(self._watcher.stop)
            self._watcher.start()
            self._intake = Intake(self._watcher, reader, self._night, config, self._goes_on)
            self._resources = stack.pop_all()
        self.addresses = self._server.addresses

    def stop(self) -> None:
        """Safe in a signal handler or another thread. The open sequence resumes at the next start."""
        self._stopping = True
        self._wake()

    def run(self) -> None:
        with self._resources:
            self._server.start()
            compile_kernels()
            compile_calibration()
            # Resuming a long sequence is the watchdog's to judge, not the start's time limit.
            self._notify("READY=1")
            with self._surviving("resuming"):
                self._intake.begin()
            self._ready = True
            _log.info("watching %s, publishing on %s", self._folder, self.addresses["publish"])
            while self._goes_on():
                with self._surviving("taking in files"):
                    self._intake.step()
                with self._surviving("the refresh"):
                    self._night.refresh()
                self._results.save()
                self._answer_finished()
                self._serve_requests()

    def _beat(self) -> None:
        """Comes only from the pipeline's own thread, so that it ends if that is stuck."""
        self._alive_at = time.monotonic()
        self._notify("WATCHDOG=1")

    def _goes_on(self) -> bool:
        self._beat()
        return not self._stopping

    def _wake(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def _queue(self, command: GoalCommand | FinishCommand, reply: Reply) -> None:
        if self._requests.qsize() + len(self._finishing) >= _MOST_REQUESTS:
            return reply({"error": f"the daemon is busy, and has {_MOST_REQUESTS} commands waiting"})
        self._requests.put((command, reply))
        self._wake()

    @contextlib.contextmanager
    def _surviving(self, job: str) -> Iterator[None]:
        """A fault shows in `status` until the job next succeeds, and does not end the night."""
        try:
            yield
        except Exception as error:
            if self._faults.get(job) != (
                fault := f"{job} failed: {error if isinstance(error, InputError) else repr(error)}"
            ):
                _log.error("%s", fault, exc_info=not isinstance(error, InputError))
            self._faults[job] = fault
        else:
            self._faults.pop(job, None)

    def _serve_requests(self) -> None:
        with contextlib.suppress(Empty):
            self._bell.get(timeout=0.001 if self._intake.is_busy else _TICK_S)
        for _ in range(self._requests.qsize()):
            if self._goes_on():
                self._serve(*self._requests.get())

    def _serve(self, command: GoalCommand | FinishCommand, reply: Reply) -> None:
        try:
            if isinstance(command, GoalCommand):
                self._serve_goal(command, reply)
            else:
                self._serve_finish(command, reply)
        except InputError as error:
            reply({"error": str(error)})
        except Exception as error:
            _log.exception("the %s command failed", command.command)
            reply({"error": f"{command.command} failed: {error}"})

    def _serve_goal(self, command: GoalCommand, reply: Reply) -> None:
        if given := command.model_dump(exclude_unset=True, exclude={"command"}):
            self._night.set_goal(Goal.model_validate(given))
        reply({"goal": self._night.goal.model_dump(mode="json", exclude_defaults=True)})

    def _serve_finish(self, command: FinishCommand, reply: Reply) -> None:
        self._intake.step(everything=True)
        if self._stopping:
            return reply({"error": "the daemon is stopping, and the sequence stays open"})
        sequence_id = self._night.finish()
        self._results.save()
        if command.wait:
            self._finishing.append((sequence_id, reply))
            self._untroubled_at = time.monotonic()
        else:
            reply({"sequence_id": sequence_id})

    def _answer_finished(self) -> None:
        trouble = self._results.storage_problem or next(iter(self._night.disk_problems), None)
        self._untroubled_at = self._untroubled_at if trouble else time.monotonic()
        is_settled = self._results.is_settled and not self._night.unended
        while self._finishing and (is_settled or time.monotonic() > self._untroubled_at + _STORING_PATIENCE_S):
            sequence_id, reply = self._finishing.pop()
            failure = self._results.failures.get(sequence_id or "")
            failure = (
                failure if is_settled else f"the sequence has ended, and its results will be stored later: {trouble}"
            )
            reply({"error": failure} if failure else {"sequence_id": sequence_id})

    def _status(self, server: Server) -> Status:
        night, results, now = self._night, self._results, time.monotonic()
        live, final_passes = night.live, results.final_passes + night.unended
        state: Literal["observing", "finishing", "waiting"] = (
            "observing" if live else "finishing" if final_passes else "waiting"
        )
        stuck = [f"the pipeline has been stuck for {now - self._alive_at:.0f} s"] * (now - self._alive_at > _STUCK_S)
        return Status(
            sequence_id=live.spool.info.sequence_id if live else None,
            state=state if self._ready else "starting",
            folder=printable(str(self._folder)),
            target=live.spool.info.target if live else None,
            n_frames=live.n_frames if live else 0,
            backlog=self._intake.backlog,
            final_passes=final_passes,
            last_frame_age_s=results.last_frame_time and now - results.last_frame_time,
            last_map_age_s=results.last_map_time and now - results.last_map_time,
            problems=[
                *stuck,
                *self._watcher.problems,
                *list(self._faults.values()),
                *results.problems,
                *night.problems,
            ],
            last_finished=results.last_finished,
            addresses=server.addresses,
            ports={
                name: int(at.rpartition(":")[2]) if at.startswith("tcp") else None
                for name, at in server.addresses.items()
            },
            counters=dict(server.counters),
        )


@contextlib.contextmanager
def _sole_use_of(data_dir: Path) -> Iterator[None]:
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        lock = (data_dir / "daemon.lock").open("a")
    except OSError as error:
        raise DaemonError(f"cannot write to data_dir, {data_dir}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DaemonError(f"another daemon is using {data_dir}") from None
        yield
