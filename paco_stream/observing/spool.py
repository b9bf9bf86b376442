"""A sequence's own copy of its frames, so that neither a restart nor the final pass needs the raw files."""

import copy
import hashlib
import shutil
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from paco_stream.config import Kind
from paco_stream.ingest.exposures import Camera, Details
from paco_stream.ingest.folder import Stamp
from paco_stream.records import Record, SequenceInfo

Stage = Literal["ended", "reduced"]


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
    details: Details = Details()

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

    @property
    def time(self) -> float:
        return self.mid_time.timestamp() if self.mid_time else 0.0


def frames_of(file: SpooledFile) -> list[SpooledFrame]:
    planes, counts = file.firsts or range(len(file.arrays)), file.counts or [1] * len(file.arrays)
    columns = zip(planes, counts, file.arrays, file.mid_times, file.angles_deg, strict=False)
    return [SpooledFrame(file.path, *each, file.details) for each in columns]


class _Heading(Record):
    info: SequenceInfo
    read_with: dict[str, Any]
    camera: Camera = Camera()


class Spool:
    """A folder with `sequence.json`, `journal.jsonl`, and `arrays/`. It can be copied to another process."""

    def __init__(self, folder: Path, info: SequenceInfo, camera: Camera, read_with: dict[str, Any]) -> None:
        """The shape, centre and pixel scale of `info` are those of the files, and not yet those of the maps."""
        self.folder, self.info, self.camera, self.read_with = folder, info, camera, read_with
        self.files: dict[Path, SpooledFile] = {}

    @classmethod
    def create(cls, root: Path, info: SequenceInfo, camera: Camera, read_with: dict[str, Any]) -> "Spool":
        """Starts the sequence afresh."""
        spool = cls(root / info.sequence_id, info, camera, read_with)
        shutil.rmtree(spool.folder, ignore_errors=True)
        (spool.folder / "arrays").mkdir(parents=True, exist_ok=True)
        heading = _Heading(info=info, camera=camera, read_with=read_with)
        _write_whole(spool.folder / "sequence.json", heading.model_dump_json())
        return spool

    @classmethod
    def open_all(cls, root: Path) -> list["Spool"]:
        """Oldest first."""
        spools = []
        for journal in sorted(root.glob("*/journal.jsonl"), key=lambda path: path.stat().st_mtime):
            heading = _Heading.model_validate_json((journal.parent / "sequence.json").read_bytes())
            spool = cls(journal.parent, heading.info, heading.camera, heading.read_with)
            for line in journal.read_bytes().split(b"\n"):
                try:
                    file = SpooledFile.model_validate_json(line)
                except ValidationError:
                    # Cut short by a crash. Its file is then unknown, and is read again.
                    continue
                spool.files[file.path] = file
            spools.append(spool)
        return spools

    def save(self, pixels: NDArray[Any], label: object) -> str:
        """Returns a name that depends on the pixels and the label alone, so that duplicates share it."""
        digest = hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False)
        digest.update(str(label).encode())
        name = digest.hexdigest()[:24]
        # A final pass may be reading an earlier copy.
        partial = self.folder / "arrays" / "partial.npy"
        np.save(partial, pixels)
        partial.replace(partial.with_stem(name))
        return name

    def load(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.folder / "arrays" / f"{name}.npy"))

    def record(self, file: SpooledFile) -> None:
        with (self.folder / "journal.jsonl").open("a", encoding="utf-8") as journal:
            journal.write(f"\n{file.model_dump_json(exclude_defaults=True)}")
        self.files[file.path] = file

    def snapshot(self) -> "Spool":
        twin = copy.copy(self)
        twin.files = dict(self.files)
        return twin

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
        return hashlib.sha256(" ".join(content).encode()).hexdigest()

    def is_marked(self, stage: Stage) -> bool:
        """A mark lapses when the content changes."""
        marker = self.folder / stage
        return marker.exists() and marker.read_text() == self.fingerprint

    def mark(self, stage: Stage) -> None:
        _write_whole(self.folder / stage, self.fingerprint)

    @property
    def age_s(self) -> float:
        """Since a file was last recorded."""
        return max(time.time() - (self.folder / "journal.jsonl").stat().st_mtime, 0)

    @property
    def has_frames(self) -> bool:
        return (self.folder / "arrays").is_dir()

    def drop_frames_after(self, days: float) -> None:
        """The journal stays, so that its files are not taken for new ones."""
        if self.has_frames and self.age_s > 86400 * days and self.is_marked("reduced"):
            shutil.rmtree(self.folder / "arrays")


def _write_whole(path: Path, text: str) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
