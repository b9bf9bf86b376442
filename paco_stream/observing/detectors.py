"""Builds each channel's `Detector` from a sequence's calibration files."""

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby

import numpy as np

from paco_stream.calibration.backgrounds import Block, flat_field, nod_skies, normalised
from paco_stream.calibration.detector import Detector, Signature
from paco_stream.calibration.resampling import window
from paco_stream.observing.recipe import Recipe
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool, SpooledFile, SpooledFrame
from paco_stream.values import Floats, Mask, Point

_NOD_FWHM, _MOST_NODS = 15, 6
_FRAMES_FOR_EACH_NOD = 16


class Nods:
    """The places, well apart, that the star is nodded between, and some frames from each."""

    def __init__(self, frames: list[SpooledFrame], fwhm: float) -> None:
        self._places: list[Point] = []
        for place, _ in groupby(frames, lambda frame: frame.details.nod_px):
            if len(self._places) < _MOST_NODS and all(
                math.dist(place, each) > _NOD_FWHM * fwhm for each in self._places
            ):
                self._places.append(place)
        self.frames: list[SpooledFrame] = []
        for index in range(len(self._places)) if self._places[1:] else ():
            there = [frame for frame in frames if self.place_of(frame) == index]
            self.frames += there[: min(doubling_stretch(len(there)), _FRAMES_FOR_EACH_NOD)]

    def place_of(self, frame: SpooledFrame) -> int:
        return min(range(len(self._places)), key=lambda n: math.dist(frame.details.nod_px, self._places[n]), default=0)


def doubling_stretch(frames: int) -> int:
    """The first frames that a calibration may rest on. A live sequence then starts again only a few times."""
    return 1 << max(frames.bit_length() - 1, 0)


class Detectors:
    def __init__(self, spool: Spool, recipe: Recipe, settings: Settings) -> None:
        self._spool, self._recipe, self._settings = spool, recipe, settings
        self._flat, self._flat_origin = settings.flat, None
        if self._flat is None and recipe.flats:
            first = recipe.flats[0]
            darks = recipe.backgrounds_for(first)
            self._flat_origin = first.details.origin
            self._flat = flat_field(
                [partial(self._load, file, first) for file in recipe.flats], self._mean(darks, first) if darks else None
            )
            self._flat = self._flat if np.isfinite(self._flat).any() else None

    @property
    def has_flat(self) -> bool:
        return self._flat is not None

    def part(self, image: np.ndarray, channel: int) -> np.ndarray:
        width = image.shape[1] // len(self._spool.camera.channels)
        return image[:, channel * width : (channel + 1) * width]

    def raw(self, array: str, channel: int) -> Floats:
        return np.ascontiguousarray(self.part(self._spool.load(array), channel), np.float32)

    def for_science(
        self, file: SpooledFile, opening: list[SpooledFrame], nods: Nods, channel: int, fwhm: float
    ) -> dict[int, Detector]:
        """One for each place of the nods, whose frames are each other's sky, or else just number 0."""
        skies = {0: self._blocks(file, channel)}
        if nods.frames:
            images = nod_skies(((nods.place_of(frame), self.raw(frame.array, channel)) for frame in nods.frames), fwhm)
            count = sum(frame.count for frame in nods.frames) * (1 - 1 / len(images))
            skies = {place: [Block(0, count, image.copy)] for place, image in images.items()}
        samples, signature = [self.raw(frame.array, channel) for frame in opening], self._signature(file, channel)
        return {place: Detector(signature, each, samples, opening[0].count, fwhm) for place, each in skies.items()}

    def for_calibration(self, file: SpooledFile, channel: int, fwhm: float, known_bad: Mask | None) -> Detector:
        """`known_bad` are the bad pixels of frames with the same window."""
        signature, sample = self._signature(file, channel), self.raw(file.arrays[0], channel)
        if known_bad is not None and known_bad.shape == sample.shape:
            signature = Signature(signature.flat, known_bad, signature.undistort)
        return Detector(signature, self._blocks(file, channel), [sample], file.integrations, fwhm)

    def _signature(self, file: SpooledFile, channel: int) -> Signature:
        settings = self._settings

        def own(image: np.ndarray, origin: tuple[int, int] | None, fill: float) -> np.ndarray:
            return np.ascontiguousarray(self.part(self._onto(image, origin, file, fill), channel))

        flat = None if self._flat is None else normalised(own(self._flat, self._flat_origin, 1))
        bad = None if settings.bad_pixels is None else own(settings.bad_pixels, None, False)
        if settings.undistort is None:
            return Signature(flat, bad)
        dx, dy = (own(each, None, 0) for each in settings.undistort)
        return Signature(flat, bad, (dx + np.arange(dx.shape[1]), dy + np.arange(len(dy))[:, None]))

    def _blocks(self, file: SpooledFile, channel: int) -> list[Block]:
        """Skies with no science between them count as one."""
        science = np.sort([each.time for each in self._spool.of_kind("science")])
        skies = self._recipe.backgrounds_for(file)
        groups = [list(group) for _, group in groupby(skies, lambda sky: np.searchsorted(science, sky.time))]

        def loader(group: list[SpooledFile]) -> Callable[[], Floats]:
            return lambda: np.ascontiguousarray(self.part(self._mean(group, file), channel))

        return [
            Block(
                float(np.mean([_middle(sky) for sky in group])),
                sum(map(_weight, group)) / file.details.summed,
                loader(group),
            )
            for group in groups
        ]

    def _mean(self, files: list[SpooledFile], onto: SpooledFile) -> Floats:
        total = sum(map(_weight, files))
        return np.asarray(sum(self._load(file, onto) * np.float32(_weight(file) / total) for file in files))

    def _load(self, file: SpooledFile, onto: SpooledFile) -> Floats:
        return self._onto(self._spool.load(file.arrays[0]).astype(np.float32), file.details.origin, onto, np.nan)

    def _onto(self, image: np.ndarray, origin: tuple[int, int] | None, file: SpooledFile, fill: float) -> np.ndarray:
        """The part of an image that lies under a file's window."""
        shape, wanted = file.shape or self._spool.info.shape, file.details.origin
        if image.shape == shape and not (origin and wanted):
            return image
        if wanted:
            corner = wanted[0] - (origin or (0, 0))[0], wanted[1] - (origin or (0, 0))[1]
        else:
            corner = (image.shape[1] - shape[1]) // 2, (len(image) - shape[0]) // 2
        return window(image, corner, shape, fill)


def _weight(file: SpooledFile) -> float:
    return file.integrations * file.details.summed


def _middle(file: SpooledFile) -> float:
    return file.time + file.integrations * (file.exposure_s or 0) / 2
