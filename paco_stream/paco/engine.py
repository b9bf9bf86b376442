"""`Paco`, the public face of the science."""

import copy
from collections.abc import Callable, Hashable
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from paco_stream.bounds import LEAST_PROBABILITY, LEAST_THRESHOLD, MOST_PROBABILITY, MOST_THRESHOLD, PATCH_RADII
from paco_stream.errors import InputError
from paco_stream.paco.accuracy import accuracy_maps
from paco_stream.paco.contrast import contrast_curve, oracle_map, relative_limit
from paco_stream.paco.extraction import Extraction, extract
from paco_stream.paco.field import Field
from paco_stream.paco.forecast import Forecaster
from paco_stream.paco.noise import Rings
from paco_stream.paco.psf import Psf
from paco_stream.paco.scene import LEAST_DIVERSITY, LEAST_FRAMES, Optics, Scene
from paco_stream.paco.search import Removed, Survey, survey
from paco_stream.paco.statistics import RunningStatistics
from paco_stream.paco.sums import full_sums
from paco_stream.values import AccuracyMaps, ContrastCurve, Coronagraph, DetectionMap, Floats, Forecast, Peak, Source

Result = TypeVar("Result")

_RADIUS_PER_FWHM = 0.9
_MOST_OVERSAMPLING = 8


class Paco:
    """Patch-covariance detection (Flasseur et al. 2018) on one sequence, a frame at a time.

    `psf` is the star as one frame would show it, `center` the star's (x, y), by default the frame's middle, and
    `threshold` the S/N that counts as a detection. Arguments that cannot be used raise ValueError.
    """

    def __init__(
        self,
        psf: ArrayLike | Psf,
        center: tuple[float, float] | None = None,
        patch_radius: int | None = None,
        *,
        threshold: float = 5.0,
        coronagraph: Coronagraph | None = None,
    ) -> None:
        model = psf if isinstance(psf, Psf) else Psf(psf)
        if patch_radius is None:
            patch_radius = int(np.clip(round(_RADIUS_PER_FWHM * model.fwhm), PATCH_RADII[0], PATCH_RADII[-1]))
        if center is not None and (np.shape(center) != (2,) or not np.isfinite(center).all()):
            raise InputError(f"center must be two finite numbers (x, y), not {center!r}")
        self.center = None if center is None else (float(center[0]), float(center[1]))
        self.threshold = _checked_threshold(threshold)
        self._optics = Optics(model, _checked_radius(patch_radius), coronagraph or Coronagraph())
        self._angles: list[float] = []
        self._smears: list[float] = []
        self._blank: Scene | None = None
        self._brightness = 1.0
        self._removed: list[Removed] | None = None
        self._results: dict[Hashable, Any] = {}

    @property
    def n_frames(self) -> int:
        return len(self._angles)

    @property
    def fwhm(self) -> float:
        """The PSF's, in pixels."""
        return self._optics.psf.fwhm

    @property
    def patch_radius(self) -> int:
        return self._optics.radius

    @property
    def rotation_deg(self) -> float:
        return float(np.degrees(self.scene.field.rotation)) if self._angles else 0.0

    def add(self, frame: ArrayLike, angle_deg: float, smear_deg: float = 0.0) -> None:
        """Takes in one frame, whose angle changed by `smear_deg` during the exposure. A refusal changes nothing."""
        if self._removed is not None:
            raise InputError("add frames to the original sequence, not to a copy made from it")
        pixels = np.ma.filled(frame.astype(float), np.nan) if isinstance(frame, np.ma.MaskedArray) else frame
        is_single = getattr(pixels, "dtype", np.dtype(float)).char == "f"
        pixels = np.require(pixels, np.float32 if is_single else np.float64, ["C", "W", "A", "E"])
        angle, smear = _one_number(angle_deg, "angle_deg"), _one_number(smear_deg, "smear_deg")
        if pixels.ndim != 2:
            raise InputError(f"a frame must have two dimensions, not shape {pixels.shape}")
        if self._blank and pixels.shape != self._blank.rings.index.shape:
            raise InputError(
                f"the frame has shape {pixels.shape}, but the sequence has {self._blank.rings.index.shape}"
            )
        if not any(np.isfinite(row).any() for row in pixels):
            raise InputError("the frame has no finite pixel")
        self._blank = self._blank or self._start((pixels.shape[0], pixels.shape[1]))
        self._blank.statistics.add(pixels)
        self._angles.append(np.radians(angle))
        self._smears.append(np.radians(smear))
        self._results = {}

    def clear(self) -> None:
        """Forgets all frames, and frees their memory."""
        self._angles, self._smears, self._blank, self._removed, self._results = [], [], None, None, {}

    def set_brightness(self, factor: float) -> None:
        """Says that the frames so far show the star `factor` times as bright as the PSF does, on average."""
        if not 0 < factor < np.inf:
            raise InputError(f"the brightness must be a positive number, not {factor!r}")
        if factor != self._brightness:
            self._brightness, self._results = float(factor), {}

    def fast_map(self) -> DetectionMap:
        """Algorithm 2."""
        found = self.survey()
        return self._map(found.sums.a, found.sums.b, found.snr)

    def full_map(self, oversample: int = 1) -> DetectionMap:
        """Algorithm 1, on a grid `oversample` times finer than the pixels."""
        if not isinstance(oversample, Integral) or not 1 <= oversample <= _MOST_OVERSAMPLING:
            raise InputError(f"oversample must be a whole number from 1 to {_MOST_OVERSAMPLING}, not {oversample!r}")
        scene, found = self.scene, self.survey(full=True)
        if oversample == 1:
            return self._map(found.sums.a, found.sums.b, found.snr)
        a, b = full_sums(scene.statistics, scene.field, scene.optics.basis, oversample)
        return self._map(a, b, _finer_snr(scene, found, a, b, oversample), oversample)

    def peaks(self) -> list[Peak]:
        """What the live search finds now, most significant first. These are provisional: see `sources`."""
        scene = self.scene
        return [
            Peak(
                hit.x,
                hit.y,
                hit.snr,
                hit.search,
                float(scene.contrast(hit.amplitude, scene.field.polar(hit.x, hit.y)[0])),
            )
            for hit in sorted(self.survey().hits, key=lambda hit: -hit.snr)
        ]

    def contrast(self, threshold: float | None = None, probability: float = 0.5) -> ContrastCurve:
        """The faintest source that the live search finds with this probability, against separation."""
        level = self._limit_threshold(threshold, probability)
        return self._once(
            ("contrast", level, probability),
            lambda: contrast_curve(self.scene, self.survey(), level, probability),
        )

    def forecast(
        self, future_angles_deg: ArrayLike, threshold: float | None = None, probability: float = 0.5
    ) -> Forecast:
        """What `contrast` will give once frames like those so far have been added at these angles."""
        angles = np.asarray(future_angles_deg, float).ravel()
        if not np.isfinite(angles).all():
            raise InputError("future_angles_deg must be finite numbers")
        curve = self.contrast(threshold, probability)
        forecaster = self._once(
            ("forecaster", curve.threshold, probability), lambda: Forecaster(self.scene, self.survey(), curve)
        )
        return forecaster.after(np.radians(angles))

    def relative_limit(self, separation_px: float, position_angle_deg: float) -> float:
        """The limit at one position over that of its whole ring. 1 under a source, and NaN with no S/N."""
        return relative_limit(self.scene, self.survey(), separation_px, np.radians(position_angle_deg))

    def oracle_map(self, threshold: float | None = None, probability: float = 0.5) -> Floats:
        """The paper's contrast map (Eq. 27), which ignores self-subtraction and cannot be reached."""
        level = self._limit_threshold(threshold, probability)
        return oracle_map(self.scene, self.survey().sums.a, level, probability)

    def accuracy_maps(self) -> AccuracyMaps:
        """The paper's formal bounds (Fig. 5). The errors of `sources` are these, scaled to the real scatter."""
        return accuracy_maps(self.scene)

    def sources(self) -> list[Source]:
        """The final detections, most significant first: Algorithm 1 and the bright search, then Algorithm 3."""
        return list(self.extraction().sources)

    def without_sources(self) -> "Paco":
        """The same sequence with `sources` taken out of its frames, for maps and limits that they do not disturb.

        With no source to take out, that is this very object.
        """
        found = self.extraction()
        return self.derived(found.cleaned, found.removed) if found.sources else self

    def with_source(self, x: float, y: float, flux: float) -> "Paco":
        """A copy with a source injected into its frames at a map position, behind the coronagraph."""
        scene = self.scene.clone()
        per_amplitude = float(scene.contrast(1.0, scene.field.polar(x, y)[0]))
        if not np.isfinite(flux / per_amplitude):
            raise InputError(
                f"cannot inject a flux of {flux} at ({x}, {y}): it must be finite, and outside the coronagraph"
            )
        scene.statistics.subtract(scene.source_stamps(x, y), -flux / per_amplitude)
        return self.derived(scene, [])

    def with_patch_radius(self, patch_radius: int) -> "Paco":
        """A copy that learns its covariances on other patches."""
        optics = Optics(self._optics.psf, _checked_radius(patch_radius), self._optics.coronagraph)
        statistics = self.scene.statistics.with_radius(optics.radius, self.fwhm)
        return self.derived(replace(self.scene, statistics=statistics, optics=optics), [])

    # `derived`, `scene`, `extraction` and `survey` are for the rest of this package, and may change.

    def derived(self, scene: Scene, removed: list[Removed]) -> "Paco":
        twin = copy.copy(self)
        twin._angles, twin._smears, twin._results = list(self._angles), list(self._smears), {}
        twin._blank, twin._optics, twin._removed = scene, scene.optics, [*(self._removed or ()), *removed]
        return twin

    def _start(self, shape: tuple[int, int]) -> Scene:
        if min(shape) < 2 * self.patch_radius + 3:
            raise InputError(f"a frame of shape {shape} is too small for patches of radius {self.patch_radius}")
        x, y = center = self.center or ((shape[1] - 1) / 2, (shape[0] - 1) / 2)
        if not (-shape[1] <= x <= 2 * shape[1] and -shape[0] <= y <= 2 * shape[0]):
            raise InputError(f"center {center} lies far outside a frame of {shape[1]} × {shape[0]} pixels")
        self.center = center
        statistics = RunningStatistics(shape, self.patch_radius, self.fwhm)
        return Scene(statistics, Field(center, np.empty(0), np.empty(0)), self._optics, Rings(shape, center, self.fwhm))

    @property
    def scene(self) -> Scene:
        if (blank := self._blank) is None:
            raise InputError("the sequence has no frames yet: call add() first")

        def now() -> Scene:
            field = Field(blank.field.center, np.array(self._angles), np.array(self._smears))
            return replace(blank, field=field, brightness=self._brightness)

        return self._once("scene", now)

    def extraction(self, in_place: bool = False) -> Extraction:
        """`in_place` spares a copy of the frames. Only the results already asked for then hold for this object."""
        found = self.survey(full=True)

        def compute() -> Extraction:
            scene = self.scene.clone() if found.hits and not in_place else self.scene
            return extract(scene, found, self.threshold, self._removed or [])

        return self._once("sources", compute)

    def survey(self, full: bool = False) -> Survey:
        return self._once(
            ("survey", full),
            lambda: survey(self.scene, self.scene.sums(full=full), self.threshold, self._removed or ()),
        )

    def _once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Results hold until the next frame."""
        if key not in self._results:
            self._results[key] = compute()
        return cast(Result, self._results[key])

    def _limit_threshold(self, threshold: float | None, probability: float) -> float:
        if not LEAST_PROBABILITY <= probability <= MOST_PROBABILITY:
            raise InputError(
                f"probability must lie between {LEAST_PROBABILITY} and {MOST_PROBABILITY}, not {probability!r}"
            )
        return self.threshold if threshold is None else _checked_threshold(threshold)

    def _map(self, a: Floats, b: Floats, snr: Floats, oversample: int = 1) -> DetectionMap:
        star, seen = self.scene.amplitude_of_star, np.where(a > 0, np.float32(1), np.float32(np.nan))
        a, b = a * seen * np.float32(star) * np.float32(star), b * seen * np.float32(star)
        return DetectionMap(a, b, snr.copy(), self.n_frames, self.rotation_deg, oversample, self._reason(snr))

    def _reason(self, snr: Floats) -> str | None:
        if self.n_frames < LEAST_FRAMES:
            return f"too few frames: {self.n_frames} of the {LEAST_FRAMES} that an S/N needs"
        scene = self.scene
        turned = scene.rings.separations[scene.diversity >= LEAST_DIVERSITY]
        if not np.isfinite(snr).any():
            seen = scene.rings.index[self.survey().sums.a > 0]
            if len(seen) == 0:
                return "no patch of the frames varies, so their noise is unknown"
            if len(turned) == 0 or turned[0] >= np.percentile(seen, 90):
                return f"too little rotation ({self.rotation_deg:.1f}°) to tell a source from a speckle"
            return "too few positions stay inside the frame and outside the coronagraph to measure the noise"
        if turned[0] > 1.5 * self.fwhm:
            return f"too little rotation ({self.rotation_deg:.1f}°) inside {turned[0]:.0f} px"
        return None


def _finer_snr(scene: Scene, found: Survey, a: Floats, b: Floats, oversample: int) -> Floats:
    """Calibrates a finer grid with the noise of the pixel grid, and keeps the marks of the bright search."""
    nearest = np.ix_(
        *(np.rint(np.arange(size) / oversample).astype(int).clip(max=size // oversample - 1) for size in a.shape)
    )
    spread = scene.rings.paint(found.paco_noise.spread * np.sqrt(scene.diversity))

    def calibrated(a: Floats, b: Floats, spread: Floats, ring: np.ndarray) -> Floats:
        return found.paco_noise.significance(b / np.sqrt(np.where((a > 0) & (spread > 0), a, np.nan)) / spread, ring)

    raised = np.where(
        found.snr > calibrated(found.sums.a, found.sums.b, spread, scene.rings.index) + 0.01, found.snr, -np.inf
    )
    floor = np.where(np.isfinite(found.snr), raised, np.nan)[nearest]
    return np.asarray(np.maximum(calibrated(a, b, spread[nearest], scene.rings.index[nearest]), floor), np.float32)


def _one_number(value: float, name: str) -> float:
    array = np.asarray(value, float)
    if array.size != 1 or not np.isfinite(array).all():
        raise InputError(f"{name} must be one finite number, not {value!r}")
    return float(array.item())


def _checked_threshold(threshold: float) -> float:
    if not LEAST_THRESHOLD <= threshold <= MOST_THRESHOLD:
        raise InputError(f"threshold must lie between {LEAST_THRESHOLD} and {MOST_THRESHOLD}, not {threshold!r}")
    return float(threshold)


def _checked_radius(patch_radius: int) -> int:
    if patch_radius not in PATCH_RADII:
        raise InputError(
            f"patch_radius must be a whole number from {PATCH_RADII[0]} to {PATCH_RADII[-1]}, not {patch_radius!r}"
        )
    return int(patch_radius)
