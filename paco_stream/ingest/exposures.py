"""What an instrument makes of a file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from paco_stream.config import Calibration, Config, Kind
from paco_stream.errors import InputError
from paco_stream.ingest.header import Header
from paco_stream.ingest.unpacking import check_shape
from paco_stream.records import MAIN_CHANNEL, Record
from paco_stream.values import Doubles, Point


class Channel(Record):
    """One image of the star. Several lie side by side in a frame, and share its width equally."""

    name: str = MAIN_CHANNEL
    fwhm_px: float | None = None
    """The diffraction limit, which stands in until a PSF is measured."""
    center: Point | None = None
    """Roughly where the star lies in the channel's own part of the frame."""
    spot_radius_px: float | None = None
    """How far satellite spots lie from the star."""
    nd_transmission: dict[str, float] = Field(default_factory=dict)
    """Of the neutral-density filters, by their name in the header."""


class Camera(Record):
    """What holds for all frames of a sequence. A file with another `mode` belongs to another sequence."""

    raw: bool = False
    """Whether its frames need calibrating and centring."""
    mode: str = ""
    """Tells apart set-ups that share a filter and an exposure."""
    channels: tuple[Channel, ...] = (Channel(),)
    masked: bool = False
    """Whether the star is meant to stay behind a coronagraph."""
    anamorphism: float = 1.0
    field_radius_px: int | None = None
    """By default, half of the frame's shorter side."""
    needs: tuple[Calibration, ...] = ("psf",)
    true_north_error_deg: float | None = None


class Details(Record):
    """What calibrating a file's frames needs to know."""

    target: str | None = None
    integration_s: float | None = None
    """The time that a pixel's value stands for, if the camera averages several such into a frame."""
    summed: int = 1
    """How many such the file adds up in each pixel. Its values are divided by this."""
    nd: str | None = None
    """The neutral-density filter in the beam."""
    origin: tuple[int, int] | None = None
    """The detector's (x, y) at the frame's first pixel. By default, windows share their middle."""
    dither_px: Point = (0.0, 0.0)
    """How far the star has been moved."""
    nod_px: Point = (0.0, 0.0)
    """The telescope's offset. Only its size matters, and whether it changes."""
    spots_deg: float | None = None
    """The direction of a satellite spot, if they are on."""
    shows_psf: bool = False
    """A science file in which the star is neither masked nor saturated."""
    fault: str | None = None
    """Why the header itself rules the frames out."""


@dataclass(frozen=True)
class FileInfo:
    """A file's header, in the observer's terms. What it does not say is None."""

    path: Path
    instrument: str
    kind: Kind
    start: datetime | None
    exposure_s: float | None
    """Of one integration."""
    shape: tuple[int, int]
    count: int
    """The planes that are integrations. Any after them are left out."""
    angles_deg: Doubles = field(default_factory=lambda: np.empty(0))
    """The derotation angle D at the middle of each, if the file is or may become science."""
    mid_times_s: Doubles | None = None
    """From `start`. By default, integrations follow each other without a pause."""
    may_be_science: bool = False
    """A sustained run of such PSF or centring files is science."""
    camera: Camera = field(default_factory=Camera)
    details: Details = field(default_factory=Details)
    filter: str | None = None
    pixel_scale_mas: float | None = None
    ra_deg: float | None = None
    dec_deg: float | None = None
    latitude_deg: float | None = None
    longitude_deg: float | None = None
    planned_end: datetime | None = None

    @property
    def target(self) -> str | None:
        return self.details.target

    def mid_time(self, plane: int) -> datetime | None:
        seconds = (plane + 0.5) * (self.exposure_s or 0) if self.mid_times_s is None else self.mid_times_s[plane]
        return self.start and self.start + timedelta(seconds=float(seconds))

    @property
    def order(self) -> tuple[float, Path]:
        """Sorts files as they were observed."""
        return self.start.timestamp() if self.start else 0.0, self.path


@dataclass(frozen=True)
class RawFile:
    """An open FITS file."""

    path: Path
    hdus: Any
    image: Any
    """The HDU with the frames."""
    header: Header
    """That HDU's keywords, then the primary one's."""
    kind: Kind | None = None
    """What a rule in the configuration says that it is. It overrides the instrument's own judgement."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[-2], self.image.shape[-1]

    @property
    def count(self) -> int:
        """Of planes. Raises InputError unless the data is a frame or a cube of frames."""
        shape = self.image.shape
        if len(shape) < 2 or 0 in shape or sum(size > 1 for size in shape[:-2]) > 1:
            raise InputError(f"its data has shape {shape}, which is neither a frame nor a cube of frames")
        check_shape(shape)
        return math.prod(shape[:-2])

    def planes(self, first: int, stop: int) -> Iterator[NDArray[Any]]:
        """Read one at a time, as float32 wherever that loses nothing."""
        for index in range(first, stop):
            plane = self.image.section[(*map(int, np.unravel_index(index, self.image.shape[:-2])), ...)]
            yield plane.astype(np.result_type(plane.dtype, np.float32))

    def preview(self) -> NDArray[np.float32]:
        """The mean of the first few planes."""
        return np.asarray(np.mean(list(self.planes(0, min(self.count, 5))), axis=0), np.float32)


class Instrument(Protocol):
    """A module, or any object, with these three members."""

    NAME: str

    def recognises(self, header: Header) -> bool: ...

    def describe(self, file: RawFile, config: Config) -> FileInfo:
        """Raises ForeignFileError for another observing mode, and InputError for a file that cannot be used."""


def diffraction_px(wavelength_nm: float, diameter_m: float, pixel_scale_mas: float) -> float:
    """λ/D."""
    return math.degrees(wavelength_nm * 1e-9 / diameter_m) * 3.6e6 / pixel_scale_mas
