"""Sorts a finished cube or folder into sequences, as the daemon would have."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from paco_stream.config import Config
from paco_stream.errors import InputError
from paco_stream.ingest.folder import Stamp, fits_files, folders_to_read, is_calibration_only
from paco_stream.ingest.instruments.generic import Supplied
from paco_stream.ingest.reader import Reader
from paco_stream.observing.copying import Arrival
from paco_stream.observing.sorter import Sorter, refusal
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
    reader, folders = Reader(config), folders_to_read(path if path.is_dir() else path.parent, config)
    paths = [file for folder in folders[not path.is_dir() :] for file in fits_files(folder, config.data_dir.resolve())]
    readers = dict.fromkeys(paths, reader) | ({} if path.is_dir() else {path.resolve(): Reader(config, supplied)})
    if not path.is_dir():
        # One cube is a whole sequence, which is co-added only if it is long.
        config = config.model_copy(update={"instrument": config.instrument.model_copy(update={"coadd_s": 0})})
    reports: list[Report] = []
    arrivals = []
    for file, own in readers.items():
        try:
            arrivals.append(Arrival(own.describe(file), Stamp(0, 0), is_calibration_only(file, config)))
        except InputError as error:
            reports += refusal(file, error)
    config.data_dir.mkdir(parents=True, exist_ok=True)
    # Beside the products, since /tmp may be small or in memory.
    with tempfile.TemporaryDirectory(prefix=".reduce-", dir=config.data_dir) as scratch:
        sorter = Sorter(Path(scratch), config, reader, reports.append)
        for arrival in sorted(arrivals, key=lambda arrival: arrival.info.order):
            sorter.file(arrival)
        sorter.file_leftovers()
        sorter.hand_out()
        files = list({report.path: report for report in reports if isinstance(report, FileReport)}.values())
        if not sorter.spools:
            reasons = [report.reason for report in files if report.reason and report.state == "rejected"]
            reasons = reasons or [report.reason for report in files if report.reason and report.kind is None]
            raise InputError("\n".join(reasons[:10]) or f"{path} holds no science frames")
        yield FinishedData(sorter.spools, files)
