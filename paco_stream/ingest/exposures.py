"""What an instrument makes of a file."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from paco_stream.records import Kind
from paco_stream.values import Doubles


@dataclass(frozen=True)
class FileInfo:
    """A file's header, in the observer's terms. What it does not say is None."""

    path: Path
    kind: Kind
    target: str | None
    start: datetime | None
    exposure_s: float | None
    """Of one integration."""
    shape: tuple[int, int]
    angles_deg: Doubles
    """The derotation angle D of each integration. Empty for a calibration."""
    filter: str | None = None
    pixel_scale_mas: float | None = None
    ra_deg: float | None = None
    dec_deg: float | None = None
    latitude_deg: float | None = None
    longitude_deg: float | None = None
    planned_end: datetime | None = None

    def mid_time(self, plane: int) -> datetime | None:
        return self.start and self.start + timedelta(seconds=(plane + 0.5) * (self.exposure_s or 0))

    @property
    def order(self) -> tuple[float, Path]:
        """Sorts files as they were observed."""
        return self.start.timestamp() if self.start else 0.0, self.path


class Instrument(Protocol):
    """Both methods raise InputError, with the file's name and the cause."""

    name: str

    def describe(self, path: Path) -> FileInfo: ...

    def planes(self, path: Path) -> Iterator[NDArray[Any]]:
        """Each integration, ready for the statistics: east is counter-clockwise from north, and bad pixels are NaN."""

    def center(self, shape: tuple[int, int]) -> tuple[float, float]:
        """The star's (x, y) in those planes."""
