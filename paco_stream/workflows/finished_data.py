"""Sorts a finished cube or folder into sequences, as the daemon would have."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.folder import Stamp, fits_files
from paco_stream.ingest.generic import Generic, Supplied
from paco_stream.observing.sorter import Arrival, Sorter, rejection
from paco_stream.observing.spool import Spool
from paco_stream.records import FileReport, Report


@dataclass(frozen=True)
class FinishedData:
    spools: list[Spool]
    files: list[FileReport]


@contextlib.contextmanager
def sorted_data(path: Path, config: Config, supplied: Supplied) -> Iterator[FinishedData]:
    """The spools last as long as the block. Raises InputError if there is no usable science frame."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() and (supplied.angles is not None or supplied.target or supplied.start):
        raise InputError(
            "--angles, --target and --start describe one cube; the files of a folder have their own headers"
        )
    instrument = Generic(config.instrument, config.site, None if path.is_dir() else supplied)
    paths = fits_files(path.resolve(), config.data_dir.resolve()) if path.is_dir() else [path.resolve()]
    reports: list[Report] = []
    arrivals = []
    for file in paths:
        try:
            arrivals.append(Arrival(instrument.describe(file), Stamp(0, 0)))
        except InputError as error:
            reports += rejection(file, error)
    config.data_dir.mkdir(parents=True, exist_ok=True)
    # Beside the products, since /tmp may be small or in memory.
    with tempfile.TemporaryDirectory(prefix=".reduce-", dir=config.data_dir) as scratch:
        sorter = Sorter(Path(scratch), config, instrument, reports.append)
        for arrival in sorted(arrivals, key=lambda arrival: arrival.info.order):
            sorter.file(arrival)
        files = list({report.path: report for report in reports if isinstance(report, FileReport)}.values())
        if not sorter.spools:
            reasons = [report.reason for report in files if report.reason and report.state == "rejected"]
            raise InputError("\n".join(reasons[:10]) or f"{path} holds no science frames")
        yield FinishedData(sorter.spools, files)
