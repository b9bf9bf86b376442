"""A sequence's own copy of its frames, so that neither a restart nor the final pass needs the raw files."""

import contextlib
import hashlib
import json
import logging
import math
import re
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from paco_stream.config import Goal, Kind
from paco_stream.ingest.exposures import Camera, Details, FileInfo
from paco_stream.ingest.folder import Stamp
from paco_stream.observing.disk import Disk
from paco_stream.records import FileReport, Record, SequenceInfo

_log = logging.getLogger(__name__)

Stage = Literal["ended", "reduced"]
_GOAL, _EXCLUDED = "goal.json", "excluded.json"


class SpooledFile(Record):
    """A line of the journal. A later line for the same path replaces it."""

    path: Path
    stamp: Stamp
    kind: Kind | None
    """None for a file that has left the sequence."""
    start: datetime | None = None
    exposure_s: float | None = None
    planned_end: datetime | None = None
    arrays: tuple[str, ...] = ()
    """The name of the copy of each plane, or of each co-add."""
    firsts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()
    """With `firsts`, the planes in each copy. By default, one."""
    dropped: tuple[int, ...] = ()
    """Planes that were left out of their co-adds."""
    mid_times: tuple[datetime | None, ...] = ()
    angles_deg: tuple[float, ...] = ()
    shape: tuple[int, int] | None = None
    promoted: bool = False
    """It is science only as part of a sustained run."""
    ignored_because: str | None = None
    details: Details = Details()
    corrections: int = 0
    """How often its header has changed what is made of the same frames."""

    def report(self, sequence_id: str) -> FileReport:
        state: Literal["used", "ignored"] = "used" if self.arrays else "ignored"
        return FileReport(
            sequence_id=sequence_id, path=str(self.path), kind=self.kind, state=state, reason=self.ignored_because
        )

    @property
    def time(self) -> float:
        return self.start.timestamp() if self.start else 0.0

    @property
    def integrations(self) -> int:
        return sum(self.counts) or len(self.arrays)

    @property
    def integration_s(self) -> float | None:
        """The time that a pixel's value stands for."""
        return self.details.integration_s or self.exposure_s


@dataclass(frozen=True)
class SpooledFrame:
    path: Path
    plane: int
    count: int
    array: str
    mid_time: datetime | None
    angle_deg: float
    details: Details
    dropped: tuple[int, ...]
    """Of the whole file."""

    @property
    def time(self) -> float:
        return self.mid_time.timestamp() if self.mid_time else 0.0

    @property
    def planes(self) -> Iterator[int]:
        return islice((plane for plane in count(self.plane) if plane not in self.dropped), self.count)


def frames_of(file: SpooledFile) -> list[SpooledFrame]:
    planes, counts = file.firsts or range(len(file.arrays)), file.counts or [1] * len(file.arrays)
    columns = zip(planes, counts, file.arrays, file.mid_times, file.angles_deg, strict=False)
    return [SpooledFrame(file.path, *each, file.details, file.dropped) for each in columns]


def set_aside(file: SpooledFile) -> SpooledFile:
    """Under a name of its own, since the camera has used its name again."""
    return file.model_copy(update={"path": Path(f"{file.path}~{file.start:%H%M%S.%f}"[:-3])})


def as_written(path: Path) -> Path:
    """The name that a file had before it was set aside."""
    return Path(re.sub(r"~\d{6}\.\d{3}$", "", str(path)))


def root_in(data_dir: Path) -> Path:
    return data_dir / "spool"


def note_exclusions(data_dir: Path, sequence_id: str, patterns: tuple[str, ...]) -> None:
    """If a daemon keeps that sequence, so that a late file does not bring the frames back."""
    if (folder := root_in(data_dir) / sequence_id).is_dir():
        Disk().write(folder / _EXCLUDED, json.dumps(patterns))


class _Heading(Record):
    info: SequenceInfo
    read_with: dict[str, Any]
    camera: Camera = Camera()


class Spool:
    """A folder with `sequence.json`, `journal.jsonl`, and `arrays/`. A snapshot can be sent to another process."""

    def __init__(self, folder: Path, info: SequenceInfo, camera: Camera, read_with: dict[str, Any]) -> None:
        """The shape, centre and pixel scale of `info` are those of the files, and not yet those of the maps."""
        self.folder, self.info, self.camera, self.read_with = folder, info, camera, read_with
        self.disk = Disk()
        self.stamps: dict[str, Stamp | None] = {}
        """For each path, but None unless it is science. Unlike `files`, this is always in memory."""
        self.first_time, self.last_time = math.inf, -math.inf
        """Of the science files, in POSIX seconds."""
        self._files: dict[Path, SpooledFile] | None = None

    @classmethod
    def create(cls, root: Path, info: SequenceInfo, camera: Camera, read_with: dict[str, Any]) -> "Spool":
        """Starts the sequence afresh, but for the goal and the exclusions that its user gave it."""
        spool = cls(root / info.sequence_id, info, camera, read_with)
        notes = {name: text for name in (_GOAL, _EXCLUDED) if (text := spool._note(name))}
        shutil.rmtree(spool.folder, ignore_errors=True)
        spool._files = {}
        spool._write_heading()
        for name, text in notes.items():
            spool.disk.write(spool.folder / name, text)
        return spool

    @classmethod
    def open_all(cls, root: Path) -> list["Spool"]:
        """Oldest first. One that is damaged is passed over, and its files count as new."""
        spools = []
        for journal in sorted(root.glob("*/journal.jsonl"), key=lambda path: path.stat().st_mtime):
            try:
                heading = _Heading.model_validate_json((journal.parent / "sequence.json").read_bytes())
            except (OSError, ValidationError):
                _log.warning("the spool %s is damaged, and is made again from the raw files", journal.parent)
                continue
            spools.append(spool := cls(journal.parent, heading.info, heading.camera, heading.read_with))
            for file in spool.files.values():
                spool._index(file)
            spool.unload()
        return spools

    @property
    def files(self) -> dict[Path, SpooledFile]:
        if self._files is None:
            self._files = {}
            for line in (self.folder / "journal.jsonl").read_bytes().split(b"\n"):
                # A line that a crash cut short leaves its file unknown, and that is read again.
                with contextlib.suppress(ValidationError):
                    file = SpooledFile.model_validate_json(line)
                    self._files[file.path] = file
        return self._files

    def unload(self) -> None:
        """Frees the journal's memory until it is next needed."""
        if not self.disk.is_behind:
            self._files = None

    def save(self, pixels: NDArray[Any], label: object) -> str:
        """Returns a name that depends on the pixels and the label alone, so that duplicates share it."""
        digest = hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False)
        digest.update(str(label).encode())
        self.disk.write(self._path_of(name := digest.hexdigest()[:24]), pixels)
        return name

    def load(self, name: str) -> NDArray[Any]:
        waiting = self.disk.waiting(path := self._path_of(name))
        return np.asarray(np.load(path)) if waiting is None else np.array(waiting)

    def record(self, file: SpooledFile) -> None:
        self.files[file.path] = file
        self._index(file)
        self.disk.append(self.folder / "journal.jsonl", f"\n{file.model_dump_json(exclude_defaults=True)}")

    def correct(self, info: SequenceInfo, file: SpooledFile) -> SpooledFile:
        """Describes the sequence anew, as that file's header now does."""
        self.info = info
        self.record(file := file.model_copy(update={"corrections": file.corrections + 1}))
        self._write_heading()
        return file

    def snapshot(self) -> "Spool":
        """Of a spool whose disk is not behind."""
        twin = Spool(self.folder, self.info, self.camera, self.read_with)
        twin._files, twin.stamps, twin.last_time = dict(self.files), dict(self.stamps), self.last_time
        return twin

    def holds(self, info: FileInfo) -> bool:
        """That exposure as science, and not only its name."""
        return bool(self.stamps.get(str(info.path))) and self.files[info.path].start == info.start

    def of_kind(self, kind: Kind) -> list[SpooledFile]:
        return [file for file in self.files.values() if file.kind == kind]

    def frames(self) -> list[SpooledFrame]:
        """In order of observation."""
        frames = [frame for file in self.of_kind("science") for frame in frames_of(file)]
        return sorted(frames, key=lambda frame: (frame.time, str(frame.path), frame.plane))

    @property
    def fingerprint(self) -> str:
        """Changes with anything that a reduction depends on, the settings aside."""
        content = sorted({name for file in self.files.values() for name in file.arrays})
        content += sorted(f"{file.path}:{file.corrections}" for file in self.files.values() if file.corrections)
        return hashlib.sha256(" ".join(content).encode()).hexdigest()

    def is_marked(self, stage: Stage) -> bool:
        """A mark lapses when the content changes."""
        return self._note(stage) == self.fingerprint

    def mark(self, stage: Stage) -> None:
        self.disk.write(self.folder / stage, self.fingerprint)

    @property
    def goal(self) -> Goal | None:
        """One that was set while the sequence was observed."""
        return Goal.model_validate_json(text) if (text := self._note(_GOAL)) else None

    @goal.setter
    def goal(self, goal: Goal) -> None:
        self.disk.write(self.folder / _GOAL, goal.model_dump_json())

    @property
    def excluded(self) -> tuple[str, ...]:
        """What `reduce` last left out of the sequence."""
        return tuple(json.loads(self._note(_EXCLUDED) or "[]"))

    @property
    def age_s(self) -> float:
        """Since a file was last recorded."""
        return 0 if self.disk.is_behind else max(time.time() - (self.folder / "journal.jsonl").stat().st_mtime, 0)

    @property
    def has_frames(self) -> bool:
        """Only those of a reduced sequence are ever dropped."""
        return self.disk.is_behind or (self.folder / "arrays").is_dir() or not (self.folder / "reduced").exists()

    def drop_frames_after(self, days: float) -> None:
        """The journal stays, so that its files are not taken for new ones."""
        if self.has_frames and self.age_s > 86400 * days and self.is_marked("reduced"):
            # Renamed first, so that a crash cannot leave half of the frames.
            shutil.rmtree((self.folder / "arrays").rename(self.folder / "dropped"))

    def _write_heading(self) -> None:
        heading = _Heading(info=self.info, camera=self.camera, read_with=self.read_with)
        self.disk.write(self.folder / "sequence.json", heading.model_dump_json())

    def _index(self, file: SpooledFile) -> None:
        self.stamps[sys.intern(str(file.path))] = file.stamp if file.kind == "science" else None
        if file.kind == "science":
            self.first_time, self.last_time = min(self.first_time, file.time), max(self.last_time, file.time)

    def _path_of(self, name: str) -> Path:
        return self.folder / "arrays" / f"{name}.npy"

    def _note(self, name: str) -> str | None:
        path = self.folder / name
        return str(self.disk.waiting(path) or (path.read_text("utf-8") if path.exists() else "")) or None
