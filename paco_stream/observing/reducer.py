"""Turns a sequence's spooled frames into calibrated and centred ones, with the calibrations that it has now."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paco_stream.calibration.centring import centre_of_spots
from paco_stream.calibration.detector import Detector
from paco_stream.calibration.psf_frames import cut_out_psf, saturated_around
from paco_stream.calibration.resampling import binned
from paco_stream.calibration.starlight import find_halo, halo_away_from
from paco_stream.calibration.tracking import Tracker, View
from paco_stream.config import Calibration
from paco_stream.observing.detectors import Detectors
from paco_stream.observing.grid import Grid, anamorphism_of
from paco_stream.observing.plan import Plan
from paco_stream.observing.psfs import star_of
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool, SpooledFile, SpooledFrame
from paco_stream.observing.star import Star
from paco_stream.paco import Psf, airy_pattern
from paco_stream.values import Doubles, Floats, Mask, Point

_OFF_THE_MASK_FWHM = 1.5
_SATURATION_REACH_FWHM = 12
_WHOLE_HALO_FWHM = 5
_MISSING = {
    "center": "no centring frame yet: the star is placed by the symmetry of its halo, so positions are less sure",
    "sky": "no sky or dark of the science's exposure yet: the background's pattern stays in the frames",
    "flat": "no flat yet: fluxes carry the detector's uneven response",
}


@dataclass(frozen=True)
class Prepared:
    images: list[NDArray[Any]]
    """One for each channel."""
    star_px: Point | None = None
    fault: str | None = None


class Reducer:
    def __init__(self, spool: Spool, settings: Settings, plan: Plan) -> None:
        self._spool, self._settings, self._plan = spool, settings, plan
        self._detectors = Detectors(spool, plan.recipe, settings)
        self._channels = [self._channel(index) for index in range(len(spool.camera.channels))]
        stars = [channel.star for channel in self._channels if channel.star]
        self.stars = stars if len(stars) == len(self._channels) else []
        self.grid = Grid.of(spool, settings.config, min(channel.fwhm for channel in self._channels))
        self._spot_masks: dict[tuple[int, float], Mask] = {}

    @property
    def psfs(self) -> list[Psf]:
        """On the maps' pixels. Without a star in every channel, they are models."""
        factor = self.grid.binning
        if not self.stars:
            return [Psf(airy_pattern(max(channel.fwhm / factor, 2))) for channel in self._channels]
        return [star.psf if factor == 1 else Psf(binned(star.psf.image * star.psf.peak, factor)) for star in self.stars]

    @property
    def owed(self) -> list[Calibration]:
        """What is still to be taken on the target."""
        settled = {"psf", "flat"} | self._not_needed
        wanted: list[Calibration] = [
            kind for kind in self._needs if kind not in settled and not self._spool.of_kind(kind)
        ]
        return wanted if self.stars else ["psf", *wanted]

    @property
    def problems(self) -> list[str]:
        have = self._not_needed | ({"flat"} if self._detectors.has_flat else set())
        have |= {"sky"} if self._plan.has_background else set()
        have |= (
            {"center"} if all(channel.has_fixes for channel in self._channels) or not self._spool.camera.raw else set()
        )
        found = [] if self.stars else ["no PSF yet: maps use a model, and contrast is withheld"]
        found += [note for channel in self._channels for note in channel.notes]
        return [*dict.fromkeys(found), *(_MISSING[kind] for kind in self._needs if kind in _MISSING.keys() - have)]

    @property
    def center_error_px(self) -> float | None:
        given, tracker = self._settings.config.instrument.center_error_px, self._channels[0].tracker
        return tracker.error_px if tracker and given is None else given

    def prepare(self, frame: SpooledFrame) -> Prepared:
        """Frames must come in order of time, as far as they can, since the star is followed from one to the next."""
        pixels = self._spool.load(frame.array)
        if not self._plan.is_raw:
            return Prepared([self.grid.crop(pixels, self._spool.info.center)])
        images, places, fault = [], [], None
        for index, channel in enumerate(self._channels):
            raw = np.ascontiguousarray(self._detectors.part(pixels, index), np.float32)
            view = _view(
                detector := channel.detectors[self._plan.nods.place_of(frame)], raw, frame.details.dither_px, frame.time
            )
            if channel.tracker:
                sighting = channel.tracker.follow(view)
                star = sighting.position
                if self._spool.camera.masked and sighting.jump_px > _OFF_THE_MASK_FWHM * channel.fwhm:
                    fault = f"a star off the coronagraph: it has jumped by {sighting.jump_px:.0f} px"
            else:
                x, y = (
                    np.array(
                        self._setting(index) or self._spool.camera.channels[index].center or self._spool.info.center
                    )
                    + view.dither
                )
                star = float(x), float(y)
            view.picture.valid[
                tuple(saturated_around(detector.mended(raw), star, round(_SATURATION_REACH_FWHM * channel.fwhm)))
            ] = False
            images.append(self.grid.sample(view.picture, star, self._spot_mask(index, frame.details.spots_deg)))
            places.append(star)
        return Prepared(images, places[0] if self._channels[0].tracker else None, fault)

    @property
    def _needs(self) -> tuple[Calibration, ...]:
        listed = self._settings.config.instrument.calibrations
        return self._spool.camera.needs if listed is None else listed

    @property
    def _not_needed(self) -> set[str]:
        given, plan = self._settings.config.instrument, self._plan
        is_placed = self._spool.camera.raw and (given.center or plan.science.details.spots_deg is not None)
        conditions = {"center": is_placed, "sky": plan.nods.frames or given.reduced, "flat": given.reduced}
        return {kind for kind, holds in conditions.items() if holds}

    def _spot_mask(self, index: int, direction_deg: float | None) -> Mask | None:
        radius = self._spool.camera.channels[index].spot_radius_px
        if direction_deg is None or radius is None:
            return None
        if (key := (index, direction_deg)) not in self._spot_masks:
            self._spot_masks[key] = self.grid.with_spots(radius, direction_deg, self._channels[index].fwhm)
        return self._spot_masks[key]

    def _setting(self, index: int) -> Point | None:
        """`instrument.center` is for the first channel. The others keep their usual distance from it."""
        if self._settings.config.instrument.center is None:
            return None
        (x, y), channels = self._spool.info.center, self._spool.camera.channels
        first, own = channels[0].center or (0, 0), channels[index].center or (0, 0)
        return x + own[0] - first[0], y + own[1] - first[1]

    def _doubts_on_the_centre(self, fwhm: float) -> list[str]:
        """Reduced frames are taken on trust, and a wrong centre gives wrong sources with small errors."""
        frame, (x, y) = self._spool.load(self._plan.science.arrays[0]), self._spool.info.center
        (height, width), room = frame.shape, _WHOLE_HALO_FWHM * fwhm
        if not (room < x < width - room and room < y < height - room):
            return []
        if (halo := halo_away_from(frame.astype(np.float32), (x, y), fwhm)) is None:
            return []
        column = width - 1 - halo[0] if self._settings.config.instrument.mirror else halo[0]
        return [
            f"the star seems to be near ({column:.0f}, {halo[1]:.0f}), so results may be wrong: set instrument.center"
        ]

    def _channel(self, index: int) -> "_Channel":
        plan, spool, detectors, fwhm = self._plan, self._spool, self._detectors, self._plan.widths[index]
        by_nod = detectors.for_science(plan.science, plan.opening, plan.nods, index, fwhm) if plan.is_raw else {}
        nod_of = {frame.array: plan.nods.place_of(frame) for frame in plan.opening}
        stretch = anamorphism_of(spool, self._settings.config)

        def calibrated(file: SpooledFile, array: str) -> tuple[Floats, View]:
            is_science = file.kind == "science"
            own = by_nod[nod_of[array]] if is_science else detectors.for_calibration(file, index, fwhm, by_nod[0].bad)
            raw = detectors.raw(array, index)
            return own.mended(raw), _view(own, raw, file.details.dither_px, file.time)

        def psf_planes(file: SpooledFile) -> list[Doubles]:
            if not (spool.camera.raw or (plan.is_raw and file.shape == spool.info.shape)):
                return [spool.load(array).astype(float) for array in file.arrays]
            pairs = (calibrated(file, array) for array in file.arrays)
            return [cut_out_psf(raw, view.picture, fwhm, stretch) for raw, view in pairs]

        # A file cut down to one frame.
        openers = [
            spool.files[frame.path].model_copy(update={"arrays": (frame.array,), "start": frame.mid_time})
            for frame in plan.opening
        ]
        star, notes = star_of(spool, self._settings, plan.science, plan.recipe.psfs, index, psf_planes)
        if star is None and 2 * len(own := [file for file in openers if file.details.shows_psf]) > len(openers):
            star, _ = star_of(spool, self._settings, plan.science, own, index, psf_planes)
        width = star.psf.fwhm if star else fwhm
        if plan.method == "fixed":
            notes += [] if plan.is_raw else self._doubts_on_the_centre(width)
            return _Channel(by_nod, None, star, width, notes, has_fixes=True)
        fixes, radius = [], spool.camera.channels[index].spot_radius_px
        spotted = [file for file in (*plan.recipe.centers, *openers) if file.details.spots_deg is not None]
        for file in sorted(spotted, key=lambda file: file.time) if radius and plan.method == "auto" else ():
            _, view = calibrated(file, file.arrays[0])
            guess = find_halo(view.picture.pixels, width)
            if place := centre_of_spots(view.picture, guess, radius or 0, file.details.spots_deg or 0, width):
                fixes.append((view, place))
            elif file.kind == "center":
                notes.append(f"{file.path.name} is not used: it does not show four satellite spots")
        views = [calibrated(file, file.arrays[0])[1] for file in openers]
        tracker = Tracker(views, width, fixes, self._setting(index), plan.method)
        return _Channel(by_nod, tracker, star, width, notes, bool(fixes))


@dataclass(frozen=True)
class _Channel:
    detectors: dict[int, Detector]
    tracker: Tracker | None
    star: Star | None
    fwhm: float
    notes: list[str]
    has_fixes: bool


def _view(detector: Detector, raw: Floats, dither_px: Point, time: float) -> View:
    return View(detector.clean(raw, time), np.array(dither_px), time)
