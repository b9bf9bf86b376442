"""Plain values that all parts share."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paco_stream.bounds import check_transmission_curve

Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

Point: TypeAlias = tuple[float, float]
"""(x, y)"""

Search: TypeAlias = Literal["paco", "bright"]


@dataclass(frozen=True)
class Coronagraph:
    """The share of a companion's light that passes, against separation, and the separation inside which none counts.

    Beyond its last separation the curve keeps its last value. Inside its first, nothing is known.
    """

    separation_px: tuple[float, ...] = ()
    transmission: tuple[float, ...] = ()
    inner_working_angle_px: float = 0.0

    def __post_init__(self) -> None:
        check_transmission_curve(self.separation_px, self.transmission)

    @property
    def corrects(self) -> bool:
        return len(self.transmission) > 0

    def throughput(self, separation_px: ArrayLike) -> Doubles:
        """NaN where no companion can be measured."""
        radius = np.asarray(separation_px, float)
        passed = np.interp(radius, self.separation_px, self.transmission, left=0) if self.corrects else 1.0
        return np.where((radius >= self.inner_working_angle_px) & (passed > 0), passed, np.nan)


@dataclass(frozen=True)
class DetectionMap:
    """North-up maps. Element [y, x] is the position (x, y) / oversample in the frame's pixels."""

    a: Floats
    b: Floats
    snr: Floats
    n_frames: int
    rotation_deg: float
    oversample: int = 1
    reason: str | None = None
    """Why `snr` is NaN everywhere or near the star."""

    @property
    def false_alarm_probability(self) -> Doubles:
        """The chance that noise alone reaches this `snr` at one given position."""
        from scipy.special import ndtr

        return np.asarray(ndtr(-self.snr.astype(float)))


@dataclass(frozen=True)
class ContrastCurve:
    """The faintest companion that the live search finds with `probability` at `threshold`."""

    separation_px: Doubles
    achievable: Doubles
    oracle: Doubles
    """The paper's Eq. 27, which ignores self-subtraction and cannot be reached."""
    best: Doubles
    worst: Doubles
    """`best` and `worst` are the 16th and 84th percentiles of `achievable` over position angle."""
    threshold: float
    probability: float
    corrected: bool
    """Whether a coronagraph's transmission has been divided out."""


@dataclass(frozen=True)
class AccuracyMaps:
    """Cramér-Rao bounds at each position. Divide `x_err` and `y_err` by a source's flux to have them in pixels."""

    flux_err: Floats
    x_err: Floats
    y_err: Floats
    flux_x_correlation: Floats
    flux_y_correlation: Floats
    x_y_correlation: Floats


@dataclass(frozen=True)
class FinalMaps:
    """Of one channel."""

    detection: DetectionMap
    oracle: Floats
    accuracy: AccuracyMaps


@dataclass(frozen=True)
class Forecast:
    """The achievable contrast once more frames are in. It falls between `low` and `high` 80% of the time."""

    separation_px: Doubles
    achievable: Doubles
    low: Doubles
    high: Doubles
    rotation_deg: float
    measurable: Mask
    """Where there will be enough frames and rotation for a limit, even if its value cannot be foreseen yet."""
    rotation_share: Doubles
    """The part of the gain that comes from added rotation and not from added frames."""


@dataclass(frozen=True)
class Peak:
    """A peak above the threshold, before any photometry."""

    x: float
    y: float
    snr: float
    search: Search
    flux: float
    """A first estimate."""


@dataclass(frozen=True)
class Source:
    """A detection and its estimates. Errors are 1σ, statistical, and scaled to the real scatter."""

    x: float
    y: float
    flux: float
    snr: float
    search: Search
    x_err: float
    y_err: float
    flux_err: float
    flux_x_correlation: float
    flux_y_correlation: float
    x_y_correlation: float
    separation_px: float
    separation_err_px: float
    position_angle_deg: float
    position_angle_err_deg: float
    separation_angle_correlation: float

    @property
    def delta_mag(self) -> float:
        return float(magnitudes(self.flux))

    @property
    def delta_mag_err(self) -> float:
        return float(2.5 / np.log(10) * self.flux_err / self.flux) if self.flux > 0 else np.nan


def brightest_in_blocks(image: Floats, factor: int) -> Floats:
    """Shrinks a map for display without losing a small source. The last blocks may reach beyond it."""
    rows, columns = (np.arange(0, size, factor) for size in image.shape)
    return np.fmax.reduceat(np.fmax.reduceat(image, rows, axis=0), columns, axis=1) if factor > 1 else image


def magnitudes(contrast: ArrayLike) -> Doubles:
    """Δmag of a flux ratio, and NaN unless that is positive."""
    ratio = np.asarray(contrast, float)
    return np.asarray(-2.5 * np.log10(np.where(ratio > 0, ratio, np.nan)))


def limit_at(separation: float, separations: ArrayLike, limits: ArrayLike) -> float:
    """NaN outside the curve, or beside a point that has none."""
    return float(np.interp(separation, np.asarray(separations, float), np.asarray(limits, float), np.nan, np.nan))
