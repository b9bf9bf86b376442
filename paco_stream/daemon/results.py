"""Carries the pipeline's reports to the log, the wire and the database, and sequences through their final pass."""

import contextlib
import ctypes
import logging
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import Engine

from paco_stream.daemon.finals import FinalPasses
from paco_stream.daemon.recorder import Recorder
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.records import (
    COMBINED,
    DetectionsReport,
    FileReport,
    FrameReport,
    ImageUpdate,
    MapReport,
    Reduction,
    Report,
    SequenceReport,
    Update,
    Verdict,
)
from paco_stream.store.database import DatabaseError, DatabaseUnavailableError
from paco_stream.store.writer import store_failure, store_reduction, store_reports, withdraw_reduction

_log = logging.getLogger(__name__)

_REJECTION_SHOWN_S, _FAILURES_SHOWN = 300, 3


class Results:
    def __init__(self, settings: Settings, publish: Callable[[Update], None]) -> None:
        self._publish = publish
        self._recorder = Recorder(settings.config)
        self._finals = FinalPasses(settings, self._on_final)
        self._unsaved: list[Report] = []
        self._storing: list[Reduction] = []
        self._last_rejection: tuple[float, str] | None = None
        self._last_state: str | None = None
        self.failures: dict[str, str] = {}
        self.last_frame_time: float | None = None
        self.last_map_time: float | None = None
        self.last_finished: SequenceReport | None = None

    @property
    def final_passes(self) -> int:
        return self._finals.pending + len(self._storing)

    @property
    def is_settled(self) -> bool:
        return not (self.final_passes or self._recorder.pending)

    @property
    def storage_problem(self) -> str | None:
        return self._recorder.problem or self._finals.problem

    @property
    def problems(self) -> list[str]:
        found = [
            *filter(None, [self._recorder.problem, self._finals.problem]),
            *list(self.failures.values())[-_FAILURES_SHOWN:],
        ]
        if self._last_rejection and time.monotonic() - self._last_rejection[0] < _REJECTION_SHOWN_S:
            found.append(f"last rejected: {self._last_rejection[1]}")
        return found

    def emit(self, update: Update) -> None:
        match update:
            case ImageUpdate(report=MapReport()):
                self.last_map_time = time.monotonic()
            case FrameReport(accepted=True):
                self.last_frame_time = time.monotonic()
            case FrameReport(reason=str(reason)):
                _log.warning("rejected %s", reason)
                self._last_rejection = time.monotonic(), reason
            case SequenceReport():
                self._last_state = None
                _log.info("sequence %s of %s started", update.sequence_id, update.target)
            case Verdict() if update.state != self._last_state:
                _log.info("%s", update.reason)
                self._last_state = update.state
        self._publish(update)
        if isinstance(update, Verdict):
            self._finals.prepare()
        if isinstance(update, FrameReport | FileReport | SequenceReport | Verdict):
            self._unsaved.append(update)

    def save(self) -> None:
        """Hands what was emitted to the database, as one transaction."""
        if self._unsaved:
            reports, self._unsaved = self._unsaved, []
            self._recorder.submit(partial(store_reports, reports=reports))

    def reduce(self, spool: Spool) -> None:
        # A crash may have lost the rows of files that the spool has.
        self._unsaved += [
            file.report(spool.info.sequence_id) for file in spool.files.values() if file.arrays or file.ignored_because
        ]
        self.save()
        self.failures.pop(spool.info.sequence_id, None)
        if spool.frames():
            self._finals.submit(spool)
        else:
            self._recorder.submit(partial(withdraw_reduction, sequence_id=spool.info.sequence_id))

    def close(self) -> None:
        self.save()
        self._finals.close()
        self._recorder.close()

    def _on_final(self, spool: Spool, result: Reduction | str) -> None:
        if isinstance(result, str):
            self._fail(spool, result)
        else:
            self._storing.append(result)
            self._recorder.submit(partial(self._store, spool=spool, reduction=result))

    def _fail(self, spool: Spool, reason: str) -> None:
        self.failures[spool.info.sequence_id] = f"the final pass of {spool.info.sequence_id} failed: {reason}"
        _log.error("%s", self.failures[spool.info.sequence_id])
        self._recorder.submit(partial(store_failure, info=spool.info, reason=reason))

    def _store(self, engine: Engine, spool: Spool, reduction: Reduction) -> None:
        info, found = reduction.sequence, reduction.detections
        try:
            reduction_id = store_reduction(engine, reduction)
        except DatabaseUnavailableError:
            raise
        except DatabaseError as error:
            self._fail(spool, str(error))
            return self._storing.remove(reduction)
        self.last_finished = SequenceReport(
            **dict(info),
            state="finished",
            n_frames=reduction.n_frames,
            reduction_id=reduction_id,
            n_detections=len(found),
        )
        self._storing.remove(reduction)
        self._publish(
            DetectionsReport(
                sequence_id=info.sequence_id,
                channel=COMBINED if len(info.channels) > 1 else info.channels[0],
                n_frames=reduction.n_frames,
                rotation_deg=reduction.rotation_deg,
                final=True,
                detections=found,
            )
        )
        self._publish(self.last_finished)
        _log.info("sequence %s finished: %d frames, detections: %d", info.sequence_id, reduction.n_frames, len(found))
        spool.mark("reduced")
        _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps the holes that a sequence leaves in its heaps, and over many nights they would add up."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
