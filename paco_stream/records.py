"""What the pipeline reports. The wire sends these records, and the database stores them."""

import math
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict

from paco_stream.config import Calibration, Goal, Kind
from paco_stream.values import Floats, Search

MAIN_CHANNEL, COMBINED = "main", "combined"

Number: TypeAlias = Annotated[
    float | None, BeforeValidator(lambda value: None if value is None or not math.isfinite(value) else float(value))
]
"""None where it cannot be measured."""

VerdictState: TypeAlias = Literal[
    "warming_up", "keep_observing", "goal_reached", "diminishing_returns", "out_of_reach", "data_problem"
]
STOP_STATES = ("goal_reached", "diminishing_returns", "out_of_reach")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class Report(Record):
    sequence_id: str | None


class SequenceInfo(Report):
    """One target and one set-up in one night."""

    sequence_id: str
    target: str
    night: date | None
    instrument: str
    channels: tuple[str, ...]
    filter: str | None
    exposure_s: Number
    shape: tuple[int, int]
    center: tuple[float, float]
    """The star's (x, y) in the maps."""
    pixel_scale_mas: Number
    ra_deg: Number
    dec_deg: Number
    latitude_deg: Number
    longitude_deg: Number

    @property
    def mas_per_px(self) -> float:
        return self.pixel_scale_mas or math.nan


class SequenceReport(SequenceInfo):
    """A sequence has started or reopened, or the database has its final results."""

    state: Literal["started", "finished"]
    n_frames: int
    first_mid_time: datetime | None = None
    """When it starts: that of its earliest frame so far."""
    reduction_id: int | None = None
    n_detections: int | None = None


class FileReport(Report):
    """A line of the ledger of files."""

    path: str
    kind: Kind | None
    state: Literal["used", "ignored", "rejected"]
    reason: str | None = None


class FrameReport(Report):
    """One integration, several that were co-added, or a whole file that cannot be used."""

    file: str
    plane: int | None = None
    """Its place in the file, from 0. Null for a whole file."""
    integrations: int = 1
    mid_time: datetime | None = None
    angle_deg: Number = None
    halo: Number = None
    """The starlight from 2 to 10 FWHM, relative to the accepted frames before it."""
    similarity: Number = None
    """The correlation of its speckles with the latest of them."""
    throughput: Number = None
    """The share of the starlight that cloud let through."""
    star_px: tuple[float, float] | None = None
    """Where the star was found in the file, in the first channel. Null unless it is followed."""
    accepted: bool
    reason: str | None = None


class ChannelReport(Report):
    channel: str = MAIN_CHANNEL
    n_frames: int
    """Accepted integrations."""
    rotation_deg: float


class MapReport(ChannelReport):
    """Comes with the array `snr`: north up, east left, row 0 at the bottom."""

    center: tuple[float, float]
    pixel_scale_mas: Number
    fwhm_px: float
    model_psf: bool
    reason: str | None
    """Why the S/N is NaN everywhere or near the star."""


class PreviewReport(Report):
    """Comes with the array `pixels`: the latest frame of the first channel, centred but not derotated."""

    file: str
    angle_deg: Number
    accepted: bool
    binning: int
    """How many of the maps' pixels each of its own spans."""


class Curve(Record):
    separation_px: list[float]
    separation_mas: list[Number]
    achievable: list[Number]
    best: list[Number]
    worst: list[Number]
    """With `best`, the 16th and 84th percentiles over position angle."""
    oracle: list[Number]
    """Ignores self-subtraction, and cannot be reached."""
    threshold: float
    probability: float
    corrected: bool
    """Whether the coronagraph's transmission has been divided out."""
    reason: str | None
    """Why the curve is withheld or incomplete."""


class ForecastStep(Record):
    """The achievable contrast and its 80% band after `minutes` more, at the forecast's separations."""

    minutes: float
    rotation_deg: float
    achievable: list[Number]
    low: list[Number]
    high: list[Number]


class ForecastReport(Record):
    angles_from: Literal["coordinates", "fit"]
    ends_at: Literal["horizon", "twilight", "pointing limit", "end time"]
    separation_px: list[float]
    separation_mas: list[Number]
    steps: list[ForecastStep]
    at_planned_end: ForecastStep | None


class ContrastReport(Curve, ChannelReport):
    """The 5σ limit now, and to come."""

    forecast: ForecastReport | None


class Position(Record):
    x: float
    y: float
    separation_px: float
    separation_mas: Number
    position_angle_deg: float
    snr: float
    search: Search
    channel: str
    """The one that `contrast` is for."""
    contrast: Number
    delta_mag: Number


class Candidate(Position):
    """Provisional. Its contrast is a first estimate, and too faint where the source subtracts itself."""

    id: int
    provisional: Literal[True] = True
    snr_history: list[tuple[int, Number]]
    """(n_frames, snr) at each refresh since it first passed the threshold."""


class Flux(Record):
    """A detection in one channel. Where it is too faint to see, its contrast may be negative."""

    channel: str
    snr: Number
    contrast: Number
    contrast_err: Number
    delta_mag: Number
    delta_mag_err: Number
    contrast_x_correlation: Number
    contrast_y_correlation: Number


class Detection(Position):
    """Final. Errors are 1σ. They are statistical, but for the scatter of the PSFs in those of the flux."""

    id: int
    provisional: Literal[False] = False
    false_alarm_probability: float
    """At one given position."""
    x_err: Number
    y_err: Number
    separation_err_mas: Number
    position_angle_err_deg: Number
    x_y_correlation: Number
    separation_angle_correlation: Number
    contrast_err: Number
    delta_mag_err: Number
    contrast_x_correlation: Number
    contrast_y_correlation: Number
    fluxes: list[Flux]


class DetectionsReport(ChannelReport):
    """Provisional candidates, or the final detections."""

    final: bool
    detections: list[Candidate] | list[Detection]


class LimitProgress(Record):
    separation_mas: Number
    separation_px: float
    position_angle_deg: Number
    wanted: Number
    achieved: Number


class Verdict(Report):
    """Whether to go on."""

    state: VerdictState
    reason: str
    minutes_to_go: Number = None
    minutes_low: Number = None
    minutes_high: Number = None
    """With `minutes_low`, the 80% band. Null if it lies beyond the time that is left."""
    limited_by: Literal["rotation", "exposure"] | None = None
    owed: list[Calibration]
    """Calibration frames not yet seen for this target."""
    observed_at: datetime
    """On the clock of the frames' headers."""
    n_frames: int
    rotation_deg: float
    rotation_fwhm: Number
    """At the separation of the first of `limits`."""
    minutes_to_transit: Number
    """Negative after it."""
    angles_from: Literal["coordinates", "fit"] | None
    goal: Goal
    limits: list[LimitProgress]


class Reduction(Record):
    """The outcome of one final pass."""

    sequence: SequenceInfo
    version: str
    settings: dict[str, Any]
    frames: list[FrameReport]
    n_frames: int
    rotation_deg: float
    start_time: datetime | None
    end_time: datetime | None
    mjd: Number
    """Mid-sequence."""
    fwhm_px: float
    patch_radius: int
    model_psf: bool
    center_error_mas: Number
    pixel_scale_error_mas: Number
    true_north_error_deg: Number
    curves: dict[str, Curve]
    detections: list[Detection]
    fingerprint: str | None = None
    """Equal for two of the daemon's reductions that agree in all else."""
    products: str | None = None
    """The folder of its FITS files, under `data_dir`."""

    @property
    def curve(self) -> Curve:
        """Of the first channel."""
        return self.curves[self.sequence.channels[0]]


@dataclass(frozen=True)
class ImageUpdate:
    report: MapReport | PreviewReport
    arrays: dict[str, Floats]


Update: TypeAlias = Report | ImageUpdate
