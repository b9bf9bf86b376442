"""Tries out what the daemon will need, and changes nothing but the kernels' cache."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from paco_stream.calibration.warmup import compile_calibration
from paco_stream.config import Config
from paco_stream.daemon.daemon import checked_folders
from paco_stream.errors import DaemonError, ForeignFileError, InputError, PacoStreamError
from paco_stream.ingest.folder import Stamp, fits_files
from paco_stream.ingest.reader import Reader
from paco_stream.observing.accumulator import accumulate
from paco_stream.observing.copying import Arrival, Copier
from paco_stream.observing.goals import aims_of, check_configured_goals
from paco_stream.observing.membership import describe_sequence
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool
from paco_stream.paco import compile_kernels
from paco_stream.paco.kernels.compiler import CACHE
from paco_stream.store import database
from paco_stream.wire.client import snapshot
from paco_stream.wire.server import Server

_ENOUGH_DISK_GB = 20


class _Doubt(Exception):
    """The night can go ahead."""


@dataclass(frozen=True)
class Finding:
    grade: Literal["ok", "warning", "FAILED"]
    subject: str
    text: str


def findings(config: Config, folder: Path | None, sample: Path | None) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "configuration": lambda: _configuration(config),
        "watched folder": lambda: _watched(config, folder),
        "data_dir": lambda: _data_dir(config.data_dir),
        "database": lambda: _database(config),
        "sockets": lambda: _sockets(config),
        "kernels": _kernels,
        "sample": lambda: _sample(config, sample or _newest(config, folder)),
    }
    for subject, check in checks.items():
        try:
            yield Finding("ok", subject, check())
        except _Doubt as doubt:
            yield Finding("warning", subject, str(doubt))
        except (PacoStreamError, OSError) as error:
            yield Finding("FAILED", subject, " ".join(str(error).split()))


def _configuration(config: Config) -> str:
    Settings.load(config)
    Reader(config)
    check_configured_goals(config)
    return "valid, and the files that it names can be used"


def _watched(config: Config, folder: Path | None) -> str:
    if folder is None:
        raise _Doubt("none was given")
    folders = checked_folders(folder, config)
    for each in folders:
        os.scandir(each).close()
    return ", ".join(
        f"{each} has {sum(1 for _ in fits_files(each, config.data_dir.resolve()))} FITS files" for each in folders
    )


def _data_dir(folder: Path) -> str:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"cannot write to {existing}: {error.strerror}") from None
    if (free_gb := shutil.disk_usage(existing).free / 1e9) < _ENOUGH_DISK_GB:
        raise _Doubt(f"{folder} has only {free_gb:.1f} GB free, and keeps a copy of each frame")
    return f"{folder} is writable, with {free_gb:.0f} GB free"


def _database(config: Config) -> str:
    try:
        with database.reading(config) as connection:
            if not database.may_write(connection):
                raise InputError("this user may read it, but not write to it")
            return f"{connection.dialect.name}, and writable"
    except database.NoDatabaseError:
        return "it will be made or migrated at the start"


def _sockets(config: Config) -> str:
    network = config.network
    try:
        Server(network, lambda _: NotImplemented, lambda *_: None).close()
    except DaemonError:
        try:
            (status,) = snapshot(network.control, network.own_key, topics=["status"])
        except DaemonError:
            pass
        else:
            raise _Doubt(f"a daemon is using them, and watches {status.data['folder']}") from None
        raise
    return f"free, and {'open only to clients with a key' if network.keys_dir else 'on this machine only'}"


def _kernels() -> str:
    compile_kernels()
    compile_calibration()
    if CACHE is None:
        raise _Doubt("they have no writable cache, and are compiled at each start and final pass: set NUMBA_CACHE_DIR")
    return f"compiled, and cached in {CACHE}"


def _newest(config: Config, folder: Path | None) -> Path:
    paths = fits_files(folder, config.data_dir.resolve()) if folder else ()
    if (newest := max(paths, key=lambda path: (Stamp.of(path) or Stamp(0, 0)).modified_ns, default=None)) is None:
        raise _Doubt("there is none: give one with --sample")
    return Path(newest)


def _sample(config: Config, path: Path) -> str:
    reader = Reader(config)
    try:
        info = reader.describe(path)
    except ForeignFileError as error:
        raise InputError(f"it would be passed over: {error}") from None
    seen = f"{path.name} is {info.instrument} {info.kind}, {info.count} × {info.shape[1]} × {info.shape[0]} pixels"
    if info.kind != "science":
        return seen
    with tempfile.TemporaryDirectory() as scratch:
        spool = Spool.create(Path(scratch), describe_sequence(info, reader, config), info.camera, {})
        Copier(config, reader, lambda _: None).copy(spool, Arrival(info, Stamp(0, 0)))
        accumulator = accumulate(spool, Settings.load(config))
    aims_of(
        config.goal_for(spool.info.target),
        accumulator.info,
        config,
        accumulator.paco.fwhm,
        accumulator.paco.patch_radius,
    )
    seen += f", of {info.target} in the night of {spool.info.night}, at an angle of {info.angles_deg[0]:.2f}°"
    if info.pixel_scale_mas is None:
        raise _Doubt(f"{seen}, with no pixel scale: set instrument.pixel_scale_mas")
    if not (first := accumulator.reports[0]).accepted:
        raise _Doubt(f"{seen}, and would be rejected: {first.reason}")
    return seen + (f", with the star at ({first.star_px[0]:.1f}, {first.star_px[1]:.1f})" if first.star_px else "")
