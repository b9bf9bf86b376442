"""Takes finished data through the final pass and into the database, one task for each sequence."""

import contextlib
import hashlib
import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, timedelta
from functools import partial
from pathlib import Path

from rich.progress import Progress

from paco_stream.config import Config
from paco_stream.errors import InputError, PacoStreamError
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.observing.exclusion import matches
from paco_stream.observing.final import FinalResult, final_pass
from paco_stream.observing.membership import set_apart
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import note_exclusions
from paco_stream.records import FileReport, Reduction, Report, SequenceInfo
from paco_stream.store import database, queries
from paco_stream.store.filters import Filters
from paco_stream.store.products import write_products
from paco_stream.store.writer import store_failure, store_reduction, store_reports
from paco_stream.workflows.cluster import on_cluster
from paco_stream.workflows.figures import draw_summary
from paco_stream.workflows.finished_data import Job, plan_jobs

_log = logging.getLogger(__name__)

PICTURE = "summary.png"


@dataclass(frozen=True)
class Failure:
    sequence: SequenceInfo
    reason: str


@dataclass(frozen=True)
class Skipped:
    """An interrupted run has reduced this sequence already."""

    sequence: SequenceInfo


def reduce_path(
    path: Path,
    config: Config,
    supplied: Supplied,
    progress: Progress,
    scheduler: str | None = None,
    excluded: Sequence[str] = (),
) -> Iterator[Reduction | Failure | Skipped | FileReport]:
    """Yields what becomes of each sequence once that is stored, and each file that is rejected.

    `excluded` are the patterns that were typed for this run. One that names no frame raises InputError.
    """
    settings = Settings.load(config)
    jobs, left = plan_jobs(path, config, supplied, partial(progress.track, description="headers"))
    science = [info for job in jobs for info in job.science]
    for pattern in excluded:
        if not any(matches(pattern, info.path, range(info.count)) for info in science):
            raise InputError(f"--exclude {pattern} names no science frame in {path}")
    with database.writing(config) as engine:
        store_reports(engine, left)
        yield from (file for file in left if file.state == "rejected")
        jobs = [_apart(job) if _is_only_a_part(job, path, config) else job for job in jobs]
        journal = config.data_dir / f"unfinished-{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}.txt"
        journal.parent.mkdir(parents=True, exist_ok=True)
        done = _still_current(journal, config)
        yield from (Skipped(job.info) for job in jobs if job.fingerprint in done)
        jobs, all_went_well = [job for job in jobs if job.fingerprint not in done], True
        task = progress.add_task("sequences", total=len(jobs))
        work = partial(_reduce, settings=replace(settings, config=config.model_copy(update={"database_url": None})))
        results = on_cluster(scheduler, work, jobs) if scheduler else _here(work, jobs, progress)
        with contextlib.closing(results):
            for job, outcome in results:
                progress.advance(task)
                reports, result = ([], outcome) if isinstance(outcome, str) else outcome
                store_reports(engine, reports)
                yield from (file for file in reports if isinstance(file, FileReport) and file.state == "rejected")
                if isinstance(result, str):
                    all_went_well = False
                    store_failure(engine, job.info, result)
                    yield Failure(job.info, result)
                    continue
                reduction = write_products(config.data_dir, result.reduction, result.maps, result.snr)
                reduction_id = store_reduction(engine, reduction)
                note_exclusions(config.data_dir, job.info.sequence_id, tuple(excluded))
                with journal.open("a") as lines:
                    print(job.fingerprint, reduction_id, file=lines)
                _draw(config, reduction, result)
                yield reduction
        if all_went_well:
            journal.unlink(missing_ok=True)


Outcome = tuple[list[Report], FinalResult | str]


def _reduce(job: Job, settings: Settings, on_frame: Callable[[int], None] = lambda frames: None) -> Outcome:
    """The files' reports, and the result or why there is none."""
    reports: list[Report] = []
    try:
        with job.spooled(reports.append) as spool:
            return reports, final_pass(spool, settings, partial(on_frame, len(spool.frames())))
    except (PacoStreamError, OSError) as error:
        return reports, str(error)
    except Exception as error:
        _log.exception("the reduction of %s failed", job.info.sequence_id)
        return reports, repr(error)


def _here(
    work: Callable[..., Outcome], jobs: list[Job], progress: Progress
) -> Generator[tuple[Job, Outcome], None, None]:
    """One at a time, since each uses all cores."""
    for job in jobs:
        task = progress.add_task(job.info.sequence_id, total=None)
        # The search takes about as long again as adding the frames.
        outcome = work(job, on_frame=lambda frames, task=task: progress.update(task, advance=1, total=2 * frames))
        progress.remove_task(task)
        yield job, outcome


def _draw(config: Config, reduction: Reduction, result: FinalResult) -> None:
    own = Filters(sequence_id=reduction.sequence.sequence_id)
    (sequence,), curves, found = (
        find(config, own).rows for find in (queries.find_sequences, queries.find_curves, queries.find_detections)
    )
    draw_summary(sequence, result.snr, curves, found).savefig(config.data_dir / str(reduction.products) / PICTURE)


def _still_current(journal: Path, config: Config) -> set[str]:
    """The fingerprints of the jobs that an unfinished run has done, and that nothing has superseded since."""
    if not journal.exists():
        return set()
    current = {str(row["reduction_id"]) for row in queries.find_sequences(config).rows}
    lines = (line.partition(" ") for line in journal.read_text().splitlines())
    return {fingerprint for fingerprint, _, reduction_id in lines if reduction_id in current}


def _is_only_a_part(job: Job, path: Path, config: Config) -> bool:
    """One cube or subfolder of a night must not supersede the reduction of all of its frames."""
    info, science = job.info, job.science
    if path.is_dir():
        folder, stored = path.resolve(), {Path(file) for file in queries.files_of(config, info.sequence_id)}
        # Files that were deleted or moved away are meant to leave the sequence.
        if not any(file.exists() for file in stored if not file.is_relative_to(folder)):
            return False
        if any(file.path in stored for file in science):
            return True
    first, last = science[0].mid_time(0), science[-1].mid_time(science[-1].count - 1)
    slack = timedelta(seconds=info.exposure_s or 1)
    for row in queries.find_sequences(config, Filters(sequence_id=info.sequence_id)).rows:
        if first and last and row["start_time"]:
            start, end = (row[name].replace(tzinfo=UTC) for name in ("start_time", "end_time"))
            return bool(start < first - slack or end > last + slack)
    return False


def _apart(job: Job) -> Job:
    return replace(job, info=set_apart(job.info, job.science[0].mid_time(0)))
