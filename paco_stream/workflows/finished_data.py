"""Sorts a finished cube or folder into sequences by its headers, as the daemon would have."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.exposures import Camera, FileInfo
from paco_stream.ingest.folder import Stamp, fits_files, folders_to_read, is_calibration_only
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival, Copier, Lister
from paco_stream.observing.sorter import Sorter, refusal
from paco_stream.observing.spool import Spool
from paco_stream.records import FileReport, Report, SequenceInfo


@dataclass(frozen=True)
class Job:
    """One sequence, and all that it takes to reduce it in any process that can read its files."""

    info: SequenceInfo
    camera: Camera
    arrivals: list[tuple[Arrival, str | None]]
    """Each with why it is of no use, if it is not."""
    config: Config

    @property
    def science(self) -> list[FileInfo]:
        """In order of observation."""
        files = (arrival.info for arrival, _ in self.arrivals if arrival.info.kind == "science")
        return sorted(files, key=lambda info: info.order)

    @property
    def fingerprint(self) -> str:
        """Changes with the files, the settings and the version."""
        given = self.config.instrument
        named = filter(None, (given.psf, given.flat, given.bad_pixels, *(given.distortion or ())))
        files = sorted((str(arrival.info.path), *arrival.stamp) for arrival, _ in self.arrivals), *map(Stamp.of, named)
        settings = self.config.science_settings(self.config.reading_settings())
        return hashlib.sha256(repr((files, settings, version("paco-stream"))).encode()).hexdigest()

    @contextlib.contextmanager
    def spooled(self, emit: Callable[[Report], None]) -> Iterator[Spool]:
        """A file that cannot be read is reported and left out. Raises InputError if no science frame is left."""
        config = self.config
        # Beside the products where that can be, since /tmp may be small or in memory.
        with tempfile.TemporaryDirectory(
            prefix=".reduce-", dir=config.data_dir if config.data_dir.is_dir() else None
        ) as root:
            spool, copier = (
                Spool.create(Path(root), self.info, self.camera, config.reading_settings()),
                Copier(config, Reader(config), emit),
            )
            reason = None
            for arrival, ignored_because in self.arrivals:
                try:
                    copier.copy(spool, arrival, ignored_because)
                except InputError as error:
                    reason = str(error)
                    for report in refusal(arrival.info.path, error):
                        emit(report)
            if spool.disk.problem:
                raise InputError(f"there is no room for its frames in {root}")
            if not spool.of_kind("science"):
                raise InputError(f"no file of {self.info.target} can be read ({reason})")
            yield spool


def plan_jobs(
    path: Path, config: Config, supplied: Supplied, track: Callable[[list[Path]], Iterable[Path]] = iter
) -> tuple[list[Job], list[FileReport]]:
    """And the files that no job takes. Raises InputError if there is no usable science frame."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() and (supplied.angles is not None or supplied.target or supplied.start):
        raise InputError(
            "--angles, --target and --start describe one cube; the files of a folder have their own headers"
        )
    # Jobs may travel to other machines, and have no use for the database's password.
    config = config.model_copy(update={"database_url": None})
    reader, folders = Reader(config), folders_to_read(path if path.is_dir() else path.parent, config)
    paths = [
        Path(file) for folder in folders[not path.is_dir() :] for file in fits_files(folder, config.data_dir.resolve())
    ]
    readers = dict.fromkeys(paths, reader) | ({} if path.is_dir() else {path.resolve(): Reader(config, supplied)})
    if not path.is_dir():
        # One cube is a whole sequence, which is co-added only if it is long.
        config = config.model_copy(update={"instrument": config.instrument.model_copy(update={"coadd_s": 0})})
    reports: list[Report] = []
    arrivals = []
    for file in track(list(readers)):
        try:
            stamp = Stamp.of(file) or Stamp(0, 0)
            arrivals.append(Arrival(readers[file].describe(file), stamp, is_calibration_only(file, config)))
        except InputError as error:
            reports += refusal(file, error)
    lister = Lister(config, reader, reports.append)
    with tempfile.TemporaryDirectory() as scratch:
        sorter = Sorter(Path(scratch), config, reader, reports.append, lister)
        for arrival in sorted(arrivals, key=lambda arrival: arrival.info.order):
            sorter.file(arrival)
        sorter.file_leftovers()
        sorter.hand_out()
    latest = {report.path: report for report in reports if isinstance(report, FileReport)}
    left = [report for report in latest.values() if report.sequence_id is None]
    if not sorter.spools:
        reasons = [report.reason for report in left if report.reason and report.state == "rejected"]
        reasons = reasons or [report.reason for report in left if report.reason and report.kind is None]
        raise InputError("\n".join(reasons[:10]) or f"{path} holds no science frames")
    return [Job(each.info, each.camera, lister.listed[each.info.sequence_id], config) for each in sorter.spools], left
