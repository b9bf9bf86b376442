"""The daemon's main loop."""

import contextlib
import fcntl
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Literal

from paco_stream.calibration.warmup import compile_calibration
from paco_stream.config import Config, Goal
from paco_stream.daemon.results import Results
from paco_stream.errors import DaemonError, IncompleteFileError, InputError
from paco_stream.ingest.folder import FolderWatcher, Stamp, folders_to_read, is_calibration_only
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival
from paco_stream.observing.goals import check_without_frames
from paco_stream.observing.night import Night
from paco_stream.observing.settings import Settings
from paco_stream.observing.sorter import refusal
from paco_stream.paco import compile_kernels
from paco_stream.store import database
from paco_stream.wire.messages import FinishCommand, GoalCommand, Status
from paco_stream.wire.server import Reply, Server

_log = logging.getLogger(__name__)

_TICK_S = 0.1


class Daemon:
    """Takes its folders, database and sockets when it is made, and gives them back when `run` returns."""

    def __init__(self, folder: Path, config: Config) -> None:
        """Raises PacoStreamError if one of them cannot be had."""
        self._config = config
        folders = folders_to_read(folder, config)
        self._folder, self._reader = folders[0], Reader(config)
        if self._folder.is_relative_to(config.data_dir.resolve()):
            raise InputError(
                f"the watched folder lies in data_dir, {config.data_dir}: keep raw files apart from products"
            )
        for goal in (config.goal, *config.target_goals.values()):
            check_without_frames(goal, config)
        settings = Settings.load(config)
        self._requests: SimpleQueue[tuple[GoalCommand | FinishCommand, Reply] | None] = SimpleQueue()
        self._finishing: list[tuple[str | None, Reply]] = []
        self._ready = self._stopping = False
        self._faults: dict[str, str] = {}
        with contextlib.ExitStack() as stack:
            stack.enter_context(_sole_use_of(config.data_dir))
            engine = database.open_for_writing(config)
            stack.callback(database.close, engine)
            self._server = Server(config.network, self._status, lambda *request: self._requests.put(request))
            stack.callback(self._server.close)
            self._results = stack.enter_context(contextlib.closing(Results(settings, engine, self._server.publish)))
            self._night = Night(settings, self._reader, self._results.emit, self._results.reduce)
            self._watcher = FolderWatcher(folders, config.data_dir.resolve(), config.watch, self._wake)
            stack.callback(self._watcher.stop)
            self._resources = stack.pop_all()
        self.addresses = self._server.addresses

    def stop(self) -> None:
        """Safe in a signal handler or another thread. The open sequence resumes at the next start."""
        self._stopping = True
        self._wake()

    def run(self) -> None:
        with self._resources:
            self._server.start()
            self._watcher.start()
            compile_kernels()
            compile_calibration()
            for path, stamp in self._night.known_files().items():
                self._watcher.mark_done(path, stamp)
            with self._surviving("resuming"):
                self._night.resume()
            self._ready = True
            _log.info("watching %s, publishing on %s", self._folder, self.addresses["publish"])
            while not self._stopping:
                self._take(self._watcher.ready())
                with self._surviving("the refresh"):
                    self._night.refresh()
                self._results.save()
                self._answer_finished()
                self._serve_requests()

    def _wake(self) -> None:
        self._requests.put(None)

    @contextlib.contextmanager
    def _surviving(self, job: str) -> Iterator[None]:
        """A fault shows in `status` until the job next succeeds, and does not end the night."""
        try:
            yield
        except Exception as error:
            if self._faults.get(job) != (fault := f"{job} failed: {error!r}"):
                _log.exception("%s failed", job)
            self._faults[job] = fault
        else:
            self._faults.pop(job, None)

    def _take(self, paths: list[Path]) -> None:
        arrivals = []
        for path in paths:
            if self._stopping or (stamp := Stamp.of(path)) is None:
                continue
            try:
                arrivals.append(Arrival(self._reader.describe(path), stamp, is_calibration_only(path, self._config)))
            except Exception as error:
                if isinstance(error, IncompleteFileError) and self._watcher.defer(path):
                    continue
                self._watcher.mark_done(path, stamp)
                self._reject(path, error)
        for arrival in sorted(arrivals, key=lambda arrival: arrival.info.order):
            if self._stopping:
                return
            try:
                self._night.take(arrival)
            except Exception as error:
                self._reject(arrival.info.path, error)
            self._watcher.mark_done(arrival.info.path, arrival.stamp)

    def _reject(self, path: Path, error: Exception) -> None:
        if not isinstance(error, InputError):
            _log.error("cannot take in %s", path, exc_info=error)
            error = InputError(f"{path.name}: {error!r}")
        for report in refusal(path, error):
            self._results.emit(report)

    def _serve_requests(self) -> None:
        with contextlib.suppress(Empty):
            request = self._requests.get(timeout=_TICK_S)
            while not self._stopping:
                if request:
                    self._serve(*request)
                request = self._requests.get_nowait()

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
        self._take(self._watcher.ready(everything=True))
        sequence_id = self._night.finish()
        self._results.save()
        if command.wait:
            self._finishing.append((sequence_id, reply))
        else:
            reply({"sequence_id": sequence_id})

    def _answer_finished(self) -> None:
        while self._finishing and self._results.is_settled:
            sequence_id, reply = self._finishing.pop()
            failure = self._results.failures.get(sequence_id or "")
            reply({"error": failure} if failure else {"sequence_id": sequence_id})

    def _status(self, server: Server) -> Status:
        live, results, now = self._night.live, self._results, time.monotonic()
        state: Literal["observing", "finishing", "waiting"] = (
            "observing" if live else "finishing" if results.final_passes else "waiting"
        )
        return Status(
            sequence_id=live.spool.info.sequence_id if live else None,
            state=state if self._ready else "starting",
            folder=str(self._folder),
            target=live.spool.info.target if live else None,
            n_frames=live.n_frames if live else 0,
            backlog=self._watcher.backlog,
            final_passes=results.final_passes,
            last_frame_age_s=results.last_frame_time and now - results.last_frame_time,
            last_map_age_s=results.last_map_time and now - results.last_map_time,
            problems=[*list(self._faults.values()), *results.problems, *(live.problems if live else ())],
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
