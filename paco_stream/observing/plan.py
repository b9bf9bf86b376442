"""The calibrations and the opening frames that a sequence is reduced with."""

from collections.abc import Hashable

import numpy as np

from paco_stream.observing.detectors import Nods, doubling_stretch
from paco_stream.observing.recipe import Recipe, first_science
from paco_stream.observing.settings import Settings
from paco_stream.observing.spool import Spool, SpooledFrame

_OPENING, _SAMPLED = 16, 5


class Plan:
    """What a `Reducer` is built from. Another `key` would give other frames."""

    def __init__(self, spool: Spool, settings: Settings, frames: list[SpooledFrame]) -> None:
        """`frames` are those that may be used, in order of observation."""
        given, camera = settings.config.instrument, spool.camera
        self.science = first_science(spool)
        self.recipe = Recipe.of(spool, (file for file in spool.files.values() if file.arrays))
        self.has_background = bool(self.recipe.backgrounds_for(self.science))
        self.method = given.centering or ("auto" if camera.raw else "fixed")
        self.widths = [
            given.fwhm_px if channel.fwhm_px is None or "fwhm_px" in given.model_fields_set else max(channel.fwhm_px, 2)
            for channel in camera.channels
        ]
        has_skies = any(file.kind == "sky" for file in self.recipe.backgrounds_for(self.science))
        self.nods = Nods([] if has_skies or camera.masked else frames, self.widths[0])
        needs_work = (self.has_background, self.recipe.flats, given.flat, given.bad_pixels, given.distortion)
        self.is_raw = bool(
            camera.raw or self.method != "fixed" or any(needs_work) or given.anamorphism or given.dither_keywords
        )
        stretch = min(doubling_stretch(len(frames)), _OPENING) if self.is_raw else 0
        picks = np.unique(np.linspace(0, stretch - 1, _SAMPLED).round().astype(int)) if stretch and frames else ()
        self.opening = [frames[index] for index in picks]
        used = self.recipe.files_for(self.science)
        self.key: Hashable = (
            *(file.arrays for file in used),
            *(frame.array for frame in self.opening + self.nods.frames),
        )
