"""The keys of the configuration, and their defaults."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    model_validator,
)

from paco_stream import bounds
from paco_stream.config.kinds import Address, Calibration, Error, Kind, LocalPath, UtcTime, is_loopback, target_key

_READING_KEYS = {
    *("pixel_scale_mas", "center", "angle_offset_deg", "angle_sign", "mirror", "saturation", "keywords"),
    *("dither_keywords", "coadd_s", "rules"),
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                elsewhere = [
                    name
                    for name, field in Config.model_fields.items()
                    if key in getattr(field.annotation, "model_fields", ())
                ]
                nearest = difflib.get_close_matches(str(key).lower(), cls.model_fields, n=1, cutoff=0)[0]
                hint = f"it belongs under [{elsewhere[0]}]" if elsewhere else f"did you mean {nearest!r}?"
                raise ValueError(f"unknown key {key!r}: {hint}")
        return data


class Keywords(Section):
    """The header keyword for each thing that the generic instrument reads."""

    target: str = "OBJECT"
    start: str = "DATE-OBS"
    exposure: str = "EXPTIME"
    angle: str = "PARANG"
    ra: str = "RA"
    dec: str = "DEC"
    latitude: str = "OBSGEO-B"
    longitude: str = "OBSGEO-L"
    kind: str = "IMAGETYP"
    filter: str = "FILTER"
    pixel_scale_mas: str = "PIXMAS"
    planned_end: str = "BLOCKEND"


class Rule(Section):
    """Says what kind of file those are that meet all of its conditions."""

    kind: Kind | Literal["ignore"]
    files: str | None = None
    """A pattern such as n001*.fits."""
    header: dict[str, bool | float | str | tuple[float, float]] = {}
    """For each keyword a value, a pattern, or [lowest, highest]."""

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if self.files is None and not self.header:
            raise ValueError("a rule needs files, header or both")
        return self


class Instrument(Section):
    name: Annotated[str, AfterValidator(str.lower)] | None = None
    """irdis, nirc2, naco, generic, or one that another package adds. By default, recognised from the header."""
    pixel_scale_mas: PositiveFloat | None = None
    """Without it, or its keyword, separations are given in pixels only."""
    center: tuple[float, float] | None = None
    """The star's 0-based (x, y) in the file. By default it is found, or for reduced frames the middle."""
    centering: Literal["auto", "psf", "hole", "fixed"] | None = None
    """How the star is found and followed. By default `fixed` for the generic instrument, and `auto` for the others."""
    angle_offset_deg: float = 0.0
    """D = angle_sign × the header's angle + angle_offset_deg."""
    angle_sign: Literal[1, -1] = 1
    """For the generic instrument."""
    mirror: bool = False
    """Flip each frame and PSF left to right, for a camera that shows east to the right of north."""
    psf: LocalPath | None = None
    """By default, the PSF frames that arrive in the folder."""
    psf_scale: PositiveFloat = 1.0
    """Turns the PSF into the star's flux in one science frame. If left out, PSF frames are scaled by exposure time."""
    fwhm_px: float = Field(4.5, ge=2, le=20)
    """Of the model PSF that stands in until a measured one exists."""
    saturation: float | None = None
    """Pixels at or above this value count as missing."""
    center_error_px: Error = None
    pixel_scale_error_mas: Error = None
    true_north_error_deg: Error = None
    calibrations: tuple[Calibration, ...] | None = None
    """The frames that each target needs. Those not yet seen show as problems. By default, the instrument's."""
    calibration_dir: LocalPath | None = None
    """A second folder to take calibrations from."""
    reduced: bool = False
    """The frames need no sky, dark or flat, even if such files arrive."""
    flat: LocalPath | None = None
    """A finished flat field. By default, one is made from the flat files."""
    bad_pixels: LocalPath | None = None
    """A mask. The pixels that do not have its commonest value are the bad ones."""
    distortion: tuple[LocalPath, LocalPath] | None = None
    """Two images: what to add to each pixel's x and y to have its true place."""
    anamorphism: float | None = Field(None, ge=0.8, le=1.25)
    """The factor by which frames are stretched along y. By default, the instrument's."""
    nd_transmission: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    """Of neutral-density filters, by their name in the header."""
    dither_keywords: tuple[str, str] | None = None
    """For the generic instrument: the keywords that give the star's shift in x and y, in pixels."""
    coadd_s: float = Field(10, ge=0)
    """The integrations of a cube are averaged over at most this time."""
    binning: int | None = Field(None, ge=1, le=8)
    """By default, as much as leaves the PSF at least 4 pixels wide."""
    rules: tuple[Rule, ...] = ()
    """The first that applies overrides what the instrument makes of a file."""
    keywords: Keywords = Keywords()


class Mask(Section):
    """The coronagraph."""

    inner_working_angle_mas: float = Field(0, ge=0)
    separation_mas: tuple[Annotated[float, Field(ge=0)], ...] = ()
    transmission: tuple[Annotated[float, Field(ge=0, le=bounds.MOST_TRANSMISSION)], ...] = ()
    """The fraction of a companion's light that passes, at each of `separation_mas`."""

    @model_validator(mode="after")
    def _is_a_curve(self) -> Self:
        bounds.check_transmission_curve(self.separation_mas, self.transmission)
        return self


class Site(Section):
    latitude_deg: float | None = Field(None, ge=-90, le=90)
    """With `longitude_deg` (positive east), used where the headers give no site."""
    longitude_deg: float | None = Field(None, ge=-180, le=360)
    min_altitude_deg: float = Field(20, ge=0, lt=90)
    max_altitude_deg: float = Field(90, gt=0, le=90)
    twilight_deg: float = Field(-12, ge=-18, le=90)
    """The Sun's altitude at which observing ends."""

    def can_point_at(self, altitude_deg: Any) -> Any:
        return (self.min_altitude_deg <= altitude_deg) & (altitude_deg <= self.max_altitude_deg)


class Detection(Section):
    threshold: float = Field(5, ge=bounds.LEAST_THRESHOLD, le=bounds.MOST_THRESHOLD)
    probability: float = Field(0.5, ge=bounds.LEAST_PROBABILITY, le=bounds.MOST_PROBABILITY)
    """The chance of finding a source at the contrast limit."""
    patch_radius: int | None = Field(None, ge=bounds.PATCH_RADII[0], le=bounds.PATCH_RADII[-1])
    """By default 0.9 times the PSF's FWHM."""
    outer_radius_mas: PositiveFloat | None = None
    """The frames are cropped to this distance from the star."""


class Sequence(Section):
    idle_timeout_s: PositiveFloat = 600
    """Beyond the time that the next file is due."""
    keep_frames_days: float = Field(7, ge=1)
    """How long `data_dir` keeps its copy of a finished sequence's frames."""
    memory_gb: float = Field(8, ge=0.001)
    """For one sequence's frames and statistics. Beyond it, frames are co-added further."""
    exclude: tuple[str, ...] = ()
    """Files to leave out, by name or pattern. a.fits[3] is one plane of a cube, and a.fits[3-7] several."""


class Limit(Section):
    """A contrast to reach at one separation."""

    separation_mas: PositiveFloat | None = None
    contrast: float | None = Field(None, gt=0, lt=1)
    delta_mag: float | None = Field(None, gt=0, le=30)
    """In place of `contrast`."""
    position_angle_deg: float | None = None
    """By default, the whole ring."""
    channel: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.contrast is not None and self.delta_mag is not None:
            raise ValueError("give contrast or delta_mag, not both")
        if self.separation_mas is None and (self.wanted, self.position_angle_deg, self.channel) != (None, None, None):
            raise ValueError("a contrast, position angle or channel needs a separation_mas")
        return self

    @property
    def wanted(self) -> float | None:
        return self.contrast if self.delta_mag is None else 10 ** (-0.4 * self.delta_mag)


class Goal(Limit):
    """What a sequence is to achieve. It is reached when all of its parts are."""

    limits: tuple[Limit, ...] = Field((), max_length=20)
    """Further contrasts."""
    min_rotation_deg: float | None = Field(None, gt=0, lt=360)
    candidate_snr: PositiveFloat | None = None
    """For the most significant candidate."""
    end_time: UtcTime | None = None
    """The latest time to stop. UTC unless it has an offset."""
    min_gain_mag_per_hour: PositiveFloat = 0.3
    """A slower gain counts as diminishing returns."""

    @property
    def all_limits(self) -> list[Limit]:
        return [limit for limit in (self, *self.limits) if limit.separation_mas is not None]


class Network(Section):
    """A port of * picks a free one."""

    publish: Address = "tcp://127.0.0.1:5555"
    maps: Address = "tcp://127.0.0.1:5556"
    control: Address = "tcp://127.0.0.1:5557"
    keys_dir: LocalPath | None = None
    """The daemon's key and those of its clients, from `paco-stream keys`. Any address but loopback needs it."""
    client_key: LocalPath | None = None
    """The key that this machine's commands show. By default, the one named local in `keys_dir`."""

    @property
    def addresses(self) -> dict[str, str]:
        return {"publish": self.publish, "maps": self.maps, "control": self.control}

    @property
    def is_exposed(self) -> bool:
        hosts = (at.removeprefix("tcp://").rpartition(":")[0] for at in self.addresses.values() if at.startswith("tcp"))
        return not all(map(is_loopback, hosts))

    @property
    def own_key(self) -> Path | None:
        return self.client_key or (self.keys_dir and self.keys_dir / "local.key_secret")


class Dashboard(Section):
    host: str = "127.0.0.1"
    port: int = Field(5558, ge=0, le=65535)
    """0 picks a free one."""
    token: str | None = Field(None, min_length=16, pattern=r"^[\w-]+$", repr=False)
    """Needed on any address but loopback, where one is made up if none is given."""


class Watch(Section):
    rescan_s: PositiveFloat = 1
    """How often the folder is listed, in case the file system gives no events."""
    settle_s: float = Field(1, ge=0)
    """How long a file must stay unchanged before it is read, unless its writer is seen to close it."""
    patience_s: PositiveFloat = 15
    """How long a truncated file may stay unchanged before it is reported. It is still read if it grows later."""


class Config(Section):
    data_dir: LocalPath = Field(Path("paco-data"), validate_default=True)
    """Products, state and, by default, the SQLite database."""
    database_url: str | None = Field(None, repr=False)
    instrument: Instrument = Instrument()
    coronagraph: Mask = Mask()
    site: Site = Site()
    detection: Detection = Detection()
    sequence: Sequence = Sequence()
    goal: Goal = Goal()
    target_goals: dict[str, Goal] = {}
    """Goals by target name, in place of `goal`."""
    network: Network = Network()
    dashboard: Dashboard = Dashboard()
    watch: Watch = Watch()

    def goal_for(self, target: str) -> Goal:
        return next(
            (goal for name, goal in self.target_goals.items() if target_key(name) == target_key(target)), self.goal
        )

    def reading_settings(self) -> dict[str, Any]:
        """Those of the instrument that shape a frame, its angle or its geometry as it is read."""
        return self.instrument.model_dump(mode="json", include=_READING_KEYS)

    def reads_like(self, read_with: dict[str, Any]) -> bool:
        return (
            Instrument.model_validate(read_with).model_dump(mode="json", include=_READING_KEYS)
            == self.reading_settings()
        )

    def science_settings(self, read_with: dict[str, Any]) -> dict[str, Any]:
        """What a reduction depends on, for frames that were read with those settings."""
        settings = self.model_dump(mode="json", include={"instrument", "coronagraph", "detection"})
        return settings | {
            "instrument": settings["instrument"] | read_with,
            "sequence": self.sequence.model_dump(mode="json", include={"exclude", "memory_gb"}),
        }
